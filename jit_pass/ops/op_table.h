#pragma once

// The one table of the ops that fuse. What the pass accepts, what the builder builds and the list in the docs all come
// from it.

#include <functional>
#include <string>
#include <vector>

#include "jit_pass/script/fusible.h"

namespace c10 {
struct IValue;
}  // namespace c10

namespace tsfuser {

class Call;

// A node's arguments in the schema's order, with null for each that is not a constant of the graph.
using ConstantArguments = std::vector<const c10::IValue*>;

struct OpRow {
  // The name and overload of an ATen schema: "aten::add.Tensor", "aten::relu". A row is left out if the PyTorch at hand
  // has no such schema.
  std::string schema;
  OpKind kind = OpKind::Compute;
  // Gives the node's results. It throws wherever eager would raise, and the group then runs unfused.
  std::function<void(Call&)> build;
  // If there is one, the pass takes only the nodes for which it is true.
  std::function<bool(const ConstantArguments&)> accepts = nullptr;
};

using OpRows = std::vector<OpRow>;

// Each family is a file of this folder: addElementwiseRows is in elementwise_rows.cpp.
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

struct OpEntry {
  std::string name;  // with the overload; for a derived entry, that of the in-place schema
  OpKind kind = OpKind::Compute;
  const OpRow* row = nullptr;
  bool derived = false;  // an in-place form of `row`
};

// Every op that fuses, sorted by name.
const std::vector<OpEntry>& opTable();
// Null if the op does not fuse.
const OpEntry* findOp(const std::string& name);
const OpEntry* findOp(const torch::jit::Node& node);

}  // namespace tsfuser
