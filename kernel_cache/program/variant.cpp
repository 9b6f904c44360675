#include "kernel_cache/program/variant.h"

#include <algorithm>
#include <atomic>
#include <future>
#include <thread>

#include "fuser/error.h"
#include "kernel_cache/arguments/modes.h"
#include "kernel_cache/library_function.h"
#include "kernel_cache/options.h"
#include "kernel_cache/program/builtin_steps.h"
#include "kernel_cache/program/row_steps.h"
#include "kernel_cache/program/table_check.h"

namespace tsfuser {
namespace {

Variant::Slots slotsOf(const Indices& values, TapeWriter& tape) {
  Variant::Slots slots;
  for (const Index& value : values) {
    slots.push_back(tape.slot(value));
  }
  return slots;
}

// These come first on the tape, so that a variant that does not fit is left early.
void addGuards(const BuildRecord& record, Variant& variant, TapeWriter& tape) {
  for (const BuildRecord::ArgumentInteger& integer : record.argument_integers) {
    variant.argument_integers.emplace_back(integer.source, tape.input(integer.value));
  }
  for (const Index& guard : record.fusion.indices().guards()) {
    tape.require(guard);
  }
}

// Notes the int arguments that the tape uses, since a plan holds only for their values. Call it once the tape is
// complete.
void addDecidingIntegers(const BuildRecord& record, Variant& variant, TapeWriter& tape) {
  using Kind = IntegerSource::Kind;
  for (size_t k = 0; k < record.argument_integers.size(); ++k) {
    const auto& [source, value] = record.argument_integers[k];
    if (source.kind == Kind::Size || source.kind == Kind::Stride || !tape.isUsed(variant.argument_integers[k].second)) {
      continue;
    }
    if (source.kind == Kind::Integer) {
      variant.deciding_integers.push_back(source.argument);
    }
    if (!value.isConstant() && !isHugeInteger(value.hint())) {
      tape.require(value < kHugeInteger);
      tape.require(value > -kHugeInteger);
    }
  }
}

void addInputs(const BuildRecord& record, Variant& variant, TapeWriter& tape) {
  std::vector<int> needed;
  for (const InputSource& input : record.inputs) {
    if (input.kind == InputSource::Kind::Scalar) {
      needed.push_back(input.number);
    }
  }
  for (const BuildRecord::Result& result : record.results) {
    if (result.kind == BuildRecord::Result::Kind::Host) {
      needed.push_back(result.number);
    }
  }
  variant.host = HostProgram(record.host, needed, tape);

  variant.written = record.written;
  variant.tensor_arguments = record.written;
  for (const InputSource& source : record.inputs) {
    Variant::Input input{source, {}, false};
    if (source.kind == InputSource::Kind::Scalar) {
      input.value = variant.host.reference(source.number);
    } else if (source.kind == InputSource::Kind::Tensor) {
      input.is_written = std::count(record.written.begin(), record.written.end(), source.number) != 0;
      if (!input.is_written) {
        variant.tensor_arguments.push_back(source.number);
      }
    }
    variant.inputs.push_back(input);
  }
}

void addResults(const BuildRecord& record, size_t argument_count, Variant& variant, TapeWriter& tape) {
  variant.outputs = record.outputs;
  for (const BuildRecord::Allocation& allocation : record.allocations) {
    variant.allocations.push_back({toScalarType(allocation.tensor->dtype()), slotsOf(allocation.tensor->sizes(), tape),
                                   slotsOf(allocation.strides, tape)});
  }
  for (const BuildRecord::Result& from : record.results) {
    const bool is_host = from.kind == BuildRecord::Result::Kind::Host;
    variant.results.push_back({from.kind, is_host ? -1 : from.number, false,
                               is_host ? variant.host.reference(from.number) : HostProgram::Reference(),
                               slotsOf(from.sizes, tape), slotsOf(from.strides, tape), tape.slot(from.offset),
                               from.detached});
  }
  std::vector<bool> is_used_later(record.allocations.size());
  // A call takes its views last.
  for (const Variant::Result& result : variant.results) {
    if (result.kind == BuildRecord::Result::Kind::View && result.memory >= static_cast<int>(argument_count)) {
      is_used_later[result.memory - argument_count] = true;
    }
  }
  for (auto result = variant.results.rbegin(); result != variant.results.rend(); ++result) {
    if (const int allocation = result->memory - static_cast<int>(argument_count); allocation >= 0) {
      result->is_last_use = !is_used_later[allocation];
      is_used_later[allocation] = true;
    }
  }
}

// The word of a call's table that holds the address of an input, an output or a scratch buffer.
int wordOf(const Parameter& buffer, const Variant& variant) {
  return buffer.number + (buffer.kind == Parameter::Kind::Input    ? 0
                          : buffer.kind == Parameter::Kind::Output ? variant.firstOutputWord()
                                                                   : variant.firstScratchWord());
}

Variant::Kernel describeKernel(KernelSource source, const Variant& variant, TapeWriter& tape) {
  Variant::Kernel kernel;
  kernel.name = std::move(source.name);
  kernel.source = std::move(source.source);
  kernel.scheduler = std::move(source.scheduler);
  kernel.reason = std::move(source.reason);
  kernel.vector_width = source.vector_width;
  kernel.starts_early = source.starts_early;
  for (const Parameter& parameter : source.parameters) {
    const int number = kernel.parameter_count++;
    switch (parameter.kind) {
      case Parameter::Kind::Input:
      case Parameter::Kind::Output:
      case Parameter::Kind::Scratch:
        kernel.patches.push_back({number, wordOf(parameter, variant)});
        break;
      case Parameter::Kind::Tickets:
        TSFUSER_ASSERT(!kernel.tickets, "{} takes tickets twice", kernel.name);
        kernel.tickets = tape.slot(parameter.value);
        kernel.patches.push_back({number, variant.ticketsWord()});
        break;
      case Parameter::Kind::Integer:
      case Parameter::Kind::Divisor:
        kernel.integers.push_back({number, tape.slot(parameter.value), parameter.kind == Parameter::Kind::Divisor});
        break;
    }
  }
  for (size_t k = 0; k < kernel.grid.size(); ++k) {
    kernel.grid[k] = tape.slot(source.grid[k]);
    kernel.block[k] = tape.slot(source.block[k]);
    kernel.cluster[k] = tape.slot(source.cluster[k]);
  }
  kernel.shared_bytes = tape.slot(source.shared_bytes);
  kernel.bytes_moved = tape.slot(source.bytes_moved);
  return kernel;
}

// Adds the library steps, and puts them in order with the kernels.
void addSteps(const std::vector<LibraryStep>& library_steps, size_t argument_count, Variant& variant,
              TapeWriter& tape) {
  const auto describe = [&](const std::vector<LibraryTensor>& tensors) {
    std::vector<Variant::LibraryTensor> described;
    for (const auto& [buffer, dtype, sizes, strides, offset] : tensors) {
      described.push_back({buffer ? wordOf(*buffer, variant) : -1, toScalarType(dtype), slotsOf(sizes, tape),
                           slotsOf(strides, tape), tape.slot(offset)});
    }
    return described;
  };
  size_t kernels = 0;
  const auto addKernelsUpTo = [&](size_t end) {
    for (; kernels < end; ++kernels) {
      variant.steps.push_back({true, kernels});
    }
  };
  for (const LibraryStep& step : library_steps) {
    addKernelsUpTo(step.kernels_before);
    variant.steps.push_back({false, variant.library_steps.size()});
    variant.library_steps.push_back({step.function, describe(step.operands), describe(step.results)});
    if (const auto* aten = dynamic_cast<const AtenFunction*>(step.function.get());
        aten != nullptr && aten->hasState()) {
      variant.functions_with_state.push_back(aten);
    }
    for (const LibraryTensor& result : step.results) {
      if (result.buffer && result.buffer->kind == Parameter::Kind::Output) {
        variant.allocations.at(variant.outputs[result.buffer->number].id - argument_count).is_library_result = true;
      }
    }
  }
  addKernelsUpTo(variant.kernels.size());
}

void findScratchLifetimes(Variant& variant) {
  std::vector<Variant::Step*> last_user(variant.scratch_bytes.size());
  for (Variant::Step& step : variant.steps) {
    const auto use = [&](int word) {
      const int scratch = word - variant.firstScratchWord();
      // A library step is the first to use only its results, which it allocates itself.
      if (scratch >= 0 && word < variant.ticketsWord() && std::exchange(last_user[scratch], &step) == nullptr &&
          step.is_kernel) {
        step.first_use_of.push_back(scratch);
      }
    };
    if (step.is_kernel) {
      for (const Variant::Patch& patch : variant.kernels[step.number].patches) {
        use(patch.word);
      }
      continue;
    }
    const Variant::LibraryStep& library = variant.library_steps[step.number];
    for (const auto* tensors : {&library.operands, &library.results}) {
      std::for_each(tensors->begin(), tensors->end(), [&](const Variant::LibraryTensor& tensor) { use(tensor.word); });
    }
  }
  for (size_t scratch = 0; scratch < last_user.size(); ++scratch) {
    if (last_user[scratch] != nullptr) {
      last_user[scratch]->last_use_of.push_back(static_cast<int>(scratch));
    }
  }
}

void compileSideBySide(Variant& variant, const std::vector<LibraryStep>& library_steps) {
  std::vector<std::function<void()>> jobs;
  for (Variant::Kernel& kernel : variant.kernels) {
    jobs.emplace_back([&] { kernel.code = variant.device->kernel(kernel.name, kernel.source); });
  }
  if (!variant.library_steps.empty()) {
    jobs.emplace_back([&] { addBuiltinKernels(variant); });
    jobs.emplace_back([&] {
      for (size_t k = 0; k < library_steps.size(); ++k) {
        variant.library_steps[k].row_kernel = rowKernelFor(library_steps[k], *variant.device);
      }
    });
  }
  // The first job runs on this thread, where PyTorch's warning handler is.
  std::atomic<size_t> next{1};
  const auto compile_from = [&](size_t first) {
    for (size_t k = first; k < jobs.size(); k = next++) {
      jobs[k]();
    }
  };
  std::vector<std::future<void>> others;
  while (others.size() + 1 < std::min<size_t>(jobs.size(), std::thread::hardware_concurrency())) {
    others.push_back(std::async(std::launch::async, [&] { compile_from(next++); }));
  }
  compile_from(0);
  for (std::future<void>& other : others) {
    other.get();
  }
}

}  // namespace

std::shared_ptr<const Variant> compileVariant(BuildRecord& record, size_t argument_count) {
  const Options& settings = options();
  auto variant = std::make_shared<Variant>();
  Compilation compilation;
  if (!record.fusion.liveTensors().empty()) {
    TSFUSER_ASSERT(record.device != nullptr, "a Fusion with outputs names no device");
    compilation = record.compile(record.fusion, {record.device->properties(), settings.fma, wantsDeterminism(),
                                                 settings.dump_fusion_ir, settings.dump_kernel_graph});
  }

  TapeWriter tape(variant->tape);
  addGuards(record, *variant, tape);
  addInputs(record, *variant, tape);
  addResults(record, argument_count, *variant, tape);
  variant->scratch_bytes = slotsOf(compilation.scratch_bytes, tape);
  for (KernelSource& source : compilation.kernels) {
    if (settings.dump_cuda_kernel) {
      fmt::print("{}\n", source.source);
      std::fflush(stdout);
    }
    variant->kernels.push_back(describeKernel(std::move(source), *variant, tape));
  }
  addSteps(compilation.library_steps, argument_count, *variant, tape);
  findScratchLifetimes(*variant);
  variant->device = record.device;
  variant->version_bumps = record.version_bumps;
  variant->random_draws = record.random_draws;
  variant->observer = record.observer;
  variant->result_observer = record.result_observer;
  variant->observed = slotsOf(record.observed, tape);
  variant->dumps_launches = settings.dump_launch_param;
  variant->dumps_bandwidth = settings.dump_bandwidth;
  addDecidingIntegers(record, *variant, tape);
  compileSideBySide(*variant, compilation.library_steps);
  if (!record.tables.empty()) {
    variant->table_check = std::make_shared<TableCheck>(std::move(record.tables), *record.device);
  }
  return variant;
}

std::shared_ptr<const Variant> refusingVariant(const BuildRecord& record, std::string reason, bool refuses_a_part) {
  auto variant = std::make_shared<Variant>();
  variant->refuses_a_part = refuses_a_part;
  variant->refusal = std::move(reason);
  TapeWriter tape(variant->tape);
  addGuards(record, *variant, tape);
  variant->host = HostProgram(record.host, {}, tape);
  addDecidingIntegers(record, *variant, tape);
  return variant;
}

}  // namespace tsfuser
