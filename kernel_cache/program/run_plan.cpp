// The path of every call. It allocates nothing but outputs and scratch, up to the sizes of its small vectors.

#include <fmt/ranges.h>

#include <chrono>

#include "kernel_cache/program/plan.h"
#include "kernel_cache/program/result_view.h"
#include "kernel_cache/stats.h"

namespace tsfuser {
namespace {

using Words = c10::SmallVector<uint64_t, 64>;
using Allocations = c10::SmallVector<at::Tensor, 8>;

uint64_t toWord(const void* address) {
  return reinterpret_cast<uintptr_t>(address);
}

bool argumentsOverlap(const Plan& plan, c10::ArrayRef<c10::IValue> arguments) {
  const Variant& variant = *plan.variant;
  c10::SmallVector<std::pair<uint64_t, uint64_t>, 16> ranges;
  for (const int argument : variant.tensor_arguments) {
    const uint64_t begin = toWord(arguments[argument].toTensor().const_data_ptr());
    ranges.emplace_back(begin, begin + plan.words[plan.spans + argument]);
  }
  // The written arguments come first.
  for (size_t a = 0; a < variant.written.size(); ++a) {
    for (size_t b = a + 1; b < ranges.size(); ++b) {
      if (std::max(ranges[a].first, ranges[b].first) < std::min(ranges[a].second, ranges[b].second)) {
        return true;
      }
    }
  }
  return plan.writes_overlapping_elements;
}

uint64_t inputWord(const Variant::Input& input, const HostProgram& host, const HostProgram::Frame& frame,
                   const RandomState& random) {
  switch (input.source.kind) {
    case InputSource::Kind::Tensor: {
      const at::Tensor& tensor = frame.arguments[input.source.number].toTensor();
      // Asking for a mutable address ends any sharing by copy-on-write.
      return toWord(input.is_written ? tensor.mutable_data_ptr() : tensor.const_data_ptr());
    }
    case InputSource::Kind::Scalar:
      return packNumber(toNumber(host.get(input.value, frame)), input.source.dtype);
    case InputSource::Kind::Bits:
      return frame.arguments[input.source.number].toInt();
    case InputSource::Kind::Seed:
      return random.seed_pointer == nullptr ? random.seed : 0;
    case InputSource::Kind::SeedAddress:
      return toWord(random.seed_pointer);
    case InputSource::Kind::Offset:
      return random.offset;
    default:
      return toWord(random.offset_pointer);
  }
}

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

void launchKernels(const Plan& plan, Words& words) {
  const Variant& variant = *plan.variant;
  const bool reports = variant.dumps_launches || variant.dumps_bandwidth || LaunchLog::active();
  c10::SmallVector<at::TensorBase, 4> scratch(variant.scratch_bytes.size());
  Words block;
  int64_t launched = 0;
  for (size_t k = 0; k < variant.kernels.size(); ++k) {
    const Variant::Kernel& kernel = variant.kernels[k];
    const Plan::Launch& launch = plan.launches[k];
    for (const int buffer : kernel.first_use_of) {
      scratch[buffer] = variant.device->allocate(plan.words[variant.scratch_bytes[buffer]], 1, c10::kByte);
      words[variant.firstScratchWord() + buffer] = toWord(scratch[buffer].const_data_ptr());
    }
    if (!launch.is_empty) {
      at::TensorBase tickets;
      if (kernel.tickets) {
        tickets = variant.device->tickets(plan.words[*kernel.tickets]);
        words[variant.ticketsWord()] = toWord(tickets.const_data_ptr());
      }
      const int64_t* ready = plan.words.data() + launch.block;
      block.assign(ready, ready + kernel.parameter_count);
      for (const Variant::Patch& patch : kernel.patches) {
        block[patch.parameter] = words[patch.word];
      }
      const KernelArguments arguments{block, {ready + kernel.parameter_count, block.size()}};
      if (reports) {
        launchAndReport(plan, k, arguments);
      } else {
        kernel.code->launch(launch.shape, arguments);
      }
      ++launched;
    }
    for (const int buffer : kernel.last_use_of) {
      scratch[buffer].reset();
    }
  }
  counters().launches.fetch_add(launched, std::memory_order_relaxed);
}

// `layouts` points at the sizes of the first view.
void appendResults(const Plan& plan, const HostProgram::Frame& frame, const int64_t* layouts, Allocations& allocations,
                   c10::SmallVectorImpl<c10::IValue>& results) {
  const Variant& variant = *plan.variant;
  const size_t argument_count = frame.arguments.size();
  c10::SmallVector<ResultView, 8> views;
  for (const Variant::Result& result : variant.results) {
    if (result.kind == BuildRecord::Result::Kind::Host) {
      const c10::IValue& value = variant.host.get(result.value, frame);
      const bool is_kept = result.value.kind == HostProgram::Reference::Kind::Constant ||
                           result.value.kind == HostProgram::Reference::Kind::PerPlan;
      results.push_back(is_kept && value.isList() ? value.toList().copy() : value);
      continue;
    }
    const auto memory = static_cast<size_t>(result.memory);
    const at::Tensor& base =
        memory < argument_count ? frame.arguments[memory].toTensor() : allocations[memory - argument_count];
    if (result.kind == BuildRecord::Result::Kind::View) {
      const size_t rank = result.sizes.size();
      views.push_back(
          {&base, {layouts, rank}, {layouts + rank, rank}, plan.words[result.offset], result.detached, results.size()});
      results.emplace_back();
      layouts += 2 * rank;
    } else if (result.is_last_use) {
      results.emplace_back(std::move(allocations[memory - argument_count]));
    } else {
      results.emplace_back(base);
    }
  }
  if (!views.empty()) {
    takeViews(views, results);
  }
}

}  // namespace

Outcome runPlan(const Plan& plan, c10::ArrayRef<c10::IValue> arguments, const HostValues& per_call,
                c10::SmallVectorImpl<c10::IValue>& results) {
  const Variant& variant = *plan.variant;
  if (!variant.written.empty() && argumentsOverlap(plan, arguments)) {
    return Outcome::Overlap;
  }

  Allocations allocations;
  const int64_t* layouts = plan.words.data() + plan.layouts;
  for (const Variant::Allocation& allocation : variant.allocations) {
    const size_t rank = allocation.sizes.size();
    allocations.emplace_back(variant.device->allocate({layouts, rank}, {layouts + rank, rank}, allocation.dtype));
    layouts += 2 * rank;
  }

  const HostProgram::Frame frame{arguments, plan.host_values, per_call};
  const RandomState random = variant.random_draws == 0
                                 ? RandomState()
                                 : variant.device->drawRandomState(variant.random_draws * kOffsetPerDraw);
  Words words;
  words.resize_for_overwrite(variant.ticketsWord() + 1);
  uint64_t* word = words.data();
  for (const Variant::Input& input : variant.inputs) {
    *word++ = inputWord(input, variant.host, frame, random);
  }
  for (const Memory output : variant.outputs) {
    const auto memory = static_cast<size_t>(output.id);
    *word++ = toWord(memory < arguments.size() ? arguments[memory].toTensor().mutable_data_ptr()
                                               : allocations[memory - arguments.size()].const_data_ptr());
  }
  launchKernels(plan, words);

  for (const auto& [argument, count] : variant.version_bumps) {
    for (int k = 0; k < count; ++k) {
      arguments[argument].unsafeToTensorImpl()->bump_version();
    }
  }
  if (variant.observer) {
    variant.observer({arguments,
                      allocations,
                      {words.data(), variant.inputs.size()},
                      {plan.words.data() + plan.observed, variant.observed.size()}});
  }
  appendResults(plan, frame, layouts, allocations, results);
  if (variant.result_observer) {
    variant.result_observer(c10::ArrayRef<c10::IValue>(results).slice(results.size() - variant.results.size()));
  }
  return Outcome::Done;
}

}  // namespace tsfuser
