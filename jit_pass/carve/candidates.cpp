#include "jit_pass/carve/candidates.h"

#include "jit_pass/builder/ends_group.h"
#include "jit_pass/carve/containers.h"
#include "jit_pass/carve/effects.h"
#include "jit_pass/carve/gradient_targets.h"
#include "jit_pass/pass_log.h"
#include "jit_pass/script/graph_walk.h"
#include "jit_pass/switches.h"

namespace tsfuser {
namespace {

namespace jit = torch::jit;
namespace aten = c10::aten;
namespace prim = c10::prim;
using c10::TypeKind;

bool isNumber(const c10::Type& type) {
  const TypeKind kind = type.kind();
  return kind == TypeKind::IntType || kind == TypeKind::FloatType || kind == TypeKind::BoolType ||
         kind == TypeKind::NumberType;
}

// The builder refuses an arm that has such a node, so PyTorch does the reporting.
bool onlyReports(const jit::Node* node) {
  return isOneOf(node, {prim::RaiseException, aten::warn, aten::format});
}

// Whether `count` follows from the length of a list that an op such as `unbind` makes. A build would have to fix that
// length, and so the tensor's size.
bool countsPartsOfTensor(const jit::Value* count) {
  std::unordered_set<const jit::Value*> seen;
  for (std::vector<const jit::Value*> pending{count}; !pending.empty();) {
    const jit::Value* value = pending.back();
    pending.pop_back();
    if (isTensor(value) || !seen.insert(value).second) {
      continue;
    }
    if (fusibleKind(value->node()) == OpKind::View) {
      return true;
    }
    pending.insert(pending.end(), value->node()->inputs().begin(), value->node()->inputs().end());
  }
  return false;
}

// The host has no tensor's values, and the builder holds a tuple or a dict in a form that prints otherwise.
bool formatsMoreThanHostValues(const jit::Node* node) {
  return node->kind() == aten::format && std::any_of(node->inputs().begin(), node->inputs().end(), [](auto* input) {
           return !isPassable(*input->type()) || holdsTensor(input);
         });
}

// Whether it is `x[mask]`, as far as that is known before a call. The builder finds the other masks.
bool takesMaskIndex(const jit::Node* node, const Placement& placement) {
  if (node->kind() != aten::index || !isTensor(node->input(0)) ||
      node->input(1)->node()->kind() != prim::ListConstruct) {
    return false;
  }
  const auto indices = node->input(1)->node()->inputs();
  return std::any_of(indices.begin(), indices.end(), [&](const jit::Value* index) {
    const c10::TensorType* type = placement.seen(index);
    return type != nullptr ? type->scalarType() == c10::kBool
                           : isOneOf(index->node(), {aten::lt, aten::le, aten::gt, aten::ge, aten::eq, aten::ne});
  });
}

}  // namespace

bool isPassable(const c10::Type& type) {
  switch (type.kind()) {
    case TypeKind::TensorType:
    case TypeKind::NoneType:
    case TypeKind::DeviceObjType:
    case TypeKind::StringType:
      return true;
    case TypeKind::OptionalType:
      return isPassable(*type.containedType(0));
    case TypeKind::ListType:
      return isNumber(*type.containedType(0)) || type.containedType(0)->kind() == TypeKind::StringType;
    default:
      return isNumber(type);
  }
}

bool isPointwise(const jit::Node* node) {
  const jit::Operator* op = node->maybeOperator();
  return op != nullptr && std::count(op->getTags().begin(), op->getTags().end(), at::Tag::pointwise) != 0;
}

Work& Work::operator+=(const Work& other) {
  nodes += other.nodes;
  kernels += other.kernels;
  slow_kernels += other.slow_kernels;
  copies += other.copies;
  views += other.views;
  return *this;
}

const char* Work::objection() const {
  if (kernels + copies == 0) {
    return "it needs no kernel, and has no neighbour that does";
  }
  const bool gains = kernels + copies + views > 1 || slow_kernels > 0 || fusesSingleOps();
  return gains ? nullptr : "it is alone, and PyTorch runs it as fast";
}

Candidates::Candidates(jit::Graph& graph, const Placement& placement, const CarveOptions& options)
    : placement_(placement), options_(options), gradient_targets_(findGradientTargets(graph)) {}

const char* Candidates::objection(jit::Node* node) {
  if (const auto known = objections_.find(node); known != objections_.end()) {
    return known->second;
  }
  const char* verdict = judge(node);
  objections_.emplace(node, verdict);
  return verdict;
}

bool Candidates::separates(jit::Node* node) const {
  bool found = false;
  forEachNode(node, [&](const jit::Node* inner) {
    // The caller may ask for the gradient of a stored tensor, and autograd does not see its uses inside its own group.
    found = found || (options_.differentiable && publishesTensor(inner)) ||
            (options_.separates && options_.left_out.count(inner) > 0);
  });
  return found;
}

const char* Candidates::judge(jit::Node* node) {
  if (options_.left_out.count(node) > 0) {
    return options_.left_out_reason;
  }
  if (isSkipped(node->kind())) {
    return "its kind is on the skip list";
  }
  if (!hasBuildableTypes(node) || formatsMoreThanHostValues(node) || node->kind() == prim::RaiseException) {
    return kNoFusedForm;
  }
  for (const jit::Value* output : node->outputs()) {
    if (gradient_targets_.count(output) > 0) {
      return "the program may take a gradient with respect to its result";
    }
  }
  if (!node->blocks().empty()) {
    return judgeControlFlow(node);
  }
  if (propertiesOf(node).reads_number && !placement_.isHostTensor(node->input(0))) {
    return "it brings a tensor's value to the host";
  }
  const bool finds_nonzeros = isOneOf(node, {aten::nonzero, aten::where}) && node->inputs().size() == 1;
  if (finds_nonzeros || node->kind() == aten::masked_select || takesMaskIndex(node, placement_)) {
    return kWaitsForMask;
  }
  if (!fusibleKind(node) && !isContainerOp(node)) {
    return kNoFusedForm;
  }
  return placement_.objection(node);
}

// A branch or a loop may join if all that it holds may. The builder builds only the arm that a call takes, and either
// unrolls a loop or ends the group at it.
const char* Candidates::judgeControlFlow(jit::Node* node) {
  if (!isOneOf(node, {prim::If, prim::Loop})) {
    return kNoFusedForm;
  }
  if (node->kind() == prim::Loop && countsPartsOfTensor(node->input(0))) {
    return "it loops over the parts of a tensor, whose number may change";
  }
  for (jit::Block* block : node->blocks()) {
    for (jit::Node* inner : block->nodes()) {
      const bool fits = isLiteral(inner) || onlyReports(inner) ? hasBuildableTypes(inner) : objection(inner) == nullptr;
      if (!fits) {
        return kNoFusedForm;
      }
    }
  }
  return nullptr;
}

Work Candidates::workOf(jit::Node* outer) const {
  Work work;
  forEachNode(outer, [&](const jit::Node* node) {
    work.nodes += isLiteral(node) ? 0 : 1;
    const OpKind kind = fusibleKind(node).value_or(OpKind::Host);
    if (kind == OpKind::Host || (!node->outputs().empty() && placement_.isHostTensor(node->output(0)))) {
      return;
    }
    if (kind == OpKind::View) {
      ++(propertiesOf(node).may_copy ? work.copies : work.views);
    } else {
      ++work.kernels;
      work.slow_kernels += isSlowAlone(node) ? 1 : 0;
    }
  });
  return work;
}

bool Candidates::isSlowAlone(const jit::Node* node) const {
  const SlowAlone when = propertiesOf(node).slow_alone;
  if (when == SlowAlone::In16Bits) {
    const c10::TensorType* type = placement_.seen(node->input(0));
    return type != nullptr && (type->scalarType() == c10::kHalf || type->scalarType() == c10::kBFloat16);
  }
  return when == SlowAlone::Always || mapsMixedLayouts(node);
}

bool Candidates::mapsMixedLayouts(const jit::Node* node) const {
  if (!isPointwise(node)) {
    return false;
  }
  const c10::TensorType* first = nullptr;
  for (const jit::Value* input : node->inputs()) {
    const c10::TensorType* type = placement_.seen(input);
    if (type == nullptr || placement_.isHostTensor(input)) {
      continue;
    }
    if (first != nullptr && !(type->sizes() == first->sizes() && type->strides() == first->strides())) {
      return true;
    }
    first = type;
  }
  return false;
}

}  // namespace tsfuser
