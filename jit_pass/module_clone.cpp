#include "jit_pass/module_clone.h"

#include <torch/csrc/jit/api/function_impl.h>

#include <unordered_map>

namespace tsfuser {
namespace {

namespace jit = torch::jit;

// Sends the type of each module in `original` to that of its clone, and any other type to itself.
class Retyping {
 public:
  Retyping(const jit::Module& original, const jit::Module& clone) {
    const jit::module_list clones = clone.modules();
    auto next = clones.begin();
    for (const jit::Module& module : original.modules()) {
      types_.emplace(module.type(), (*next++).type());
    }
  }

  const std::unordered_map<c10::TypePtr, c10::ClassTypePtr>& types() const { return types_; }

  void apply(jit::Function& function) const {
    const auto retype = [this](const c10::TypePtr& type) -> c10::TypePtr {
      const auto found = types_.find(type);
      return found != types_.end() ? found->second : type;
    };
    jit::toGraphFunction(function).graph()->remapTypes(retype);
    function.setSchema(function.getSchema().cloneWithRemappedTypes(retype));
  }

 private:
  std::unordered_map<c10::TypePtr, c10::ClassTypePtr> types_;
};

// `firsts` holds the first clone that was met of each of the original's submodules.
void shareAsOriginal(const c10::ivalue::Object& original, c10::ivalue::Object& clone,
                     std::unordered_map<const c10::ivalue::Object*, c10::IValue>& firsts) {
  for (size_t slot = 0; slot < original.slots().size(); ++slot) {
    if (!original.type()->getAttribute(slot)->is_module()) {
      continue;
    }
    const c10::ivalue::Object& part = original.getSlot(slot).toObjectRef();
    const auto [first, is_new] = firsts.try_emplace(&part, clone.getSlot(slot));
    if (is_new) {
      shareAsOriginal(part, *clone.getSlot(slot).toObject(), firsts);
    } else {
      clone.setSlot(slot, first->second);
    }
  }
}

jit::Function* copyHook(jit::Function& hook, const c10::ClassType& type, jit::CompilationUnit& unit,
                        const Retyping& retyping) {
  if (jit::Function* repeated = type.findHook(hook.name())) {
    return repeated;
  }
  const c10::QualifiedName name(*type.name(), hook.name());
  jit::Function* copy = unit.create_function(name, jit::toGraphFunction(hook).graph()->copy());
  copy->setSchema(hook.getSchema());
  retyping.apply(*copy);
  return copy;
}

}  // namespace

jit::Module cloneModule(const jit::Module& original) {
  jit::Module clone = original.clone(/*inplace=*/true);
  std::unordered_map<const c10::ivalue::Object*, c10::IValue> firsts;
  shareAsOriginal(*original._ivalue(), *clone._ivalue(), firsts);
  // Module::clone leaves in a method the old type of any module that it clones later.
  const Retyping retyping(original, clone);
  for (const auto& [old_type, type] : retyping.types()) {
    for (jit::Function* method : type->methods()) {
      retyping.apply(*method);
    }
  }
  return clone;
}

bool hasHooks(const jit::Module& module) {
  for (const jit::Module& part : module.modules()) {
    if (!part.type()->getForwardPreHooks().empty() || !part.type()->getForwardHooks().empty()) {
      return true;
    }
  }
  return false;
}

void copyHooks(const jit::Module& original, const jit::Module& clone) {
  const Retyping retyping(original, clone);
  const std::shared_ptr<jit::CompilationUnit> unit = clone._ivalue()->compilation_unit();
  for (const auto& [old_type, type] : retyping.types()) {
    for (jit::Function* hook : old_type->expectRef<c10::ClassType>().getForwardPreHooks()) {
      type->addForwardPreHook(copyHook(*hook, *type, *unit, retyping));
    }
    for (jit::Function* hook : old_type->expectRef<c10::ClassType>().getForwardHooks()) {
      type->addForwardHook(copyHook(*hook, *type, *unit, retyping));
    }
  }
}

}  // namespace tsfuser
