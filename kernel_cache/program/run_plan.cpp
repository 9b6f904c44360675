// The path of every call. It allocates nothing but outputs and scratch, up to the sizes of its small vectors.

#include "kernel_cache/program/plan.h"
#include "kernel_cache/program/plan_log.h"
#include "kernel_cache/program/replay/replayer.h"
#include "kernel_cache/program/result_view.h"
#include "kernel_cache/program/run_steps.h"

namespace tsfuser {
namespace {

bool argumentsOverlap(const Plan& plan, c10::ArrayRef<c10::IValue> arguments) {
  const Variant& variant = *plan.variant;
  c10::SmallVector<std::pair<uint64_t, uint64_t>, 16> ranges;
  for (const int argument : variant.tensor_arguments) {
    const uint64_t begin = toWord(arguments[argument].toTensor().const_data_ptr());
    ranges.emplace_back(begin, begin + plan.words[plan.spans + argument]);
  }
  // The written arguments come first. Once they are sorted and known to be apart, a search finds the only one that
  // another argument could overlap.
  auto* const others = ranges.begin() + variant.written.size();
  auto* const written_end = std::remove_if(ranges.begin(), others, [](const auto& r) { return r.first == r.second; });
  std::sort(ranges.begin(), written_end);
  const auto meets_written = [&](const auto& range) {
    const auto* const next =
        std::partition_point(ranges.begin(), written_end, [&](const auto& r) { return r.second <= range.first; });
    return range.first != range.second && next != written_end && next->first < range.second;
  };
  const auto reaches = [](const auto& a, const auto& b) { return a.second > b.first; };
  if (std::adjacent_find(ranges.begin(), written_end, reaches) != written_end ||
      std::any_of(others, ranges.end(), meets_written)) {
    return true;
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

  CallMemory call;
  call.arguments = arguments;
  Allocations& allocations = call.allocations;
  const int64_t* layouts = plan.words.data() + plan.layouts;
  for (const Variant::Allocation& allocation : variant.allocations) {
    const size_t rank = allocation.sizes.size();
    allocations.emplace_back(allocation.is_library_result
                                 ? at::TensorBase()
                                 : variant.device->allocate({layouts, rank}, {layouts + rank, rank}, allocation.dtype));
    layouts += 2 * rank;
  }

  const HostProgram::Frame frame{arguments, plan.host_values, per_call};
  const RandomState random = variant.random_draws == 0
                                 ? RandomState()
                                 : variant.device->drawRandomState(variant.random_draws * kOffsetPerDraw);
  Words& words = call.words;
  words.resize_for_overwrite(variant.ticketsWord() + 1);
  uint64_t* word = words.data();
  for (const Variant::Input& input : variant.inputs) {
    *word++ = inputWord(input, variant.host, frame, random);
  }
  for (const Memory output : variant.outputs) {
    const auto memory = static_cast<size_t>(output.id);
    if (memory < arguments.size()) {
      *word++ = toWord(arguments[memory].toTensor().mutable_data_ptr());
    } else {
      const at::Tensor& allocation = allocations[memory - arguments.size()];
      *word++ = allocation.defined() ? toWord(allocation.const_data_ptr()) : 0;
    }
  }
  if (PlanLog* log = PlanLog::current(); C10_UNLIKELY(log != nullptr)) {
    runSteps(plan, call);
    log->record(plan, call);
  } else if (variant.steps.size() < kLeastStepsToReplay) {
    runSteps(plan, call);
  } else {
    runOrReplaySteps(plan, call);
  }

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
