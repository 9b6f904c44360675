#include "kernel_cache/program/run_steps.h"

#include <ATen/core/LegacyTypeDispatch.h>
#include <fmt/ranges.h>

#include <chrono>

#include "fuser/error.h"
#include "kernel_cache/builtin/counting_sort.h"
#include "kernel_cache/graph_device.h"
#include "kernel_cache/library_function.h"
#include "kernel_cache/program/builtin_steps.h"
#include "kernel_cache/program/row_steps.h"
#include "kernel_cache/stats.h"

namespace tsfuser {
namespace {

using Scratch = c10::SmallVector<at::Tensor, 4>;

thread_local std::shared_ptr<const LibraryFunction> failed_function;

void launchAndReport(const Plan& plan, size_t k, const KernelArguments& arguments) {
  const Variant& variant = *plan.variant;
  const LaunchRecord record = plan.describeLaunch(k);
  if (variant.dumps_launches) {
    fmt::print("{}: grid ({}), block ({}), cluster ({}), {} bytes of dynamic shared memory\n", record.name,
               fmt::join(record.shape.grid, ", "), fmt::join(record.shape.block, ", "),
               fmt::join(record.shape.cluster, ", "), record.shape.shared_bytes);
  }
  if (variant.dumps_bandwidth) {
    variant.device->synchronize();
  }
  const auto start = std::chrono::steady_clock::now();
  variant.kernels[k].code->launch(record.shape, arguments);
  if (variant.dumps_bandwidth) {
    variant.device->synchronize();
    const std::chrono::duration<double, std::micro> time = std::chrono::steady_clock::now() - start;
    fmt::print("{}: {} bytes in {:.1f} us, {:.1f} GB/s\n", record.name, record.bytes_moved, time.count(),
               static_cast<double>(record.bytes_moved) / time.count() / 1e3);
  }
  std::fflush(stdout);
  LaunchLog::record(record);
}

void launchKernel(const Plan& plan, size_t k, bool reports, Words& words) {
  const Variant& variant = *plan.variant;
  const Variant::Kernel& kernel = variant.kernels[k];
  const Plan::Launch& launch = plan.launches[k];
  at::TensorBase tickets;
  if (kernel.tickets) {
    tickets = variant.device->tickets(plan.words[*kernel.tickets]);
    words[variant.ticketsWord()] = toWord(tickets.const_data_ptr());
  }
  const int64_t* ready = plan.words.data() + launch.block;
  Words block(ready, ready + kernel.parameter_count);
  for (const Variant::Patch& patch : kernel.patches) {
    block[patch.parameter] = words[patch.word];
  }
  const KernelArguments arguments{block, {ready + kernel.parameter_count, block.size()}};
  if (reports) {
    launchAndReport(plan, k, arguments);
  } else {
    kernel.code->launch(launch.shape, arguments);
  }
}

// Runs the library steps of one call, on views of the call's memory. Small products wait to be launched together.
class LibraryCaller {
 public:
  LibraryCaller(const Plan& plan, CallMemory& memory, Scratch& scratch)
      : plan_(plan), variant_(*plan.variant), memory_(memory), scratch_(scratch) {}

  void run(const Variant::LibraryStep& step) {
    if (step.row_kernel != nullptr && queueRows(step)) {
      return;
    }
    if (const std::optional<SmallProduct> product = asSmallProduct(step, plan_, allows_tf32_)) {
      return queueProduct(step, *product);
    }
    launchProducts();
    step.counting_sort != nullptr ? sortByCounting(step) : callLibrary(step);
  }

  bool hasWaitingProducts() const { return !awaited_.empty(); }

  void launchProducts() {
    if (!rows_.isEmpty()) {
      rows_.launch();
    }
    if (!products_.isEmpty()) {
      products_.launch(variant_.device->properties());
    }
    awaited_.clear();
  }

 private:
  uint64_t addressOf(const Variant::LibraryTensor& tensor) const {
    return memory_.words[tensor.word] + plan_.words[tensor.offset] * c10::elementSize(tensor.dtype);
  }

  uint64_t allocateResult(const Variant::LibraryTensor& planned) {
    at::Tensor& owner = madeOwnerOf(planned.word);
    if (planned.word < variant_.firstScratchWord()) {
      const Variant::Allocation& output = variant_.allocations[&owner - memory_.allocations.data()];
      owner = variant_.device->allocate(valuesOf(output.sizes), valuesOf(output.strides), output.dtype);
    } else {
      owner = variant_.device->allocate(valuesOf(planned.sizes), valuesOf(planned.strides), planned.dtype);
    }
    return memory_.words[planned.word] = toWord(owner.const_data_ptr());
  }

  bool needsWaitingProduct(const Variant::LibraryStep& step) const {
    return std::any_of(step.operands.begin(), step.operands.end(), [&](const Variant::LibraryTensor& operand) {
      return std::count(awaited_.begin(), awaited_.end(), operand.word) != 0;
    });
  }

  // Whether the step's kernel takes it at this call.
  bool queueRows(const Variant::LibraryStep& step) {
    std::optional<RowProduct> product = asRowProduct(step, plan_);
    if (!product || step.results[0].word < 0) {
      return false;
    }
    product->left = addressOf(step.operands[0]);
    product->right = addressOf(step.operands[1]);
    product->addend = product->addend_stride ? addressOf(step.operands[2]) : 0;
    if (!step.row_kernel->takes(*product)) {
      return false;
    }
    if (!rows_.hasRoomFor(*step.row_kernel) || needsWaitingProduct(step)) {
      launchProducts();
    }
    product->result = allocateResult(step.results[0]);
    rows_.push(*product, *step.row_kernel);
    awaited_.push_back(step.results[0].word);
    return true;
  }

  void queueProduct(const Variant::LibraryStep& step, SmallProduct product) {
    const Variant::LibraryTensor& result = step.results[0];
    if (result.word < 0) {
      return;
    }
    if (!products_.hasRoomFor(*step.product_kernel) || needsWaitingProduct(step)) {
      launchProducts();
    }
    product.left.address = addressOf(step.operands[0]);
    product.right.address = addressOf(step.operands[1]);
    product.addend = product.addend_stride ? addressOf(step.operands[2]) : 0;
    product.result = allocateResult(result);
    products_.push(product, *step.product_kernel, result.dtype);
    awaited_.push_back(result.word);
  }

  void sortByCounting(const Variant::LibraryStep& step) {
    const Variant::LibraryTensor& keys = step.operands[0];
    const auto& results = step.results;
    step.counting_sort->run(
        {addressOf(keys), allocateResult(results[0]), allocateResult(results[1]), allocateResult(results[2])},
        plan_.words[keys.sizes[0]], plan_.words[results[2].sizes[0]] - 1);
  }

  void callLibrary(const Variant::LibraryStep& step) {
    // The group as a whole is what autograd sees.
    const at::AutoDispatchBelowADInplaceOrView below_autograd;
    c10::SmallVector<at::Tensor, 4> operands;
    for (const Variant::LibraryTensor& operand : step.operands) {
      operands.push_back(
          tensorIn(ownerOf(operand.word), operand.dtype, operand.sizes, operand.strides, plan_.words[operand.offset]));
    }
    const std::vector<at::Tensor> results = call(step.function, operands);
    for (size_t k = 0; k < step.results.size(); ++k) {
      if (const Variant::LibraryTensor& planned = step.results[k]; planned.word >= 0) {
        at::Tensor& owner = madeOwnerOf(planned.word);
        owner = adopt(results.at(k), planned, operands, *step.function);
        memory_.words[planned.word] = toWord(owner.const_data_ptr());
        if (planned.word < variant_.firstScratchWord()) {
          // The output has the same elements in the same places, but may have other axes.
          const Variant::Allocation& output = variant_.allocations[&owner - memory_.allocations.data()];
          owner = tensorIn(owner, output.dtype, output.sizes, output.strides, 0);
        }
      }
    }
    if (memory_.capturing != nullptr) {
      noteCaptured(step, operands);
    }
  }

  std::vector<at::Tensor> call(const std::shared_ptr<const LibraryFunction>& function,
                               c10::ArrayRef<at::Tensor> operands) const {
    try {
      return runLibraryFunction(*function, operands);
    } catch (const c10::Error&) {
      failed_function = memory_.capturing == nullptr ? function : nullptr;  // a capture's errors go no further
      throw;
    }
  }

  void noteCaptured(const Variant::LibraryStep& step, c10::ArrayRef<at::Tensor> operands) {
    std::vector<at::Tensor> results;
    for (const Variant::LibraryTensor& planned : step.results) {
      results.push_back(planned.word < 0
                            ? at::Tensor()
                            : tensorIn(ownerOf(planned.word), planned.dtype, planned.sizes, planned.strides, 0));
    }
    memory_.capturing->noteLibraryStep(*step.function, operands, results);
  }

  c10::DimVector valuesOf(const Variant::Slots& slots) const {
    c10::DimVector values;
    for (const Variant::Slot slot : slots) {
      values.push_back(plan_.words[slot]);
    }
    return values;
  }

  // The tensor behind the word of an output or a scratch buffer.
  at::Tensor& madeOwnerOf(int word) {
    if (word >= variant_.firstScratchWord()) {
      return scratch_[word - variant_.firstScratchWord()];
    }
    return memory_.allocations[variant_.outputs[word - variant_.firstOutputWord()].id - memory_.arguments.size()];
  }

  const at::Tensor& ownerOf(int word) {
    return word < variant_.firstOutputWord() ? memory_.arguments[variant_.inputs[word].source.number].toTensor()
                                             : madeOwnerOf(word);
  }

  // A tensor in the memory of `owner`. It is made directly, as a view op would cost a trip through the dispatcher.
  at::Tensor tensorIn(const at::Tensor& owner, c10::ScalarType dtype, const Variant::Slots& sizes,
                      const Variant::Slots& strides, int64_t offset) const {
    auto tensor = at::detail::make_tensor<c10::TensorImpl>(c10::Storage(owner.storage()), owner.key_set(),
                                                           c10::scalarTypeToTypeMeta(dtype));
    tensor.unsafeGetTensorImpl()->set_sizes_and_strides(valuesOf(sizes), valuesOf(strides),
                                                        owner.storage_offset() + offset);
    return tensor;
  }

  // `result` itself if it lies as the kernels expect. A library may choose another layout than it did at the build, as
  // when its settings have changed, and the result is then copied.
  at::Tensor adopt(const at::Tensor& result, const Variant::LibraryTensor& planned, c10::ArrayRef<at::Tensor> operands,
                   const LibraryFunction& function) const {
    const c10::DimVector sizes = valuesOf(planned.sizes);
    const c10::DimVector strides = valuesOf(planned.strides);
    TSFUSER_ASSERT(result.sizes() == c10::IntArrayRef(sizes) && result.scalar_type() == planned.dtype,
                   "{} gave the sizes {}, and not {}", function.name(), result.sizes().vec(),
                   c10::IntArrayRef(sizes).vec());
    bool fits =
        result.storage_offset() == 0 && toWord(result.const_data_ptr()) % kMaxVectorBytes == 0 &&
        std::none_of(operands.begin(), operands.end(), [&](const at::Tensor& x) { return x.is_alias_of(result); });
    for (size_t k = 0; k < sizes.size(); ++k) {
      fits = fits && (sizes[k] == 1 || result.strides()[k] == strides[k]);
    }
    return fits ? result : at::Tensor(variant_.device->allocate(sizes, strides, planned.dtype)).copy_(result);
  }

  const Plan& plan_;
  const Variant& variant_;
  CallMemory& memory_;
  Scratch& scratch_;
  const bool allows_tf32_ = !variant_.library_steps.empty() && allowsTf32();
  ProductQueue products_;
  RowQueue rows_;
  c10::SmallVector<int, ProductQueue::kCapacity> awaited_;  // the words of the results of those products
};

}  // namespace

void runSteps(const Plan& plan, CallMemory& memory) {
  const Variant& variant = *plan.variant;
  const bool reports = memory.capturing == nullptr && reportsLaunches(variant);
  Scratch scratch(variant.scratch_bytes.size());
  int64_t launched = 0;
  LibraryCaller library(plan, memory, scratch);
  // The memory of a product that waits must not go to anything else, so its step ends only when it is launched.
  auto ended = variant.steps.begin();
  const auto endStepsBefore = [&](auto step) {
    for (; ended != step && !library.hasWaitingProducts(); ++ended) {
      for (const int buffer : ended->last_use_of) {
        scratch[buffer].reset();
      }
    }
  };
  for (auto next = variant.steps.begin(); next != variant.steps.end(); ++next) {
    const Variant::Step& step = *next;
    if (step.is_kernel) {
      library.launchProducts();
    }
    endStepsBefore(next);
    for (const int buffer : step.first_use_of) {
      scratch[buffer] = variant.device->allocate(plan.words[variant.scratch_bytes[buffer]], 1, c10::kByte);
      memory.words[variant.firstScratchWord() + buffer] = toWord(scratch[buffer].const_data_ptr());
    }
    if (!step.is_kernel) {
      library.run(variant.library_steps[step.number]);
    } else if (!plan.launches[step.number].is_empty) {
      launchKernel(plan, step.number, reports, memory.words);
      ++launched;
    }
  }
  library.launchProducts();
  if (memory.capturing == nullptr) {
    counters().launches.fetch_add(launched, std::memory_order_relaxed);
  }
}

std::shared_ptr<const LibraryFunction> takeFailedFunction() {
  return std::exchange(failed_function, nullptr);
}

}  // namespace tsfuser
