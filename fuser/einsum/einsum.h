#pragma once

#include "fuser/einsum/table.h"

namespace tsfuser {

// Builds the products over named axes of one Fusion.
//
// Scripts often multiply in pairs, in an order that was chosen as if tables were dense and memory were free. So this
// remembers the factors of each result. If a product goes into another one, all their factors may be ordered anew.
class Contractions {
 public:
  explicit Contractions(TableSource& tables) : tables_(tables) {}

  // The product of `factors`, summed over every name that `result` does not have. Axes with the same name have the same
  // size, or size 1 in different factors. A name that one factor has twice stands for its diagonal.
  //
  // The factors and the result have the compute type of `dtype`, which is the type in which the matrix products among
  // them are done.
  TensorView* einsum(const std::vector<NamedAxes>& factors, const AxisNames& result, DataType dtype);

  // The results that a later product was given, and did not use because it took their factors instead.
  const std::vector<const TensorView*>& bypassed() const { return bypassed_; }

 private:
  struct Product {
    std::vector<NamedAxes> factors;  // simplified
    AxisNames result;
    std::optional<Table> table = std::nullopt;
    size_t table_number = 0;                       // among the factors
    std::vector<const TensorView*> bypassed = {};  // whose own factors are among the factors

    void takeFactorsOf(const Product& inner);
  };

  void findTable(Product& product);
  // The product that `factor` is the result of, in the names of `factor`. Those that it sums over are new.
  std::optional<Product> productBehind(const NamedAxes& factor);
  std::optional<Product> regroupedAroundTable(const Product& product);
  std::optional<Product> regroupedForLessMemory(const Product& product);
  static TensorView* build(const Product& product, DataType dtype);

  TableSource& tables_;
  std::unordered_map<const TensorView*, Product> products_;
  std::vector<const TensorView*> bypassed_;
  int next_name_ = 1 << 20;  // far above the letters and the axis numbers that callers use
};

}  // namespace tsfuser
