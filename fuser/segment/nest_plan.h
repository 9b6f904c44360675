#pragma once

#include <deque>

#include "fuser/ir/sparse_matrix.h"
#include "fuser/segment/buffers.h"
#include "fuser/segment/components.h"
#include "fuser/segment/index_patterns.h"

namespace tsfuser::segment {

using TensorSet = std::unordered_set<const TensorView*>;

// A loop nest's need for one element of a tensor at each of its points. Where `predicate` fails, the coordinates may be
// anything and so may the value.
struct Demand {
  const TensorView* tensor = nullptr;
  Indices coordinates;
  Index predicate = 1;
  bool feeds_reduction = false;  // whether a long reduction of the same nest waits for it

  // A demand is met by a load, unless it is computed from the demands on its operands. In a gather, those on the index
  // tensors come first.
  bool is_computed = false;
  std::vector<Demand*> operands = {};
  Index iota = 0;  // the value, if the tensor is an iota
  // Where the operand of a read or a reduction counts. Elsewhere it is replaced by 0, or by the reduction's identity.
  Index operand_predicate = 1;
};

using Demands = std::vector<Demand*>;

// The entries of the row that is demanded of a sparse product. That row must be a constant.
const std::vector<SparseMatrix::Entry>& entriesFor(const Demand& demand);

// A loop nest that stores one tensor, while it is being decided what the nest computes and what it loads.
//
// It starts with one demand for each component, and grows towards the inputs as demands are computed. This is
// what makes views free: a view only changes the coordinates that are demanded of its source.
class NestPlan : public IterationSpace {
 public:
  // A store that the nest makes at each point.
  struct Target {
    node::Store store;
    Demand* value = nullptr;
    Demands lookups;
  };

  // Each element in the `components` of `values`, a tensor of `sizes`, goes to its own coordinates in `memory`, or
  // where the map of `scatter` sends it if that is not null. `contracted` outlives the plan.
  NestPlan(const TensorView* values, const Indices& sizes, const ComponentSet& components, const TensorMemory& memory,
           const Expr* scatter, const TensorSet& contracted);
  NestPlan(const NestPlan&) = delete;
  NestPlan& operator=(const NestPlan&) = delete;

  const Indices& sizes() const { return sizes_; }
  const std::vector<Target>& targets() const { return targets_; }  // one for each component
  bool isAtomic() const { return targets_[0].store.is_atomic; }
  // Whether it is a scatter that replaces elements of its base.
  bool overwrites() const { return overwrites_; }
  // Whether the target has the reduced axes too, as that of a normalisation has.
  bool storesRows() const { return stores_rows_; }
  // Whether its target is the result of a scan. It then has no long reductions.
  bool scans() const;
  // The variable of each demand that is used as an index.
  const std::unordered_map<const Demand*, Index>& lookupVariables() const { return lookup_variables_; }
  bool isContracted(const TensorView* product) const { return contracted_.count(product) != 0; }

  // The size of its code so far, and the bytes of the totals that its long reductions keep.
  int64_t instructions() const { return instructions_; }
  int64_t arithmetic() const { return arithmetic_; }  // the instructions without the views
  int64_t accumulatorBytes() const { return accumulator_bytes_; }

  // The demands that have arisen since the last call.
  Demands takeNewDemands();
  // Has the nest compute `demand` by its tensor's definition. A long reduction must suit the nest's rows, the row of
  // a sparse product must be a constant, and a scan must be the nest's target.
  void compute(Demand& demand);

  void split(const AxisSplit& split);
  // Makes `axes` of the target the ones that reductions run along.
  void reduceAlong(AxisSet axes);

 private:
  struct Hash {
    size_t operator()(const Demand* demand) const;
  };
  struct Equal {
    bool operator()(const Demand* a, const Demand* b) const;
  };

  Demand* demand(const TensorView* tensor, Indices coordinates, Index predicate, bool feeds_reduction);
  // The demand on an operand that is read at its consumer's own coordinates.
  Demand* demandAligned(const TensorView* operand, const Demand& consumer);
  // Where the map of `expr` sends `point`. The demands on its lookups, from `first_lookup` on, go to `lookups`.
  Mapped applyMap(const Expr& expr, size_t first_lookup, const Demand& point, Demands& lookups);

  void computeElementwise(Demand& demand);
  void computeRead(Demand& demand);
  void computeSparseProduct(Demand& demand);
  void computeReduction(Demand& demand);
  void computeScan(Demand& demand);
  // Gives the nest reduced axes of its own for the reduction `demand`, in place of any shorter ones.
  void lengthenRows(const Demand& demand);
  // Writes `values` for the `variables` of axes that are gone, in all that has been planned.
  void replaceVariables(const Indices& variables, const Indices& values);

  Indices sizes_;
  const TensorSet& contracted_;
  std::vector<Target> targets_;
  bool overwrites_ = false;
  bool stores_rows_ = false;
  std::deque<Demand> demands_;
  size_t taken_demands_ = 0;
  std::unordered_set<Demand*, Hash, Equal> distinct_;
  std::unordered_map<const Demand*, Index> lookup_variables_;
  int64_t instructions_ = 0;
  int64_t arithmetic_ = 0;
  int64_t accumulator_bytes_ = 0;
};

}  // namespace tsfuser::segment
