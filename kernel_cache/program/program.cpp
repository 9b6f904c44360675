#include "kernel_cache/program.h"

#include <c10/core/GradMode.h>

#include <algorithm>
#include <atomic>
#include <mutex>
#include <unordered_map>
#include <unordered_set>

#include "fuser/error.h"
#include "kernel_cache/arguments/modes.h"
#include "kernel_cache/arguments/size_policy.h"
#include "kernel_cache/options.h"
#include "kernel_cache/program/background.h"
#include "kernel_cache/program/call_copy.h"
#include "kernel_cache/program/plan_cache.h"
#include "kernel_cache/program/table_check.h"

namespace tsfuser {
namespace {

// The most variants for one signature. Only a program with a pinned value that keeps changing comes to so many.
constexpr size_t kMaxVariants = 64;

using Arguments = c10::ArrayRef<c10::IValue>;
using Variants = std::vector<std::shared_ptr<const Variant>>;

thread_local std::string last_refusal;
thread_local bool last_refusal_is_of_a_part = false;

std::string messageOf(const std::exception& error) {
  const auto* torch_error = dynamic_cast<const c10::Error*>(&error);
  return torch_error != nullptr ? torch_error->what_without_backtrace() : error.what();
}

// Whether a build threw because eager would, or because the compiler does not take the program.
bool isRefusal(const std::exception& error, bool is_built) {
  return dynamic_cast<const Unsupported*>(&error) != nullptr ||
         (!is_built &&
          (dynamic_cast<const UserError*>(&error) != nullptr || dynamic_cast<const c10::Error*>(&error) != nullptr));
}

// One cause, such as a missing compiler, fails every kernel. So messages with the same first line count as one.
void warnOnce(const std::string& message) {
  static std::mutex mutex;
  static auto* const seen = new std::unordered_set<std::string>;
  {
    const std::lock_guard<std::mutex> lock(mutex);
    if (!seen->insert(message.substr(0, message.find('\n'))).second) {
      return;
    }
  }
  TORCH_WARN("tsfuser runs a group unfused: ", message);
}

void checkArguments(Arguments arguments, const Program::Options& options) {
  // A caller that asks for `rethrow` has no unfused form. It is better served by ops that the mode does not see than by
  // an error.
  TSFUSER_SUPPORT(options.rethrow || !isDispatchIntercepted(), "a tracer, transform or dispatch mode is active");
  for (size_t k = 0; k < arguments.size(); ++k) {
    if (arguments[k].isTensor() && arguments[k].toTensor().defined()) {
      const at::Tensor& tensor = arguments[k].toTensor();
      TSFUSER_SUPPORT(isPlain(tensor), "input {} is not a plain dense tensor on a GPU or the CPU: it is a {}", k,
                      tensor.toString());
      TSFUSER_SUPPORT(options.takes_gradients || !tensor.requires_grad() || !c10::GradMode::is_enabled(),
                      "argument {} needs gradients", k);
    }
  }
}

void checkClusters(const Plan& plan) {
  for (size_t k = 0; k < plan.launches.size(); ++k) {
    if (const Plan::Launch& launch = plan.launches[k]; !launch.is_empty && launch.shape.clusterSize() > 1) {
      plan.variant->kernels[k].code->checkCluster(launch.shape);
    }
  }
}

std::vector<uint64_t> signatureOf(Arguments arguments) {
  Key key;
  addSignature(arguments, key);
  return key.words().vec();
}

// The oldest variant that fits is taken: it has the most constants, and the choice never changes.
std::shared_ptr<const Plan> planFrom(const Variants& variants, Arguments arguments, HostValues& per_call) {
  for (const std::shared_ptr<const Variant>& variant : variants) {
    if (auto plan = makePlan(variant, arguments, per_call)) {
      return plan;
    }
  }
  return nullptr;
}

// The device whose kernels would run, if the tensors tell it and all of them are plain.
Device* deviceOfPlainTensors(Arguments arguments) {
  Device* device = nullptr;
  for (const c10::IValue& argument : arguments) {
    if (!argument.isTensor() || !argument.toTensor().defined()) {
      continue;
    }
    const at::Tensor& tensor = argument.toTensor();
    if (!isPlain(tensor)) {
      return nullptr;
    }
    if (device == nullptr || (tensor.is_cuda() && device->torchDevice().is_cpu())) {
      device = deviceFor(tensor.device());
    }
  }
  return device;
}

struct WordsHash {
  size_t operator()(const std::vector<uint64_t>& words) const { return c10::get_hash(words); }
};

}  // namespace

struct Program::State {
  State(BuildFunction function, Options settings)
      : build(std::move(function)), options(settings), policy(settings.symbolic_sizes) {}

  Outcome run(Arguments arguments, c10::SmallVectorImpl<c10::IValue>& results, std::shared_ptr<const Plan>* used,
              bool may_build);
  // Does all that would make the first such call slow.
  void prepareFor(const CallCopy& call);
  // Null for a refusal that is not worth remembering.
  std::shared_ptr<const Plan> replan(Arguments arguments, HostValues& per_call);
  std::shared_ptr<const Variant> buildVariant(Arguments arguments);
  std::shared_ptr<const Variants> variantsOf(const std::vector<uint64_t>& signature);
  // No later build takes the arguments `changed` as tables.
  void forgetVariants(const std::vector<int>& changed = {});

  const BuildFunction build;
  const Options options;
  PlanCache plans;

  std::mutex variants_mutex;  // held only to swap or copy a pointer
  std::unordered_map<std::vector<uint64_t>, std::shared_ptr<const Variants>, WordsHash> variants;

  std::mutex build_mutex;  // blocks only the threads that need a new variant of this Program
  SizePolicy policy;
  std::set<int> changed_tables;
  // Once a build in the background has thrown, calls build for themselves, and so raise its error.
  std::atomic<bool> has_failed_in_background{false};
};

std::shared_ptr<const Variants> Program::State::variantsOf(const std::vector<uint64_t>& signature) {
  const std::lock_guard<std::mutex> lock(variants_mutex);
  std::shared_ptr<const Variants>& list = variants[signature];
  if (list == nullptr) {
    list = std::make_shared<Variants>();
  }
  return list;
}

void Program::State::forgetVariants(const std::vector<int>& changed) {
  const std::scoped_lock lock(build_mutex, variants_mutex);
  changed_tables.insert(changed.begin(), changed.end());
  variants.clear();
  plans.clear();
}

std::shared_ptr<const Variant> Program::State::buildVariant(Arguments arguments) {
  BuildRecord record;
  record.options = options;
  record.changed_tables = changed_tables;
  bool is_built = false;
  try {
    checkArguments(arguments, options);
    policy.observe(arguments);
    {
      Definition definition(arguments, policy, record);
      const FusionGuard scope(&record.fusion);
      build(definition);
    }
    is_built = true;
    return compileVariant(record, arguments.size());
  } catch (const c10::OutOfMemoryError&) {
    throw;
  } catch (const std::exception& error) {
    const bool is_failure = !record.host_call_threw && !isRefusal(error, is_built);
    if (options.rethrow || (is_failure && tsfuser::options().strict)) {
      throw;
    }
    last_refusal = messageOf(error);
    last_refusal_is_of_a_part = dynamic_cast<const Unsupported*>(&error) != nullptr;
    if (is_failure) {
      warnOnce(last_refusal);
    }
    // A refusal is remembered with its guards, but no guard describes the values for which a host function throws.
    return record.host_call_threw ? nullptr : refusingVariant(record, last_refusal, last_refusal_is_of_a_part);
  }
}

std::shared_ptr<const Plan> Program::State::replan(Arguments arguments, HostValues& per_call) {
  const std::vector<uint64_t> signature = signatureOf(arguments);
  const std::shared_ptr<const Variants> known = variantsOf(signature);
  if (auto plan = planFrom(*known, arguments, per_call)) {
    return plan;
  }

  std::unique_lock<std::mutex> building(build_mutex);
  const std::shared_ptr<const Variants> latest = variantsOf(signature);
  if (auto plan = latest == known ? nullptr : planFrom(*latest, arguments, per_call)) {
    return plan;
  }
  if (latest->size() == kMaxVariants && !options.rethrow) {
    last_refusal =
        fmt::format("it has {} variants already, so an axis, a dtype or a flag keeps changing", kMaxVariants);
    last_refusal_is_of_a_part = true;
    warnOnce(last_refusal);
    return nullptr;
  }
  std::shared_ptr<const Variant> variant = buildVariant(arguments);
  if (variant == nullptr) {
    return nullptr;
  }
  if (signatureOf(arguments) != signature) {  // another thread has changed a mode of the whole process
    building.unlock();
    return replan(arguments, per_call);
  }
  auto plan = makePlan(variant, arguments, per_call);
  TSFUSER_ASSERT(plan != nullptr, "the arguments that a variant was built for do not meet its guards");
  auto list = std::make_shared<Variants>(latest->begin() + (latest->size() == kMaxVariants ? 1 : 0), latest->end());
  list->push_back(std::move(variant));
  const std::lock_guard<std::mutex> lock(variants_mutex);
  variants[signature] = std::move(list);
  return plan;
}

void Program::State::prepareFor(const CallCopy& call) {
  try {
    call.lend([this](Arguments arguments) {
      HostValues per_call;
      const std::shared_ptr<const Plan> plan = replan(arguments, per_call);
      if (plan != nullptr && plan->variant->table_check != nullptr) {
        plan->variant->table_check->findChanged(arguments);  // it has a kernel of its own
      }
    });
  } catch (const c10::OutOfMemoryError&) {
    return;  // a later call asks again
  } catch (const std::exception&) {
    has_failed_in_background = true;
  }
}

Outcome Program::State::run(Arguments arguments, c10::SmallVectorImpl<c10::IValue>& results,
                            std::shared_ptr<const Plan>* used, bool may_build) {
  Key key;
  addPlanKey(arguments, key);
  HostValues per_call;
  std::shared_ptr<const Plan> plan = plans.find(key, arguments);
  const bool is_new = plan == nullptr || !plan->variant->host.evaluatePerCall(arguments, plan->host_values, per_call);
  if (is_new) {
    plan = may_build ? replan(arguments, per_call) : planFrom(*variantsOf(signatureOf(arguments)), arguments, per_call);
    if (plan == nullptr) {
      return may_build ? Outcome::Refused : Outcome::Unbuilt;
    }
    plans.insert(key, plan);
  }
  if (plan->variant->refusal) {
    last_refusal = *plan->variant->refusal;
    last_refusal_is_of_a_part = plan->variant->refuses_a_part;
    return Outcome::Refused;
  }
  if (TableCheck* check = plan->variant->table_check.get()) {
    if (const std::vector<int> changed = check->findChanged(arguments); !changed.empty()) {
      forgetVariants(changed);
      return run(arguments, results, used, may_build);  // this ends, since fewer tables are left each time
    }
  }
  // A call cannot start again once a kernel has written to an argument, so such a plan asks about clusters each time.
  const bool writes_midway = !plan->variant->written.empty() && plan->variant->steps.size() > 1;
  bool may_have_written = false;
  try {
    if (is_new || writes_midway) {
      checkClusters(*plan);
    }
    may_have_written = writes_midway;
    const Outcome outcome = runPlan(*plan, arguments, per_call, results);
    if (used != nullptr) {
      *used = std::move(plan);
    }
    return outcome;
  } catch (const ClusterRefused&) {
    forgetVariants();
    if (may_have_written) {
      throw;
    }
  }
  return run(arguments, results, used, may_build);  // this ends, since each refusal lowers the device's limit
}

Program::Program(BuildFunction build, Options options) : state_(std::make_shared<State>(std::move(build), options)) {}

Program::~Program() = default;

Outcome Program::run(Arguments arguments, c10::SmallVectorImpl<c10::IValue>& results,
                     std::shared_ptr<const Plan>* used) {
  return state_->run(arguments, results, used, /*may_build=*/true);
}

Outcome Program::runIfBuilt(Arguments arguments, c10::SmallVectorImpl<c10::IValue>& results) {
  return state_->run(arguments, results, nullptr, /*may_build=*/false);
}

bool Program::buildInBackground(Arguments arguments, const std::vector<int>& tables) {
  // A call that is sure to be refused needs no compiler.
  const Device* device = isDispatchIntercepted() ? nullptr : deviceOfPlainTensors(arguments);
  if (device == nullptr || device->isCapturing() || state_->has_failed_in_background ||
      state_->variantsOf(signatureOf(arguments))->size() == kMaxVariants) {
    return false;
  }
  Key key;
  addPlanKey(arguments, key);
  for (const c10::IValue& argument : arguments) {
    key.add(argument.isInt() ? argument.toInt() : argument.isBool() && argument.toBool() ? 1 : 0);
  }
  queueInBackground(state_.get(), key.hash(), [&] {
    return [program = std::weak_ptr(state_), call = CallCopy(arguments, tables, device->torchDevice())] {
      if (const std::shared_ptr<State> state = program.lock()) {
        state->prepareFor(call);
      }
    };
  });
  return true;
}

const std::string& lastRefusal() {
  return last_refusal;
}

bool lastRefusalIsOfAPart() {
  return last_refusal_is_of_a_part;
}

}  // namespace tsfuser
