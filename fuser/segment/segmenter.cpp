#include "fuser/segment/segmenter.h"

#include <algorithm>

#include "fuser/error.h"
#include "fuser/ops/primitives.h"
#include "fuser/segment/hazards.h"
#include "fuser/segment/shaping.h"

namespace tsfuser::segment {
namespace {

using Role = PieceAxis::Role;
using Pieces = std::vector<Piece*>;

// For each Write that cannot read its target as it writes it, a copy of its values that is stored first.
using Staged = std::unordered_map<const Expr*, const TensorView*>;

bool isAccumulate(const TensorView* tensor) {
  return tensor->definition() != nullptr && tensor->definition()->kind == ExprKind::Accumulate;
}

bool writesInput(const Piece& piece) {
  return piece.home.array->parameter.kind == Parameter::Kind::Input;
}

// Pieces that fix the most about a kernel come first.
void sortByDemand(Pieces& pieces) {
  const auto demand = [](const Piece* piece) {
    const KernelGraph& graph = *piece->graph;
    const bool sums_last_axis = !graph.axes().empty() && (graph.reduced() >> (graph.axes().size() - 1)) != 0;
    return std::tuple(piece->has(Role::Row), piece->reduces(), sums_last_axis, graph.count(graph.all()).hint());
  };
  std::stable_sort(pieces.begin(), pieces.end(), [&](const Piece* a, const Piece* b) { return demand(a) > demand(b); });
}

// Writes whose targets the fewest others read come first.
void sortByReaders(Pieces& writes) {
  std::unordered_map<const Array*, size_t> readers;
  for (const Piece* write : writes) {
    for (const Array* array : write->reads) {
      ++readers[array];
    }
  }
  const auto others = [&](const Piece* write) {
    return readers[write->home.array] - write->reads.count(write->home.array);
  };
  std::stable_sort(writes.begin(), writes.end(), [&](const Piece* a, const Piece* b) { return others(a) < others(b); });
}

class Segmenter {
 public:
  Segmenter(Fusion& fusion, const CompileOptions& options, const Staged& staged, int longest_shared)
      : options_(options), staged_(staged), homes_(std::make_unique<Homes>(fusion, options.contract, longest_shared)) {
    for (const auto& [write, copy] : staged) {
      homes_->cut(copy);
    }
    for (size_t k = 0; k < fusion.outputs().size(); ++k) {
      addOutput(fusion.outputs()[k], homes_->ofOutput(k));
    }
    planAll();
    unrollToMatch();
    placeAll();
  }

  // The writes that a load of their target might come after.
  std::vector<const Expr*> unsafeWrites() const {
    std::vector<const Expr*> unsafe;
    std::map<std::pair<int, const Array*>, bool> is_safe;  // for a kernel to write an array
    for (const Piece& piece : pieces_) {
      if (!writesInput(piece)) {
        continue;
      }
      const Array* array = piece.home.array;
      const auto [answer, is_new] = is_safe.try_emplace({piece.kernel, array});
      if (is_new) {
        answer->second = lastReader(array) <= piece.kernel && loadsComeFirst(*segments_[piece.kernel].graph, array);
      }
      if (!answer->second) {
        unsafe.push_back(piece.mapped);
      }
    }
    return unsafe;
  }

  Segmentation take() {
    Segmentation result{std::move(homes_), {}};
    for (Segment& segment : segments_) {
      result.kernels.push_back(std::move(segment.graph));
    }
    return result;
  }

 private:
  // Null if there is nothing to store.
  Piece* addPiece(const TensorView* values, const Indices& sizes, const Home& home, const Expr* mapped = nullptr) {
    if (isEmpty(sizes)) {
      return nullptr;
    }
    Piece& piece = pieces_.emplace_back();
    piece.values = values;
    piece.sizes = sizes;
    piece.home = home;
    piece.mapped = mapped;
    return &piece;
  }

  void addOutput(const TensorView* output, const Home& home) {
    const Expr* expr = output->definition();
    if (expr != nullptr && expr->kind == ExprKind::Write) {
      const auto copy = staged_.find(expr);
      addPiece(copy == staged_.end() ? expr->operands[1] : copy->second, output->sizes(), homes_->of(expr->operands[0]),
               expr);
      return;
    }
    const TensorView* source = homes_->resolve(withoutCopies(output));
    if (homes_->of(source).array == home.array) {
      producersOf(source);
    } else {
      addPiece(source, output->sizes(), home);
    }
  }

  // A sum of scatters shares one buffer: a base is stored, and then each adds to it.
  Pieces addScatters(const TensorView* tensor) {
    const Home home = homes_->of(tensor);
    std::vector<const Expr*> scatters;
    const TensorView* base = tensor;
    do {
      scatters.push_back(base->definition());
      base = homes_->resolve(base->definition()->operands[0]);
    } while (isAccumulate(base) && base->uses().size() == 1 && !homes_->fusion().isOutput(base));
    TSFUSER_SUPPORT(!options_.deterministic || !isFloating(tensor->dtype()),
                    "a scatter of floats is not deterministic, and deterministic algorithms were asked for");
    Piece* first = addPiece(base, tensor->sizes(), home);
    if (first == nullptr) {
      return {};
    }
    Pieces all{first};
    for (const Expr* scatter : scatters) {
      if (Piece* piece = addPiece(scatter->operands[1], scatter->operands[1]->sizes(), home, scatter)) {
        piece->after = {first};
        first->is_needed = true;
        all.push_back(piece);
      }
    }
    return all;
  }

  // The pieces after which `tensor` is in its home.
  const Pieces& producersOf(const TensorView* tensor) {
    if (producers_.count(tensor) == 0) {
      const Home& home = homes_->of(tensor);
      const bool is_output = home.array->parameter.kind == Parameter::Kind::Output;
      if (isAccumulate(tensor)) {
        producers_[tensor] = addScatters(tensor);
      } else if (Piece* piece = addPiece(tensor, is_output ? tensor->sizes() : extentsOf(*tensor), home)) {
        piece->is_home = true;
        producers_[tensor] = {piece};
      }
    }
    return producers_[tensor];
  }

  void addNeeds(Piece& piece) {
    for (const TensorView* tensor : piece.needs) {
      for (Piece* producer : producersOf(tensor)) {
        producer->is_needed = true;
        piece.after.push_back(producer);
      }
    }
  }

  void planAll() {
    for (; planned_ < pieces_.size(); ++planned_) {
      planPiece(pieces_[planned_], *homes_, options_.device);
      addNeeds(pieces_[planned_]);
    }
  }

  // A result of shape [n, 3] beside one of shape [n] is computed by n threads.
  void unrollToMatch() {
    for (Piece& piece : pieces_) {
      const Index count = product(piece.extents({Role::Kept}));
      const auto matches = [&](const PieceAxis& axis) {
        constexpr int64_t kShort = 4;
        return axis.role == Role::Kept && axis.extent.highest() <= kShort && mayUnroll(piece, axis.extent) &&
               std::any_of(pieces_.begin(), pieces_.end(), [&](const Piece& other) {
                 return !other.reduces() && product(other.extents({Role::Kept})) * axis.extent == count &&
                        std::any_of(other.reads.begin(), other.reads.end(),
                                    [&](const Array* array) { return piece.reads.count(array) != 0; });
               });
      };
      const auto axis =
          piece.reduces() ? piece.axes.rend() : std::find_if(piece.axes.rbegin(), piece.axes.rend(), matches);
      if (axis != piece.axes.rend()) {
        axis->role = Role::Unrolled;
        replanPiece(piece, *homes_, options_.device);
        addNeeds(piece);
      }
      if (planned_ < pieces_.size()) {
        break;
      }
    }
    planAll();
  }

  int lastReader(const Array* array) const {
    const auto last = std::find_if(segments_.rbegin(), segments_.rend(),
                                   [&](const Segment& segment) { return segment.reads.count(array) != 0; });
    return static_cast<int>(segments_.rend() - last) - 1;
  }

  int firstKernelFor(const Piece& piece) const {
    int first = 0;
    for (const Piece* earlier : piece.after) {
      first = std::max(first, earlier->kernel + 1);
    }
    for (const TensorView* need : piece.needs) {
      const auto partials = partials_.find(need);
      first = std::max(first, partials == partials_.end() ? 0 : partials->second + 1);
    }
    if (writesInput(piece)) {
      first = std::max(first, lastReader(piece.home.array) + (staged_.count(piece.mapped) != 0 ? 1 : 0));
    }
    return first;
  }

  bool readsReplaced(const Piece& piece) const {
    return std::any_of(piece.reductions.begin(), piece.reductions.end(),
                       [&](const TensorView* reduction) { return homes_->resolve(reduction) != reduction; });
  }

  void place(Piece& piece) {
    if (piece.kernel >= 0) {
      return;
    }
    if (readsReplaced(piece)) {
      planPiece(piece, *homes_, options_.device);
      addNeeds(piece);
      planAll();
    }
    for (Piece* earlier : piece.after) {
      place(*earlier);
    }
    // Kernels that read the same arrays are asked first.
    std::vector<int> candidates;
    for (int k = firstKernelFor(piece); k < static_cast<int>(segments_.size()); ++k) {
      candidates.push_back(k);
    }
    std::stable_partition(candidates.begin(), candidates.end(), [&](int k) {
      return std::any_of(piece.reads.begin(), piece.reads.end(),
                         [&](const Array* x) { return segments_[k].reads.count(x) != 0; });
    });
    for (const int k : candidates) {
      if (const auto partials = joinColumns(segments_[k], piece, *homes_, options_.device); !partials.empty()) {
        for (const TensorView* tensor : partials) {
          partials_[tensor] = k;
          producers_[tensor] = {};
        }
        return place(piece);
      }
      if (join(segments_[k], piece, *homes_, options_.device)) {
        piece.kernel = k;
        segments_[k].pieces.push_back(&piece);
        return;
      }
    }
    piece.kernel = static_cast<int>(segments_.size());
    segments_.push_back({std::move(piece.graph), piece.reads, {&piece}});
  }

  // Pieces that others need go first, as early as they can. Writes to inputs go last, after the reads of them.
  void placeAll() {
    Pieces waiting;
    Pieces results;
    Pieces writes;
    Pieces staged_writes;
    for (Piece& piece : pieces_) {
      const bool is_staged = staged_.count(piece.mapped) != 0;
      (piece.is_needed       ? waiting
       : !writesInput(piece) ? results
       : is_staged           ? staged_writes
                             : writes)
          .push_back(&piece);
    }
    for (Pieces* pieces : {&waiting, &results, &writes, &staged_writes}) {
      sortByDemand(*pieces);
    }
    while (!waiting.empty()) {
      const auto later = std::stable_partition(waiting.begin(), waiting.end(), [](const Piece* piece) {
        return std::all_of(piece->after.begin(), piece->after.end(), [](const Piece* x) { return x->kernel >= 0; });
      });
      const auto end = std::max(later, waiting.begin() + 1);
      std::for_each(waiting.begin(), end, [&](Piece* piece) { place(*piece); });
      waiting.erase(waiting.begin(), end);
    }
    sortByReaders(writes);
    for (const Pieces* pieces : {&results, &writes, &staged_writes}) {
      std::for_each(pieces->begin(), pieces->end(), [&](Piece* piece) { place(*piece); });
    }
  }

  const CompileOptions& options_;
  const Staged& staged_;
  std::unique_ptr<Homes> homes_;
  std::deque<Piece> pieces_;
  size_t planned_ = 0;
  std::unordered_map<const TensorView*, Pieces> producers_;
  std::unordered_map<const TensorView*, int> partials_;  // and the kernel that stores each
  std::vector<Segment> segments_;
};

// Plans and places the pieces, with ever shorter chains until that stays within its budget.
std::unique_ptr<Segmenter> segmentWithinBudget(Fusion& fusion, const CompileOptions& options, const Staged& staged,
                                               int& longest_shared) {
  while (true) {
    try {
      return std::make_unique<Segmenter>(fusion, options, staged, longest_shared);
    } catch (const Homes::OverBudget& over) {
      longest_shared = over.longest_shared;
    }
  }
}

}  // namespace

Segmentation segmentFusion(Fusion& fusion, const CompileOptions& options) {
  Staged staged;
  int longest_shared = kLongestChain;
  while (true) {
    const std::unique_ptr<Segmenter> segmenter = segmentWithinBudget(fusion, options, staged, longest_shared);
    const std::vector<const Expr*> unsafe = segmenter->unsafeWrites();
    if (unsafe.empty()) {
      return segmenter->take();
    }
    const size_t before = staged.size();
    for (const Expr* write : unsafe) {
      TensorView* values = write->operands[1];
      staged.try_emplace(write, elementwise(Op::Copy, {values}, values->dtype()));
    }
    TSFUSER_ASSERT(staged.size() > before, "a write that is stored first still meets a load");
  }
}

}  // namespace tsfuser::segment
