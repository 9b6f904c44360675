#include "fuser/segment/segmenter.h"

#include "fuser/segment/epilogues.h"
#include "fuser/segment/joined_products.h"
#include "fuser/segment/materialization.h"
#include "fuser/segment/multiply_adds.h"
#include "fuser/segment/one_pass_variance.h"
#include "fuser/segment/placement.h"
#include "fuser/segment/reduction_stages.h"
#include "fuser/segment/scalarize.h"
#include "fuser/segment/scatter_inversion.h"
#include "fuser/segment/scatter_replicas.h"
#include "fuser/segment/scratch_layouts.h"
#include "fuser/segment/shaping.h"
#include "fuser/segment/stencil_tiling.h"
#include "fuser/segment/unread_stores.h"
#include "fuser/segment/write_staging.h"

namespace tsfuser::segment {

Segmentation segmentFusion(Fusion& fusion, const CompileOptions& options) {
  takeVariancesInOnePass(fusion, options.device);
  reduceInStages(fusion);
  absorbEpilogues(fusion);
  joinProducts(fusion, options.device);

  auto buffers = std::make_unique<Buffers>(fusion);
  const TensorSet contracted = options.contract ? findContractedProducts(fusion) : TensorSet{};
  Materialization materialization = chooseMaterialization(fusion, contracted, *buffers, options);

  LoopNests nests;
  for (const std::unique_ptr<NestPlan>& plan : materialization.nests) {
    LoopNests components = scalarize(*plan, *buffers);
    std::move(components.begin(), components.end(), std::back_inserter(nests));
  }
  nests = shapeNests(std::move(nests), options.device);
  nests = chooseScratchLayouts(std::move(nests), materialization.library_uses);
  nests = tileStencils(std::move(nests), *buffers, options.device);
  nests = invertScatters(std::move(nests), materialization, *buffers, options);
  nests = replicateScatters(std::move(nests), *buffers);

  Steps steps = placeInKernels(nests, materialization.library_uses, *buffers, materialization.reasons, options.device);
  steps = removeUnreadStores(std::move(steps));
  steps = stageUnsafeWrites(std::move(steps), *buffers, options.device);
  return {std::move(buffers), std::move(steps)};
}

}  // namespace tsfuser::segment
