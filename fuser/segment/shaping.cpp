#include "fuser/segment/shaping.h"

#include <algorithm>
#include <numeric>

#include "fuser/index/polynomial.h"

namespace tsfuser::segment {
namespace {

using Role = PieceAxis::Role;
using schedule::axisBit;

constexpr int64_t kShortAxis = 16;
constexpr int64_t kMostUnrolled = 64;
// The inner axis of a wide scatter stays spread over threads, or its atomics would not coalesce.
constexpr int64_t kMostUnrolledAtomics = 4;
constexpr int64_t kMostCatParts = 4;
constexpr size_t kMostRefinedAxes = 24;

// For each axis of the piece's graph, its place among the piece's axes.
std::vector<size_t> placesOfAxes(const Piece& piece) {
  std::vector<size_t> places;
  for (size_t k = 0; k < piece.axes.size(); ++k) {
    if (piece.axes[k].role != Role::Unrolled) {
      places.push_back(k);
    }
  }
  return places;
}

std::optional<size_t> placeOf(const Piece& piece, const Index& variable) {
  const std::vector<schedule::Axis>& axes = piece.graph->axes();
  const auto found =
      std::find_if(axes.begin(), axes.end(), [&](const auto& axis) { return axis.variable == variable; });
  return found == axes.end() ? std::nullopt : std::optional(placesOfAxes(piece)[found - axes.begin()]);
}

void splitAxis(Piece& piece, size_t place, const Index& outer, const Index& inner) {
  piece.graph->context().notePositive(outer);
  piece.graph->context().notePositive(inner);
  piece.axes[place].extent = inner;
  piece.axes.insert(piece.axes.begin() + static_cast<std::ptrdiff_t>(place), {outer, piece.axes[place].role});
}

bool isDivision(const Index& part) {
  return (isKind(part, IndexKind::Divide) || isKind(part, IndexKind::Remainder)) && !part.isHost() &&
         part.node()->operands[1].isHost() && part.node()->operands[1].lowest() > 0;
}

bool refineAt(Piece& piece, const Index& division) {
  const Index& divisor = division.node()->operands[1];
  for (const auto& [scale, monomial] : hostMultiples(division.node()->operands[0])) {
    const std::optional<size_t> place = placeOf(piece, monomial);
    if (!place || scale.lowest() < 1 || divisor % scale != 0) {
      continue;
    }
    const Index extent = piece.axes[*place].extent;
    const Index inner = divisor / scale;
    if (inner.lowest() > 1 && extent % inner == 0 && (extent / inner).lowest() > 1) {
      splitAxis(piece, *place, extent / inner, inner);
      return true;
    }
  }
  return false;
}

// Puts each reduced axis before the target's axis that follows it in the reduction's own order.
void addSummedAxes(Piece& piece, const Evaluator::Request& request) {
  const std::vector<size_t> places = placesOfAxes(piece);
  std::vector<Indices> before(piece.axes.size() + 1);
  size_t place = piece.axes.size();
  auto coordinate = request.coordinates.rbegin();
  for (auto axis = request.tensor->root().rbegin(); axis != request.tensor->root().rend(); ++axis) {
    if (!(*axis)->isReduction()) {
      const AxisSet axes = piece.graph->axesOf(*coordinate++);
      place = axes == 0 ? place : std::min(place, places[__builtin_ctzll(axes)]);
    } else if ((*axis)->size().highest() > 1) {
      piece.graph->context().notePositive((*axis)->size());
      before[place].insert(before[place].begin(), (*axis)->size());
    }
  }
  std::vector<PieceAxis> axes;
  for (size_t k = 0; k < before.size(); ++k) {
    for (const Index& size : before[k]) {
      axes.push_back({size, Role::Summed});
    }
    if (k < piece.axes.size()) {
      axes.push_back(piece.axes[k]);
    }
  }
  piece.axes = std::move(axes);
}

void giveRole(Piece& piece, AxisSet axes, Role role) {
  const std::vector<size_t> places = placesOfAxes(piece);
  for (size_t k = 0; k < places.size(); ++k) {
    piece.axes[places[k]].role = (axes & axisBit(k)) != 0 ? role : piece.axes[places[k]].role;
  }
}

// The places along each axis at which a condition changes.
std::map<size_t, Indices> findBorders(const Piece& piece, const schedule::Values& live) {
  std::map<size_t, Indices> borders;
  const auto visit = [&](const Index& part) {
    if (part.isHost() || (!isKind(part, IndexKind::IsNegative) && !isKind(part, IndexKind::IsZero))) {
      return;
    }
    for (const auto& [scale, monomial] : hostMultiples(part.node()->operands[0])) {
      const std::optional<size_t> place = placeOf(piece, monomial);
      const Index rest = part.node()->operands[0] - scale * monomial;
      if (place && rest.isHost() && (scale == 1 || scale == -1)) {
        Indices& known = borders[*place];
        const Index at = -rest * scale;
        const bool is_point = isKind(part, IndexKind::IsZero);
        for (const Index& border : is_point ? Indices{at, at + 1} : Indices{scale == 1 ? at : at + 1}) {
          if (std::count(known.begin(), known.end(), border) == 0) {
            known.push_back(border);
          }
        }
      }
    }
  };
  for (const Value* value : live) {
    if (value->kind == Value::Kind::Coordinate || value->kind == Value::Kind::Load) {
      forEachPart(value->kind == Value::Kind::Load ? value->guard : value->index, visit);
    }
  }
  return borders;
}

bool unrollAtBorders(Piece& piece, size_t place, const Indices& borders) {
  const Index extent = piece.axes[place].extent;
  const bool is_stack = extent.highest() <= std::max<int64_t>(kShortAxis, 4 * static_cast<int64_t>(borders.size()));
  const bool is_innermost = place + 1 == piece.axes.size();
  for (int64_t parts = 2; parts <= kMostCatParts && !(is_stack && is_innermost && mayUnroll(piece, extent)); ++parts) {
    const Index unit = extent / parts;
    const auto isAligned = [&](const Index& border) {
      return unit.hint() > 0 && border == unit * (border.hint() / unit.hint());
    };
    if (unit * parts == extent && unit.lowest() > 1 && std::all_of(borders.begin(), borders.end(), isAligned) &&
        mayUnroll(piece, parts)) {
      splitAxis(piece, place, parts, unit);
      piece.axes[place].role = Role::Unrolled;
      return true;
    }
  }
  if (!is_stack || !mayUnroll(piece, extent)) {
    return false;
  }
  piece.axes[place].role = Role::Unrolled;
  return true;
}

// A short axis that is rotated, as in a cross product, or along which a short reduction is used.
std::optional<size_t> findSharingAxis(const Piece& piece, const Evaluator& evaluator, const schedule::Values& live) {
  const KernelGraph& graph = *piece.graph;
  AxisSet sharing = 0;
  for (const Value* value : live) {
    forEachPart(value->kind == Value::Kind::Load ? value->index : 0, [&](const Index& part) {
      const AxisSet axes = isDivision(part) ? graph.axesOf(part) : 0;
      sharing |= __builtin_popcountll(axes) == 1 && graph.count(axes).highest() <= kMostCatParts ? axes : 0;
    });
  }
  const std::vector<size_t> places = placesOfAxes(piece);
  for (size_t k = places.size(); k-- > 0;) {
    const PieceAxis& axis = piece.axes[places[k]];
    const bool is_normalised =
        std::any_of(evaluator.unrolled().begin(), evaluator.unrolled().end(), [&](const Evaluator::Request& request) {
          return request.count == axis.extent && (graph.axesOf(request.coordinates) & axisBit(k)) == 0;
        });
    if (axis.role == Role::Kept && (is_normalised || (sharing & axisBit(k)) != 0) && mayUnroll(piece, axis.extent)) {
      return places[k];
    }
  }
  return std::nullopt;
}

}  // namespace

bool mayUnroll(const Piece& piece, const Index& extent) {
  const int64_t most = piece.isAtomic() || piece.reduces() ? kMostUnrolledAtomics : kMostUnrolled;
  return extent.isConstant() && extent.constant() <= most / product(piece.extents({Role::Unrolled})).constant();
}

bool refineAxes(Piece& piece, const Evaluator& evaluator) {
  Indices indices;
  for (const Evaluator::Request& request : evaluator.misfits()) {
    indices.insert(indices.end(), request.coordinates.begin(), request.coordinates.end());
  }
  for (const Value* value : piece.graph->live()) {
    indices.push_back(value->isAccess() ? value->index : 0);
  }
  bool is_refined = false;
  for (const Index& index : piece.axes.size() < kMostRefinedAxes ? indices : Indices{}) {
    forEachPart(index,
                [&](const Index& part) { is_refined = is_refined || (isDivision(part) && refineAt(piece, part)); });
  }
  return is_refined;
}

bool chooseRows(Piece& piece, const Evaluator& evaluator) {
  const KernelGraph& graph = *piece.graph;
  const Evaluator::Request* best = nullptr;
  std::pair<bool, int64_t> best_rank;
  for (const Evaluator::Request& request : evaluator.misfits()) {
    const AxisSet used = graph.axesOf(request.coordinates);
    const Index rest = graph.count(graph.all() & ~used);
    const bool is_normalisation = rest != 1 && holds(equal(rest, request.count));
    const bool is_rest_short = rest.isConstant() && rest.constant() <= (piece.isAtomic() ? 1 : kShortAxis);
    const std::pair rank(is_normalisation, request.count.hint());
    if (request.isWorthRows(graph.count(used)) && (is_normalisation || is_rest_short) &&
        (best == nullptr || rank > best_rank)) {
      best = &request;
      best_rank = rank;
    }
  }
  if (best == nullptr) {
    return false;
  }
  const AxisSet rest = graph.all() & ~graph.axesOf(best->coordinates);
  if (rest == 0) {
    addSummedAxes(piece, *best);
  } else {
    giveRole(piece, rest, best_rank.first ? Role::Row : Role::Unrolled);
  }
  return true;
}

bool unrollAxes(Piece& piece, const Evaluator& evaluator) {
  const schedule::Values live = piece.graph->live();
  const std::map<size_t, Indices> borders = findBorders(piece, live);
  for (auto axis = borders.rbegin(); axis != borders.rend(); ++axis) {
    if (piece.axes[axis->first].role == Role::Kept && unrollAtBorders(piece, axis->first, axis->second)) {
      return true;
    }
  }
  const std::optional<size_t> sharing = findSharingAxis(piece, evaluator, live);
  if (sharing) {
    piece.axes[*sharing].role = Role::Unrolled;
  }
  return sharing.has_value();
}

}  // namespace tsfuser::segment
