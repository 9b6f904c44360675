#include "jit_pass/autograd/aten_evaluator.h"

#include <ATen/ATen.h>

#include <algorithm>
#include <numeric>

#include "fuser/autodiff/rebuilder.h"
#include "fuser/error.h"
#include "fuser/ir/sparse_matrix.h"
#include "fuser/ops/primitives.h"
#include "jit_pass/autograd/aten_primitives.h"
#include "kernel_cache/definition.h"
#include "kernel_cache/library_function.h"

namespace tsfuser {
namespace {

using at::Tensor;

at::DimVector shapeOf(const TensorView& tensor) {
  at::DimVector shape;
  for (const Index& size : tensor.sizes()) {
    shape.push_back(size.hint());
  }
  return shape;
}

c10::Scalar toScalar(const Number& number) {
  return std::visit([](auto value) { return c10::Scalar(value); }, number);
}

// An IndexMap, applied to every point of a shape at once. Each answer is an Int64 tensor that broadcasts to that shape.
class MappedPoints {
 public:
  MappedPoints(const IndexMap& map, c10::IntArrayRef shape, c10::ArrayRef<Tensor> lookups, c10::Device device)
      : map_(map), options_(at::TensorOptions(c10::kLong).device(device)) {
    for (size_t k = 0; k < map.parameters().size(); ++k) {
      if (map.parameters()[k].isConstant()) {
        continue;
      }
      if (k < shape.size()) {
        at::DimVector along_axis(shape.size(), 1);
        along_axis[k] = shape[k];
        values_[map.parameters()[k]] = at::arange(shape[k], options_).view(along_axis);
      } else {
        values_[map.parameters()[k]] = lookups[k - shape.size()].to(c10::kLong);
      }
    }
  }

  Tensor coordinate(size_t axis) { return valueOf(map_.result().coordinates[axis]); }
  // The same, but inside an axis of `size` also for the points that the map sends nowhere.
  Tensor coordinateWithin(size_t axis, int64_t size) { return coordinate(axis).clamp(0, size - 1); }

  // `values`, with zeros at the points that the map sends nowhere.
  Tensor masked(const Tensor& values) {
    return map_.result().predicate == 1 ? values : values.masked_fill(valueOf(map_.result().predicate).eq(0), 0);
  }

 private:
  Tensor valueOf(const Index& index) {
    Tensor& value = values_[index];
    if (!value.defined()) {
      value = index.isHost() ? at::scalar_tensor(index.hint(), options_) : compute(*index.node()).to(c10::kLong);
    }
    return value;
  }

  Tensor compute(const IndexNode& node) {
    std::vector<Tensor> operands;
    for (const Index& operand : node.operands) {
      operands.push_back(valueOf(operand));
    }
    const auto fold = [&](Op op) {
      return std::accumulate(operands.begin() + 1, operands.end(), operands[0], [&](const Tensor& a, const Tensor& b) {
        return applyWithAten(op, {a, b});
      });
    };
    switch (node.kind) {
      case IndexKind::Sum:
        for (size_t k = 0; k < operands.size(); ++k) {
          operands[k] = operands[k] * node.coefficients[k];
        }
        return fold(Op::Add) + node.constant;
      case IndexKind::Product:
        return fold(Op::Mul);
      case IndexKind::All:
        return fold(Op::And);
      case IndexKind::Divide:
        return fold(Op::FloorDiv);
      case IndexKind::Remainder:
        return fold(Op::Remainder);
      case IndexKind::Min:
        return fold(Op::Min);
      case IndexKind::Max:
        return fold(Op::Max);
      case IndexKind::IsNegative:
        return operands[0].lt(0);
      case IndexKind::IsZero:
        return operands[0].eq(0);
      case IndexKind::Symbol:
      case IndexKind::Variable:
        break;
    }
    throw InternalError("tsfuser internal error: a map uses a variable that is none of its parameters");
  }

  const IndexMap& map_;
  at::TensorOptions options_;
  std::unordered_map<Index, Tensor> values_;
};

Tensor reduceAxes(Op op, Tensor values, const std::vector<int>& axes) {
  for (auto axis = axes.rbegin(); axis != axes.rend(); ++axis) {
    switch (op) {
      case Op::Add:
        values = values.sum(*axis, /*keepdim=*/false, values.scalar_type());
        break;
      case Op::Mul:
        values = values.prod(*axis, /*keepdim=*/false, values.scalar_type());
        break;
      default:
        TSFUSER_SUPPORT(op == Op::Max || op == Op::Min || values.scalar_type() == c10::kBool,
                        "ATen has no bitwise reduction of integers");
        // All axes at once, so that ties share a gradient evenly.
        const at::DimVector all(axes.begin(), axes.end());
        return op == Op::Max || op == Op::Or ? values.amax(all) : values.amin(all);
    }
  }
  return values;
}

// Each value has its tensor's rank, or rank 0, and may have size 1 along axes where it does not vary.
class Evaluator {
 public:
  Evaluator(TensorValues inputs, c10::Device device) : values_(std::move(inputs)), device_(device) {}

  std::vector<Tensor> run(const Tensors& outputs) {
    const Tensors order = dependencyOrder(outputs);
    // A value is dropped after its last use, so that memory holds no more than it must.
    std::unordered_map<const TensorView*, int> uses_left;
    const auto count_uses = [&](const Tensors& used) {
      std::for_each(used.begin(), used.end(), [&](const TensorView* tensor) { ++uses_left[tensor]; });
    };
    count_uses(outputs);
    for (const TensorView* tensor : order) {
      count_uses(tensor->definition() != nullptr ? tensor->definition()->operands : Tensors());
    }
    for (const TensorView* tensor : order) {
      if (const Expr* expr = tensor->definition()) {
        values_[tensor] = compute(*expr).to(toScalarType(tensor->dtype()));
        for (const TensorView* operand : expr->operands) {
          if (--uses_left[operand] == 0) {
            values_.erase(operand);
          }
        }
      }
    }
    std::vector<Tensor> results;
    for (const TensorView* output : outputs) {
      results.push_back(whole(*output));
    }
    return results;
  }

 private:
  at::TensorOptions optionsFor(const TensorView& tensor) const {
    return at::TensorOptions(toScalarType(tensor.dtype())).device(device_);
  }

  Tensor whole(const TensorView& tensor) const { return values_.at(&tensor).expand(shapeOf(tensor)); }

  std::vector<Tensor> operandsFrom(const Expr& expr, size_t first) const {
    std::vector<Tensor> operands;
    for (size_t k = first; k < expr.operands.size(); ++k) {
      operands.push_back(values_.at(expr.operands[k]));
    }
    return operands;
  }

  Tensor compute(const Expr& expr) const {
    switch (expr.kind) {
      case ExprKind::Constant:
        return constantOf(expr);
      case ExprKind::Iota:
        return MappedPoints(expr.map, shapeOf(*expr.output), {}, device_).coordinate(0);
      case ExprKind::Elementwise:
        return expr.op == Op::Resolve ? resolve(expr) : applyWithAten(expr.op, operandsFrom(expr, 0));
      case ExprKind::Broadcast:
        return broadcast(expr);
      case ExprKind::Reduce:
        return reduce(expr);
      case ExprKind::Read:
        return read(expr);
      case ExprKind::Accumulate:
        return accumulate(expr);
      case ExprKind::Library:
        return callLibrary(expr);
      case ExprKind::SparseProduct:
        return sparseProduct(expr);
      case ExprKind::CheckIndex:
        return checkIndex(expr);
      case ExprKind::Write:
        break;
    }
    throw InternalError("tsfuser internal error: a Write has no value to compute");
  }

  // A Float that is too large for 16 bits becomes an infinity in a cast, but raises in a factory.
  Tensor constantOf(const Expr& expr) const {
    const DataType dtype = computeType(expr.output->dtype());
    return at::scalar_tensor(toScalar(expr.number), optionsFor(*expr.output).dtype(toScalarType(dtype)));
  }

  Tensor callLibrary(const Expr& expr) const {
    std::vector<Tensor> operands;
    operands.reserve(expr.operands.size());
    for (const TensorView* operand : expr.operands) {
      operands.push_back(whole(*operand));
    }
    return runLibraryFunction(*expr.call->function, operands).at(expr.result);
  }

  Tensor sparseProduct(const Expr& expr) const {
    const SparseMatrix& matrix = *expr.matrix;
    const Tensor dense = at::zeros({static_cast<int64_t>(matrix.rows.size()), matrix.columns}, c10::kDouble);
    auto* const elements = dense.mutable_data_ptr<double>();
    for (size_t row = 0; row < matrix.rows.size(); ++row) {
      for (const auto& [column, value] : matrix.rows[row]) {
        elements[row * matrix.columns + column] += value;
      }
    }
    return at::linear(whole(*expr.operands[0]), dense.to(optionsFor(*expr.output)));
  }

  Tensor resolve(const Expr& expr) const {
    const Tensor& value = values_.at(expr.operands[0]);
    const Expr* constant = expr.operands[1]->definition();
    TSFUSER_SUPPORT(constant != nullptr && constant->kind == ExprKind::Constant, "an address must be a constant");
    auto* const address = reinterpret_cast<void*>(std::get<int64_t>(constant->number));
    return address == nullptr ? value : value + at::from_blob(address, {}, optionsFor(*expr.output));
  }

  Tensor broadcast(const Expr& expr) const {
    Tensor value = values_.at(expr.operands[0]);
    if (value.dim() == 0) {
      return value;
    }
    for (size_t axis = 0; axis < expr.new_axes.size(); ++axis) {
      value = expr.new_axes[axis] ? value.unsqueeze(static_cast<int64_t>(axis)) : value;
    }
    return value;
  }

  Tensor reduce(const Expr& expr) const {
    const Tensor operand = whole(*expr.operands[0]);
    if (operand.numel() == 0) {
      return constantOf(expr);
    }
    const Tensor total = reduceAxes(expr.op, operand, reducedAxes(*expr.output));
    const bool starts_from_identity = expr.number == reductionIdentity(expr.op, expr.output->dtype());
    return starts_from_identity ? total : applyWithAten(expr.op, {total, constantOf(expr)});
  }

  Tensor read(const Expr& expr) const {
    const Tensor source = whole(*expr.operands[0]);
    const at::DimVector shape = shapeOf(*expr.output);
    if (source.numel() == 0) {
      return at::zeros(shape, optionsFor(*expr.output));
    }
    MappedPoints points(expr.map, shape, operandsFrom(expr, 1), device_);
    c10::List<std::optional<Tensor>> coordinates;
    for (int64_t axis = 0; axis < source.dim(); ++axis) {
      coordinates.push_back(points.coordinateWithin(axis, source.size(axis)).expand(shape));
    }
    return points.masked(source.dim() == 0 ? source.expand(shape) : at::index(source, coordinates));
  }

  Tensor accumulate(const Expr& expr) const {
    Tensor base = whole(*expr.operands[0]);
    const Tensor values = whole(*expr.operands[1]);
    if (base.numel() == 0) {
      return base;
    }
    MappedPoints points(expr.map, values.sizes(), operandsFrom(expr, 2), device_);
    Tensor position = at::zeros({}, optionsFor(*expr.output).dtype(c10::kLong));
    for (int64_t axis = 0; axis < base.dim(); ++axis) {
      position = position * base.size(axis) + points.coordinateWithin(axis, base.size(axis));
    }
    position = position.expand(values.sizes()).flatten();
    const Tensor updated = expr.op == Op::Add ? base.flatten().index_add(0, position, points.masked(values).flatten())
                                              : base.flatten().index_copy(0, position, values.flatten());
    return updated.view(base.sizes());
  }

  Tensor checkIndex(const Expr& expr) const {
    const Tensor index = whole(*expr.operands[0]).to(c10::kLong);
    MappedPoints points(expr.map, index.sizes(), {}, device_);
    const Tensor is_outside = index.lt(0) | index.ge(points.coordinate(0));
    at::_assert_async(points.masked(is_outside).any().logical_not(), "index out of range");
    return index.masked_fill(is_outside, 0);
  }

  TensorValues values_;
  c10::Device device_;
};

}  // namespace

std::vector<Tensor> evaluateWithAten(const Tensors& outputs, TensorValues inputs, c10::Device device) {
  // A Fusion spells out its casts.
  const c10::impl::ExcludeDispatchKeyGuard no_autocast(c10::autocast_dispatch_keyset);
  return Evaluator(std::move(inputs), device).run(outputs);
}

}  // namespace tsfuser
