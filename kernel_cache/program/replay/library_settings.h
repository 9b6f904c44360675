#pragma once

#include <c10/util/SmallVector.h>

#include <cstdint>

namespace tsfuser {

// Appends the settings by which PyTorch chooses the kernels of a library step. A graph holds the kernels that were
// chosen at its capture.
void appendLibrarySettings(c10::SmallVectorImpl<uint64_t>& values);

// Those of them by which it chooses among the kernels for attention, as one number.
int64_t attentionSettings();

}  // namespace tsfuser
