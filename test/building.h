#pragma once

#include "fuser/ir/fusion.h"

namespace tsfuser {

// A base for fixtures whose tests each build one Fusion.
class Building {
 protected:
  TensorView* input(TensorView* tensor) {
    fusion_.addInput(tensor);
    return tensor;
  }
  TensorView* output(TensorView* tensor) {
    fusion_.addOutput(tensor);
    return tensor;
  }

  Fusion fusion_;
  FusionGuard guard_{&fusion_};
};

}  // namespace tsfuser
