#pragma once

// A table is a factor whose values are known when the kernels are generated, and are mostly zeros.

#include "fuser/einsum/named_axes.h"

namespace tsfuser {

struct TableEntry {
  int64_t position = 0;  // row-major
  double value = 0;
};

// Whoever knows the values of a Fusion's inputs.
class TableSource {
 public:
  virtual ~TableSource() = default;
  // The nonzero elements of a strided view of `input`. None if the input may change, or the view is not sparse enough.
  virtual std::optional<std::vector<TableEntry>> read(const TensorView& input, const std::vector<int64_t>& sizes,
                                                      const std::vector<int64_t>& strides, int64_t offset) = 0;
  // Tells that the kernels are right only as long as `input` keeps the values that were read.
  virtual void dependOn(const TensorView& input) = 0;
};

class Table {
 public:
  // `factor` as a table, if it is a view of an input that `source` can read, or a literal multiple of one.
  static std::optional<Table> find(const NamedAxes& factor, TableSource& source);

  size_t entryCount() const { return entries_.size(); }
  // The same table with other names for its axes.
  Table renamed(AxisNames names) const;
  // Whether most elements of a product with it are zero whatever the other factor is, if `kept` are not summed over.
  bool leavesMostlyZeros(const AxisNames& kept) const;
  // Whether its nonzeros can be written out, for another factor that has the names `shared` and a result that has
  // `kept`.
  bool fits(const AxisNames& shared, const AxisNames& kept) const;
  // Its product with `other`, summed over the names that are not `needed`. Only its nonzeros become code, if it fits.
  NamedAxes times(NamedAxes other, const AxisNames& needed) const;

 private:
  Table(NamedAxes factor, const TensorView& input, TableSource& source, std::vector<TableEntry> entries)
      : factor_(std::move(factor)), input_(&input), source_(&source), entries_(std::move(entries)) {}

  int64_t count(const AxisNames& names) const;
  // The row-major position of `entry` along the axes that have `names`.
  int64_t positionAlong(const AxisNames& names, const TableEntry& entry) const;

  NamedAxes factor_;
  const TensorView* input_;
  TableSource* source_;
  std::vector<TableEntry> entries_;
};

}  // namespace tsfuser
