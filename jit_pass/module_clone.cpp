#include "jit_pass/module_clone.h"

#include <torch/csrc/jit/api/function_impl.h>

#include <unordered_map>
#include <unordered_set>

#include "jit_pass/script/call_stacks.h"
#include "jit_pass/tensor_copier.h"

namespace tsfuser {
namespace {

namespace jit = torch::jit;

// The clone's code. Its graphs point to functions and classes in the original's units, so it keeps those alive.
struct Code {
  std::unordered_set<std::shared_ptr<jit::CompilationUnit>> original_units;
  jit::CompilationUnit unit;
};

// Makes a new type, in a new compilation unit, for the type of each module in a tree.
class TypeCloner {
 public:
  TypeCloner(const jit::Module& original, const GraphEdit& edit) : edit_(edit) {
    const auto code = std::make_shared<Code>();
    unit_ = std::shared_ptr<jit::CompilationUnit>(code, &code->unit);
    std::vector<c10::ClassTypePtr> originals;
    for (const jit::Module& module : original.modules()) {
      const c10::ClassTypePtr type = module.type();
      if (types_.count(type.get()) == 0) {
        code->original_units.insert(type->compilation_unit());
        originals.push_back(type);
        declare(*type);
      }
    }
    for (const c10::ClassTypePtr& type : originals) {
      copyFields(*type, *types_.at(type.get()));
      copyFunctions(*type, *types_.at(type.get()));
    }
  }

  // An object of the clone of `type`, with empty slots.
  c10::intrusive_ptr<c10::ivalue::Object> instantiate(const c10::ClassType& type) const {
    return c10::ivalue::Object::create(c10::StrongTypePtr(unit_, types_.at(&type)), type.numAttributes());
  }

 private:
  void declare(const c10::ClassType& type) {
    // Submodules that come from different units may have the same name, which `mangle` then changes.
    const c10::ClassTypePtr clone =
        c10::ClassType::create(unit_->mangle(*type.name()), unit_, /*is_module=*/true, type.doc_string());
    unit_->register_type(clone);
    types_.emplace(&type, clone);
  }

  c10::TypePtr retyped(const c10::TypePtr& type) const {
    const auto found = types_.find(type.get());
    return found != types_.end() ? found->second : type;
  }

  void copyFields(const c10::ClassType& type, c10::ClassType& clone) const {
    for (size_t slot = 0; slot < type.numAttributes(); ++slot) {
      clone.addAttribute(type.getAttributeName(slot), retyped(type.getAttribute(slot)), type.is_parameter(slot),
                         type.is_buffer(slot));
    }
    for (size_t slot = 0; slot < type.numConstants(); ++slot) {
      clone.addConstant(type.getConstantName(slot), type.getConstant(slot));
    }
  }

  void copyFunctions(const c10::ClassType& type, c10::ClassType& clone) const {
    for (jit::Function* method : type.methods()) {
      clone.addMethod(copyOf(method, clone));
    }
    for (const c10::ClassType::Property& property : type.properties()) {
      clone.addProperty(property.name, copyOf(property.getter, clone),
                        property.setter != nullptr ? copyOf(property.setter, clone) : nullptr);
    }
    for (jit::Function* hook : type.getForwardPreHooks()) {
      clone.addForwardPreHook(copyOf(hook, clone));
    }
    for (jit::Function* hook : type.getForwardHooks()) {
      clone.addForwardHook(copyOf(hook, clone));
    }
  }

  // A function is copied once for `owner`, though a hook may be registered twice and a getter is a method too.
  jit::Function* copyOf(jit::Function* function, const c10::ClassType& owner) const {
    const c10::QualifiedName name(*owner.name(), function->name());
    if (jit::Function* made = unit_->find_function(name)) {
      return made;
    }
    const auto retype = [this](const c10::TypePtr& type) { return retyped(type); };
    std::shared_ptr<jit::Graph> graph = jit::toGraphFunction(*function).graph()->copy();
    detachCallStacks(*graph);
    edit_(*function, graph);
    graph->remapTypes(retype);
    jit::Function* copy = unit_->create_function(name, std::move(graph));
    copy->setSchema(function->getSchema().cloneWithRemappedTypes(retype));
    return copy;
  }

  const GraphEdit& edit_;
  std::shared_ptr<jit::CompilationUnit> unit_;
  std::unordered_map<const c10::Type*, c10::ClassTypePtr> types_;
};

// Copies a module's state at every depth, so that nothing that the copy does to its attributes reaches the original.
class StateCloner {
 public:
  StateCloner(const jit::Module& original, const TypeCloner& types) : types_(types) {
    for (const jit::Module& module : original.modules()) {
      const c10::ClassTypePtr type = module.type();
      for (size_t slot = 0; slot < type->numAttributes(); ++slot) {
        const c10::IValue& value = module._ivalue()->getSlot(slot);
        if ((type->is_parameter(slot) || type->is_buffer(slot)) && value.isTensor()) {
          shared_.insert(memoryOf(value.toTensor()));
        }
      }
    }
  }

  c10::IValue copyOf(const c10::IValue& value) {
    if (!isCopied(value)) {
      return value;
    }
    if (const auto found = copies_.find(value.internalToPointer()); found != copies_.end()) {
      return found->second;
    }
    if (value.isTensor()) {
      return remember(value, tensors_.copyOf(value.toTensor()));
    }
    if (value.isTuple()) {
      return remember(value, copyOfTuple(value.toTupleRef()));
    }
    return value.isList() ? copyOfList(value) : value.isGenericDict() ? copyOfDict(value) : copyOfObject(value);
  }

 private:
  // The same for a tensor and its views.
  static const void* memoryOf(const at::Tensor& tensor) {
    if (tensor.has_storage()) {
      return tensor.storage().unsafeGetStorageImpl();
    }
    return tensor.unsafeGetTensorImpl();
  }

  bool isCopied(const c10::IValue& value) const {
    if (value.isTensor()) {
      // An attribute may hold parameters too, as an LSTM's list of weights does, or a value that is trained like one.
      const at::Tensor& tensor = value.toTensor();
      return tensor.defined() && !tensor.requires_grad() && shared_.count(memoryOf(tensor)) == 0;
    }
    // The state of a class that is written in C++, such as a layer's packed weights, cannot be seen.
    return value.isTuple() || value.isList() || value.isGenericDict() || (value.isObject() && !value.isCustomClass());
  }

  // A container is remembered before it is filled, since it may contain itself.
  c10::IValue remember(const c10::IValue& value, c10::IValue copy) {
    return copies_[value.internalToPointer()] = std::move(copy);
  }

  c10::IValue copyOfTuple(const c10::ivalue::Tuple& tuple) {
    std::vector<c10::IValue> elements;
    for (const c10::IValue& element : tuple.elements()) {
      elements.push_back(copyOf(element));
    }
    return c10::ivalue::Tuple::createNamed(std::move(elements), tuple.type());
  }

  c10::IValue copyOfList(const c10::IValue& value) {
    c10::impl::GenericList list(value.toList().elementType());
    remember(value, list);
    for (const c10::IValue& element : value.toListRef()) {
      list.push_back(copyOf(element));
    }
    return list;
  }

  c10::IValue copyOfDict(const c10::IValue& value) {
    const c10::impl::GenericDict original = value.toGenericDict();
    const c10::impl::GenericDict dict(original.keyType(), original.valueType());
    remember(value, dict);
    for (const auto& entry : original) {
      dict.insert(copyOf(entry.key()), copyOf(entry.value()));
    }
    return dict;
  }

  c10::IValue copyOfObject(const c10::IValue& value) {
    const c10::ivalue::Object& original = value.toObjectRef();
    const c10::ClassTypePtr type = original.type();
    const auto object = type->is_module() ? types_.instantiate(*type) : original.copy();
    remember(value, object);
    for (size_t slot = 0; slot < type->numAttributes(); ++slot) {
      object->setSlot(slot, copyOf(original.getSlot(slot)));
    }
    return object;
  }

  const TypeCloner& types_;
  std::unordered_set<const void*> shared_;  // the memory of the parameters and buffers
  std::unordered_map<const void*, c10::IValue> copies_;
  TensorCopier tensors_;
};

}  // namespace

jit::Module cloneModule(const jit::Module& original, const GraphEdit& edit) {
  const TypeCloner types(original, edit);
  return StateCloner(original, types).copyOf(original._ivalue()).toObject();
}

}  // namespace tsfuser
