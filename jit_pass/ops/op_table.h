#pragma once

// The one table of ops. What the graph pass accepts, what the builder builds and the list in the docs all come from it.

#include <initializer_list>

#include "jit_pass/builder/op_row.h"

namespace tsfuser {

using OpRows = std::vector<OpRow>;
using Schemas = std::initializer_list<const char*>;

// The rows that one call has just added, so that their properties can be set where the rows are written:
//
//   addFunction(rows, "aten::relu", Types::Numeric, relu).with(&OpRow::saves_result, true);
class NewRows {
 public:
  // The rows from `first` to the end.
  NewRows(OpRows& rows, size_t first) : rows_(&rows), first_(first) {}

  template <typename Property, typename Given>
  NewRows with(Property OpRow::*property, Given value) const {
    for (size_t k = first_; k < rows_->size(); ++k) {
      (*rows_)[k].*property = value;
    }
    return *this;
  }

 private:
  OpRows* rows_;
  size_t first_;
};

NewRows addRow(OpRows& rows, OpRow row);

// Each of these is a file of this folder: addElementwiseRows is in elementwise_rows.cpp.
//
// A Compute or Random row also serves the in-place schema that has its argument types (add_ for add, __iand__ for
// __and__): the builder checks dtype, shape and overlap as eager does, and writes the row's result to argument 0.
// A row is not called when all its tensors are host tensors: the host then runs the op itself.
void addElementwiseRows(OpRows& rows);
void addCastRows(OpRows& rows);  // `to` and its kin, and the *_like constants
void addReductionRows(OpRows& rows);
void addNormalisationRows(OpRows& rows);
void addRandomRows(OpRows& rows);
void addBackwardRows(OpRows& rows);
void addViewRows(OpRows& rows);
void addMovementRows(OpRows& rows);  // copies, pads and the like
void addFactoryRows(OpRows& rows);
void addIndexingRows(OpRows& rows);
void addHostRows(OpRows& rows);
void addListRows(OpRows& rows);
void addJoiningRows(OpRows& rows);
void addContainerRows(OpRows& rows);
void addMatrixRows(OpRows& rows);
void addLibraryRows(OpRows& rows);
void addFourierRows(OpRows& rows);
void addComplexRows(OpRows& rows);  // it also gives earlier rows their complex forms

// Every schema that has a row, sorted by name.
const std::vector<OpEntry>& opTable();
// Takes a name with its overload. Null if the op has no row.
const OpEntry* findOp(const std::string& name);

}  // namespace tsfuser
