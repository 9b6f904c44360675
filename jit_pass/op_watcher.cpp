#include "jit_pass/op_watcher.h"

#include <ATen/SequenceNumber.h>
#include <ATen/core/dispatch/Dispatcher.h>
#include <ATen/record_function.h>

#include <algorithm>

#include "kernel_cache/device.h"
#include "kernel_cache/options.h"

namespace tsfuser {
namespace {

using Values = c10::ArrayRef<c10::IValue>;

thread_local OpWatcher* innermost = nullptr;

// The tensors among `values` and in their lists.
std::vector<at::Tensor> tensorsIn(Values values) {
  std::vector<at::Tensor> tensors;
  for (const c10::IValue& value : values) {
    for (const c10::IValue& item : value.isList() ? value.toListRef() : Values(&value, 1)) {
      if (item.isTensor() && item.toTensor().defined()) {
        tensors.push_back(item.toTensor());
      }
    }
  }
  return tensors;
}

bool isOnDevice(const at::Tensor& tensor) {
  return tensor.is_cuda() || (tensor.is_cpu() && options().emulate);
}

int64_t bytesOnDevice(const std::vector<at::Tensor>& tensors) {
  int64_t bytes = 0;
  for (const at::Tensor& tensor : tensors) {
    if (isOnDevice(tensor) && tensor.layout() == c10::kStrided) {
      bytes += tensor.numel() * tensor.element_size();
    }
  }
  return bytes;
}

// Why the op waits for the device with these arguments, not counting the ops that it calls. Null if it does not.
const char* reasonToWait(const c10::OperatorHandle& op, Values arguments, const std::vector<at::Tensor>& tensors) {
  const std::string& name = op.operator_name().name;
  if (std::none_of(tensors.begin(), tensors.end(), isOnDevice)) {
    return nullptr;
  }
  if (name == "aten::copy_") {
    const bool crosses = tensors.size() == 2 && tensors[0].is_cpu() != tensors[1].is_cpu() && tensors[0].numel() > 0;
    return crosses && !arguments[2].toBool() ? "it copies between the host and the device" : nullptr;
  }
  if (op.hasTag(at::Tag::data_dependent_output)) {
    return "it brings a tensor's value to the host";
  }
  // These depend on values only with some arguments, and then call an op that does.
  const bool delegates = name == "aten::index" || name == "aten::one_hot" || name == "aten::repeat_interleave";
  return op.hasTag(at::Tag::dynamic_output_shape) && !delegates ? "the size of its result depends on a tensor's values"
                                                                : nullptr;
}

}  // namespace

struct OpWatcher::Hooks {
  // PyTorch keeps it from the start of an op or a node to its end.
  struct Context : at::ObserverContext {
    Op op;
    std::vector<const c10::StorageImpl*> read;  // holding the operands could keep the op from reusing one
    std::optional<c10::Device> device;
    bool writes = false;

    void note(const std::vector<at::Tensor>& tensors) {
      op.cost.bytes += bytesOnDevice(tensors);
      if (const auto found = std::find_if(tensors.begin(), tensors.end(), isOnDevice); found != tensors.end()) {
        device = found->device();
      }
    }
  };

  static const c10::StorageImpl* storageOf(const at::Tensor& tensor) {
    return tensor.has_storage() ? tensor.storage().unsafeGetStorageImpl() : nullptr;
  }

  static std::unique_ptr<at::ObserverContext> start(const at::RecordFunction& event) {
    OpWatcher* const watcher = innermost;
    if (watcher == nullptr) {
      return nullptr;  // PyTorch hands its hooks on to the threads that work for this one
    }
    if (event.scope() == at::RecordScope::BACKWARD_FUNCTION) {
      watcher->onNodeStart(event.name(), event.seqNr());
      return std::make_unique<Context>();
    }
    const std::optional<c10::OperatorName> name = event.operator_name();
    const std::optional<c10::OperatorHandle> op = name ? c10::Dispatcher::singleton().findOp(*name) : std::nullopt;
    if (!op) {
      return nullptr;
    }
    const Values arguments(event.inputs().data(), event.inputs().size());
    const std::vector<at::Tensor> operands = tensorsIn(arguments);
    std::unique_ptr<Context> context;
    if (watcher->running_ == nullptr) {
      context = std::make_unique<Context>();
      context->op.name = event.name();
      context->op.first_autograd_node = at::sequence_number::peek();
      context->writes = op->schema().is_mutable();
      context->note(operands);
      std::transform(operands.begin(), operands.end(), std::back_inserter(context->read), storageOf);
    }
    const char* const wait = reasonToWait(*op, arguments, operands);
    watcher->running_ = context != nullptr ? &context->op : watcher->running_;
    watcher->running_->wait = watcher->running_->wait != nullptr ? watcher->running_->wait : wait;
    return context;
  }

  static void end(const at::RecordFunction& event, at::ObserverContext* started) {
    OpWatcher* const watcher = innermost;
    if (watcher == nullptr || started == nullptr) {
      return;
    }
    if (event.scope() == at::RecordScope::BACKWARD_FUNCTION) {
      watcher->onNodeEnd();
      return;
    }
    watcher->running_ = nullptr;
    auto& context = static_cast<Context&>(*started);
    const std::vector<at::Tensor> results = tensorsIn(event.outputs());
    const auto is_operands = [&](const at::Tensor& result) {
      return storageOf(result) != nullptr &&
             std::count(context.read.begin(), context.read.end(), storageOf(result)) > 0;
    };
    Op& op = context.op;
    op.is_view = !context.writes && op.wait == nullptr && std::all_of(results.begin(), results.end(), is_operands);
    context.note(results);
    const Device* device = context.device ? deviceFor(*context.device) : nullptr;
    op.cost = device != nullptr ? costOfOp(op.cost.bytes, *device) : StepCost{0, kLibraryTime, 0};
    watcher->onOp(op);
  }
};

OpWatcher::OpWatcher() : outer_(std::exchange(innermost, this)) {
  if (outer_ == nullptr) {
    callback_ =
        at::addThreadLocalCallback(at::RecordFunctionCallback(Hooks::start, Hooks::end)
                                       .needsInputs(true)
                                       .needsOutputs(true)
                                       .scopes({at::RecordScope::FUNCTION, at::RecordScope::BACKWARD_FUNCTION}));
  }
}

OpWatcher::~OpWatcher() {
  if (outer_ == nullptr) {
    at::removeCallback(callback_);
  }
  innermost = outer_;
}

}  // namespace tsfuser
