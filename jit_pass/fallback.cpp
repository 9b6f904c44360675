#include "jit_pass/fallback.h"

#include <c10/util/CallOnce.h>
#include <c10/util/ScopeExit.h>
#include <torch/csrc/jit/ir/constants.h>
#include <torch/csrc/jit/runtime/graph_executor.h>
#include <torch/csrc/jit/runtime/interpreter.h>

#include <map>
#include <mutex>
#include <tuple>

#include "jit_pass/call_log.h"
#include "jit_pass/carve/carve.h"
#include "jit_pass/foreign_tensors.h"
#include "jit_pass/pass_log.h"
#include "jit_pass/script/graph_walk.h"
#include "jit_pass/script/group_node.h"
#include "kernel_cache/stats.h"

namespace tsfuser {
namespace {

namespace jit = torch::jit;

using Method = Fallback::Method;
// The smaller groups that needed fallbacks of their own during one run, by their texts.
using InnerSplits = std::unordered_map<std::string, std::shared_ptr<const Split>>;

constexpr const char* kFunctionName = "tsfuser_group";

thread_local bool is_in_executor = false;
thread_local InnerSplits* inner_splits = nullptr;

struct FallbackOrder {
  bool operator()(const Fallback& a, const Fallback& b) const {
    return std::tie(a.method, a.is_counted, a.left_out, a.foreign_arguments) <
           std::tie(b.method, b.is_counted, b.left_out, b.foreign_arguments);
  }
};

// Puts a copy of `body` in the place of a group node and of the nodes that unpack its lists of results.
void inlineGroup(jit::Node* group, jit::Graph& body) {
  const jit::WithInsertPoint before(group);
  const std::vector<jit::Value*> results = jit::insertGraph(*group->owningGraph(), body, group->inputs().slice(1));
  auto result = results.begin();
  for (const jit::Value* list : group->outputs()) {
    if (list->hasUses()) {
      jit::Node* unpack = list->uses().front().user;
      for (jit::Value* element : unpack->outputs()) {
        element->replaceAllUsesWith(*result++);
      }
      unpack->destroy();
    }
  }
  group->destroy();
}

}  // namespace

class Split {
 public:
  Split(const GroupProgram& program, const Fallback& fallback, const std::string& reason)
      : graph_(program.graph->copy()),
        in_executor_(fallback.method == Method::Executor),
        is_counted_(fallback.is_counted) {
    const std::vector<jit::Node*> nodes = allNodes(*graph_);
    is_carved_ = fallback.left_out.size() < nodes.size();
    PassLog log;
    if (is_carved_) {
      CarveOptions options;
      options.differentiable = program.differentiable;
      options.boundary = &program.lifetimes;
      options.left_out_reason = reason.c_str();
      options.separates = fallback.method == Method::Separate;
      for (const int position : fallback.left_out) {
        options.left_out.insert(nodes[position]);
      }
      carveGroups(graph_, options);
    } else {
      log.leaveOutAll(*graph_, "its group ran unfused: " + reason);
    }
    unfused_ = std::move(log.unfused);
  }

  // `outer`, with the graphs of `inner` in the places of their groups.
  Split(std::shared_ptr<const Split> outer, const InnerSplits& inner)
      : graph_(outer->graph_->copy()),
        unfused_(outer->unfused_),
        is_counted_(outer->is_counted_),
        replaced_(std::move(outer)) {
    std::vector<jit::Node*> groups = allNodes(*graph_);
    groups.erase(std::remove_if(groups.begin(), groups.end(), std::not_fn(isGroup)), groups.end());
    for (jit::Node* group : groups) {
      if (const auto found = inner.find(group->input(0)->node()->s(c10::attr::value)); found != inner.end()) {
        const Split& split = *found->second;
        inlineGroup(group, *split.graph_);
        unfused_.insert(unfused_.end(), split.unfused_.begin(), split.unfused_.end());
        is_counted_ = is_counted_ || split.is_counted_;
      }
    }
  }

  // Whether it tried to make smaller groups.
  bool isCarved() const { return is_carved_; }

  InnerSplits run(jit::Stack& stack) const {
    if (is_counted_) {
      counters().fallbacks.fetch_add(1, std::memory_order_relaxed);
    }
    if (CallLog* log = CallLog::current()) {
      log->addRefused(unfused_);
    }
    c10::call_once(compiled_, [this] {
      if (in_executor_) {
        executor_.emplace(graph_, kFunctionName);
      } else {
        code_.emplace(graph_, kFunctionName);
      }
    });
    InnerSplits inner;
    const auto restore = c10::make_scope_exit([splits = inner_splits, was_in_executor = is_in_executor] {
      inner_splits = splits;
      is_in_executor = was_in_executor;
    });
    inner_splits = is_carved_ ? &inner : nullptr;
    is_in_executor = is_in_executor || in_executor_;
    if (in_executor_) {
      executor_->run(stack);
    } else {
      jit::InterpreterState(*code_).run(stack);
    }
    return inner;
  }

 private:
  std::shared_ptr<jit::Graph> graph_;
  std::vector<UnfusedOp> unfused_;
  bool in_executor_ = false;
  bool is_counted_ = true;
  bool is_carved_ = true;
  // It keeps the smaller groups alive, with their plans, and this graph's group nodes find them by their texts.
  std::shared_ptr<const Split> replaced_;

  // Only the outermost of nested splits runs again, so each is compiled at its first run.
  mutable c10::once_flag compiled_;
  mutable std::optional<jit::Code> code_;
  mutable std::optional<jit::GraphExecutor> executor_;
};

struct Fallbacks::State {
  std::shared_ptr<const Split> find(const Fallback& fallback) {
    const std::lock_guard<std::mutex> lock(mutex);
    const auto found = splits.find(fallback);
    return found != splits.end() ? found->second : nullptr;
  }

  // Keeps `split` in the place of `old`, unless another thread was faster. Returns the one that is kept.
  std::shared_ptr<const Split> keep(const Fallback& fallback, const std::shared_ptr<const Split>& old,
                                    std::shared_ptr<const Split> split) {
    const std::lock_guard<std::mutex> lock(mutex);
    std::shared_ptr<const Split>& kept = splits[fallback];
    if (kept == old) {
      kept = std::move(split);
    }
    return kept;
  }

  GroupProgram program;
  std::mutex mutex;
  std::map<Fallback, std::shared_ptr<const Split>, FallbackOrder> splits;
};

Fallbacks::Fallbacks(GroupProgram program) : state_(std::make_unique<State>()) {
  state_->program = std::move(program);
}

Fallbacks::~Fallbacks() = default;

std::shared_ptr<const Split> Fallbacks::run(const Fallback& fallback, const std::string& reason, jit::Stack& stack) {
  const GroupProgram& program = state_->program;
  std::shared_ptr<const Split> split = state_->find(fallback);
  if (split == nullptr && fallback.method == Method::Observe) {
    counters().fallbacks.fetch_add(1, std::memory_order_relaxed);
    const Fallback observed{runAndFindForeignNodes(*program.graph, stack)};
    return state_->keep(fallback, nullptr, std::make_shared<Split>(program, observed, reason));
  }
  if (split == nullptr) {
    split = state_->keep(fallback, nullptr, std::make_shared<Split>(program, fallback, reason));
  }
  const InnerSplits inner = split->run(stack);
  return inner.empty() ? split : state_->keep(fallback, split, std::make_shared<Split>(split, inner));
}

void Fallbacks::report(const std::string& text, std::shared_ptr<const Split> split) {
  // What leaves a whole group unfused, such as a dispatch mode, may be gone at the next call.
  if (inner_splits != nullptr && split->isCarved()) {
    inner_splits->emplace(text, std::move(split));
  }
}

bool Fallbacks::isInExecutor() {
  return is_in_executor;
}

}  // namespace tsfuser
