#include "fuser/einsum/table.h"

#include <algorithm>
#include <cmath>
#include <set>

#include "fuser/error.h"
#include "fuser/ir/sparse_matrix.h"
#include "fuser/ir/view_origin.h"
#include "fuser/ops/primitives.h"
#include "fuser/ops/views.h"

namespace tsfuser {
namespace {

ViewOrigin originOf(const TensorView& tensor) {
  return traceViews(tensor, [](const TensorView*) { return false; });
}

// The value of every element of `tensor`, if that is a literal.
std::optional<double> literalOf(const TensorView& tensor) {
  const Expr* expr = originOf(tensor).source->definition();
  if (expr == nullptr || expr->kind != ExprKind::Constant) {
    return std::nullopt;
  }
  return std::get<double>(convertNumber(expr->number, DataType::Double));
}

// Follows views, and products with literals, which go into `scale`.
ViewOrigin traceScaledViews(const TensorView& tensor, double& scale) {
  ViewOrigin origin = originOf(tensor);
  for (const Expr* expr = origin.source->definition();
       expr != nullptr && expr->kind == ExprKind::Elementwise && (expr->op == Op::Mul || expr->op == Op::Div);
       expr = origin.source->definition()) {
    const size_t k = expr->op == Op::Mul && literalOf(*expr->operands[0]) ? 0 : 1;
    const std::optional<double> literal = literalOf(*expr->operands[k]);
    const TensorView& other = *expr->operands[1 - k];
    if (!literal || other.rank() != origin.source->rank()) {
      break;
    }
    scale = expr->op == Op::Mul ? scale * *literal : scale / *literal;
    const ViewOrigin inner = originOf(other);
    origin.coordinates = IndexMap(inner.variables, {inner.coordinates})(origin.coordinates).coordinates;
    origin.source = inner.source;
  }
  return origin;
}

}  // namespace

std::optional<Table> Table::find(const NamedAxes& factor, TableSource& source) {
  double scale = 1;
  const ViewOrigin origin = traceScaledViews(*factor.tensor, scale);
  const TensorView& input = *origin.source;
  // A zero times an infinity is no zero.
  if (factor.names.empty() || input.definition() != nullptr || input.rank() == 0 || !std::isfinite(scale)) {
    return std::nullopt;
  }
  const std::optional<StridedAddress> address = stridedAddress(origin, input.layout().strides);
  const Indices sizes = factor.tensor->sizes();
  auto entries =
      address ? source.read(input, hintsOf(sizes), hintsOf(address->strides), address->offset.hint()) : std::nullopt;
  if (!address || !entries) {
    return std::nullopt;
  }
  for (const Indices& indices : {sizes, address->strides, Indices{address->offset}}) {
    std::for_each(indices.begin(), indices.end(), specialize);
  }
  for (TableEntry& entry : *entries) {
    entry.value *= scale;
  }
  return Table(factor, input, source, *std::move(entries));
}

Table Table::renamed(AxisNames names) const {
  return {{factor_.tensor, std::move(names)}, *input_, *source_, entries_};
}

int64_t Table::count(const AxisNames& names) const {
  return product(sizesOf(factor_, names)).hint();
}

int64_t Table::positionAlong(const AxisNames& names, const TableEntry& entry) const {
  const std::vector<int64_t> sizes = hintsOf(factor_.tensor->sizes());
  int64_t position = 0;
  for (const int name : names) {
    const size_t axis = positionOfName(factor_.names, name);
    int64_t digits = entry.position;
    for (size_t inner = axis + 1; inner < sizes.size(); ++inner) {
      digits /= sizes[inner];
    }
    position = position * sizes[axis] + digits % sizes[axis];
  }
  return position;
}

bool Table::leavesMostlyZeros(const AxisNames& kept) const {
  const AxisNames names = namesIn(factor_.names, kept);
  std::set<int64_t> nonzero;
  for (const TableEntry& entry : entries_) {
    nonzero.insert(positionAlong(names, entry));
  }
  return 2 * static_cast<int64_t>(nonzero.size()) <= count(names);
}

bool Table::fits(const AxisNames& shared, const AxisNames& kept) const {
  return std::max(count(namesIn(factor_.names, shared)), count(namesIn(factor_.names, kept))) <= kLongestSparseSide;
}

NamedAxes Table::times(NamedAxes other, const AxisNames& needed) const {
  const AxisNames rows = namesIn(factor_.names, needed);
  const AxisNames columns = namesIn(other.names, factor_.names);
  if (!fits(columns, rows)) {
    return multiply(other, factor_, needed, other.tensor->dtype());
  }
  for (const int name : columns) {
    TSFUSER_CHECK(holds(equal(sizesOf(other, {name})[0], sizesOf(factor_, {name})[0])),
                  "two axes with one name differ in size");
  }
  SparseMatrix matrix{std::vector<std::vector<SparseMatrix::Entry>>(count(rows)), count(columns)};
  for (const TableEntry& entry : entries_) {
    matrix.rows[positionAlong(rows, entry)].push_back({positionAlong(columns, entry), entry.value});
  }
  source_->dependOn(*input_);

  other = summed(other, joinNames({needed, columns}));
  const AxisNames batch = namesOutside(other.names, columns);
  Indices sizes = sizesOf(other, batch);
  sizes.push_back(product(sizesOf(other, columns)));
  TensorView* vectors = reshape(arranged(other, joinNames({batch, columns})), sizes);
  sizes.pop_back();
  for (const int name : rows) {
    sizes.emplace_back(count({name}));
  }
  return {reshape(sparseProduct(std::make_shared<SparseMatrix>(std::move(matrix)), vectors), sizes),
          joinNames({batch, rows})};
}

}  // namespace tsfuser
