#pragma once

// A step that a library does, such as a matrix product or a convolution. The compiler knows only where its operands and
// results lie in memory. Whoever runs the kernels also knows the functions.

#include <memory>
#include <string>
#include <vector>

namespace tsfuser {

struct Expr;
class TensorView;

class LibraryFunction {
 public:
  explicit LibraryFunction(std::string name, std::shared_ptr<const LibraryFunction> differentiated = nullptr)
      : name_(std::move(name)), differentiated_(std::move(differentiated)) {}
  virtual ~LibraryFunction() = default;

  const std::string& name() const { return name_; }
  // The function that this one computes a gradient of, or null.
  const std::shared_ptr<const LibraryFunction>& differentiated() const { return differentiated_; }

  virtual bool passesGradient(size_t /*result*/, size_t /*operand*/) const { return false; }
  // Given the gradient of the result that `expr` defines, those of the operands that are `wanted`, to all of which it
  // passes. Each has its operand's sizes, and either its type or the compute type of that.
  virtual std::vector<TensorView*> gradients(const Expr& /*expr*/, TensorView* /*gradient*/,
                                             const std::vector<bool>& /*wanted*/) const {
    return {};
  }

 private:
  std::string name_;
  std::shared_ptr<const LibraryFunction> differentiated_;
};

// The layouts in which a function takes an operand as it is. In any other, the operand is copied first.
enum class OperandLayouts : uint8_t {
  Dense,    // without gaps, with its axes in the given order
  Pitched,  // the same, or with gaps after rows that are aligned for vectors
  Matrix,   // with a stride of 1 along one of its last two axes
  Strided,  // any strides that are not negative
};

// An order lists a tensor's axes from the outermost in memory to the innermost.
struct LibraryCall {
  struct Operand {
    OperandLayouts accepts = OperandLayouts::Dense;
    std::vector<int> order;  // that it gets if it is stored for this call
  };

  std::shared_ptr<const LibraryFunction> function;
  std::vector<Operand> operands;
  std::vector<std::vector<int>> result_orders;  // each result is dense
  // Null, or the function with an epilogue: relu(result + bias + residual). The bias is a further operand, with a
  // number for each position along the innermost axis. So is the residual, if there is one, which lies as the result
  // does.
  std::shared_ptr<const LibraryFunction> with_epilogue = nullptr;
};

}  // namespace tsfuser
