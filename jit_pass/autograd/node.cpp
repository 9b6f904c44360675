#include "jit_pass/autograd/node.h"

#include <torch/csrc/autograd/function.h>
#include <torch/csrc/autograd/saved_variable.h>

#include <algorithm>
#include <atomic>

#include "jit_pass/autograd/backward.h"
#include "jit_pass/autograd/batched_seeds.h"
#include "kernel_cache/arguments/signature.h"
#include "kernel_cache/definition/build_record.h"

namespace tsfuser {
namespace {

namespace autograd = torch::autograd;

std::atomic<bool (*)()> dismiss_recomputation_stop{nullptr};

bool isUnusual(const at::Tensor& seed) {
  return seed.defined() && !isPlain(seed);
}

// Gradients that other nodes give may be sparse, lazily negated or lazily zero.
void makePlain(autograd::variable_list& seeds) {
  for (at::Tensor& seed : seeds) {
    if (seed.defined() && seed.layout() != c10::kStrided) {
      seed = seed.to_dense();
    } else if (seed.defined() && (seed.is_neg() || seed._is_zerotensor())) {
      seed = seed.clone();
    }
  }
}

// A node may serve several branches. They are differentiated together where their seeds arrive together. A backward
// pass that comes for only some of them leaves the saved tensors of the others for a later one.
class FusedBackward final : public autograd::Node {
 public:
  FusedBackward(std::shared_ptr<Backward> backward, autograd::edge_list&& edges)
      : Node(std::move(edges)), backward_(std::move(backward)), unfinished_(backward_->wiring().branch_count, true) {}

  // All the call's outputs have their history already.
  void save(const Launched& call) {
    using Kind = Wiring::Saved::Kind;
    const Wiring& wiring = backward_->wiring();
    const c10::ArrayRef<int64_t> integers = call.integers.slice(wiring.first_integer, wiring.integer_count);
    integers_.assign(integers.begin(), integers.end());
    for (const int input : wiring.parameters) {
      integers_.push_back(static_cast<int64_t>(call.inputs[input]));
    }
    saved_.reserve(wiring.saved.size());
    for (const Wiring::Saved& saved : wiring.saved) {
      const at::Tensor& tensor =
          saved.kind == Kind::Argument ? call.arguments[saved.number].toTensor() : call.allocations[saved.number];
      if (saved.kind == Kind::Constant && tensor.requires_grad()) {
        saveTensor(tensor.detach(), /*is_output=*/false);  // or else two nodes could hold each other for ever
      } else {
        saveTensor(tensor, /*is_output=*/saved.kind == Kind::OwnOutput);
      }
    }
  }

  std::string name() const override { return "tsfuser::FusedBackward"; }

  void will_release_variables() override {
    if (backward_->wiring().branch_count > 1) {
      const std::lock_guard<std::mutex> lock(mutex_);
      is_releasing_ = true;
    }
  }

  // This follows a backward pass that does not retain the graph, and is also called when the node is deleted.
  void release_variables() override {
    const std::lock_guard<std::mutex> lock(mutex_);
    const bool spares_unfinished = std::exchange(is_releasing_, false);
    for (size_t k = 0; k < saved_.size(); ++k) {
      if (!spares_unfinished || !isReadBy(k, unfinished_)) {
        saved_[k].reset_data();
      }
    }
  }

 private:
  using Arguments = c10::SmallVector<c10::IValue, 32>;
  using BranchFlags = c10::SmallVector<bool, 8>;

  bool isReadBy(size_t saved, const BranchFlags& branches) const {
    const std::vector<int>& readers = backward_->wiring().saved[saved].branches;
    return std::any_of(readers.begin(), readers.end(), [&](int branch) { return branches[branch]; });
  }

  void saveTensor(const at::Tensor& tensor, bool is_output) {
    try {
      saved_.emplace_back(tensor, is_output);
    } catch (const std::exception&) {
      if (const auto dismiss = dismiss_recomputation_stop.load(); dismiss == nullptr || !dismiss()) {
        throw;
      }
      saved_.emplace_back();  // the checkpoint has the tensor, and drops this graph
    }
  }

  autograd::variable_list apply(autograd::variable_list&& seeds) override {
    const Wiring& wiring = backward_->wiring();
    BranchFlags running(wiring.branch_count, false);
    for (size_t k = 0; k < seeds.size(); ++k) {
      running[wiring.seeded[k].branch] |= seeds[k].defined();
    }
    // Saved tensors are unpacked once: checkpointing allows no more.
    Arguments saved(integers_.begin(), integers_.end());
    {
      const std::lock_guard<std::mutex> lock(mutex_);
      const auto self = getptr();
      for (size_t k = 0; k < saved_.size(); ++k) {
        saved.push_back(isReadBy(k, running) ? c10::IValue(saved_[k].unpack(self)) : c10::IValue());
      }
      for (size_t branch = 0; is_releasing_ && branch < running.size(); ++branch) {
        unfinished_[branch] &= !running[branch];
      }
    }
    return gradientsFor(std::move(seeds), saved);
  }

  // Appends to `arguments`, which hold what was saved.
  autograd::variable_list gradientsFor(autograd::variable_list seeds, Arguments& arguments) {
    if (std::any_of(seeds.begin(), seeds.end(), isUnusual)) {
      const auto for_member = [&](autograd::variable_list members) {
        Arguments copy = arguments;
        return gradientsFor(std::move(members), copy);
      };
      if (std::optional<autograd::variable_list> gradients = mapOverBatch(seeds, for_member)) {
        return *std::move(gradients);
      }
      makePlain(seeds);
    }
    for (at::Tensor& seed : seeds) {
      arguments.push_back(seed.defined() ? c10::IValue(std::move(seed)) : c10::IValue());
    }
    for (size_t k = 0; k < num_outputs(); ++k) {
      arguments.push_back(task_should_compute_output(k) ? c10::IValue(true) : c10::IValue());
    }
    return backward_->run(arguments);
  }

  std::shared_ptr<Backward> backward_;
  c10::SmallVector<int64_t, 8> integers_;
  c10::SmallVector<autograd::SavedVariable, 4> saved_;
  BranchFlags unfinished_;     // those that no backward pass has released yet
  bool is_releasing_ = false;  // whether the pass under way will release the branches that it runs
};

// Nodes are held by shared_ptr or by intrusive_ptr, depending on the release of PyTorch.
template <typename Pointer = decltype(autograd::Edge::function), typename Edges>
auto makeNode(const std::shared_ptr<Backward>& backward, Edges edges) {
  using Made = std::conditional_t<std::is_void_v<Pointer>, void, FusedBackward>;  // leaves the other branch unchecked
  if constexpr (std::is_same_v<Pointer, std::shared_ptr<autograd::Node>>) {
    // This deleter, found by its argument, frees a long chain of nodes without recursion.
    return std::shared_ptr<Made>(new Made(backward, std::move(edges)), [](auto* node) { deleteNode(node); });
  } else {
    return c10::make_intrusive<Made>(backward, std::move(edges));
  }
}

}  // namespace

void setRecomputationStopFilter(bool (*dismiss)()) {
  dismiss_recomputation_stop = dismiss;
}

void recordNodes(const std::vector<std::shared_ptr<Backward>>& backwards, const Launched& call) {
  c10::SmallVector<FusedBackward*, 4> nodes;  // their outputs own them
  for (const std::shared_ptr<Backward>& backward : backwards) {
    const Wiring& wiring = backward->wiring();
    autograd::edge_list edges;
    edges.reserve(wiring.edges.size());
    for (const int argument : wiring.edges) {
      edges.push_back(autograd::impl::gradient_edge(call.arguments[argument].toTensor()));
    }
    const auto node = makeNode(backward, std::move(edges));
    for (const Wiring::Seeded& seeded : wiring.seeded) {
      const at::Tensor& output = call.allocations[seeded.allocation];
      autograd::impl::set_gradient_edge(output, {node, node->add_input_metadata(output)});
    }
    nodes.push_back(node.get());
  }
  for (FusedBackward* node : nodes) {
    node->save(call);
  }
}

}  // namespace tsfuser
