#pragma once

#include "fuser/ops/term.h"

namespace tsfuser {

using Combine = Term (*)(const Term&, const Term&);

// Each element combined with all before it along `axis`, whose length is a constant. The prefixes are written out and
// stacked, so the segmenter can give one thread all of a row.
Term shortScan(TensorView* x, int axis, Combine combine);

}  // namespace tsfuser
