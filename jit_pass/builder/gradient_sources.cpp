#include "jit_pass/builder/gradient_sources.h"

#include "jit_pass/needs_gradients.h"
#include "kernel_cache/definition/build_record.h"

namespace tsfuser {

Tensors gradientSources(Definition& definition) {
  Tensors sources;
  for (size_t k = 0; k < definition.record().inputs.size(); ++k) {
    const InputSource& input = definition.record().inputs[k];
    if (input.kind == InputSource::Kind::Tensor && needsGradients(definition.arguments()[input.number])) {
      sources.push_back(definition.fusion().inputs()[k]);
    }
  }
  return sources;
}

}  // namespace tsfuser
