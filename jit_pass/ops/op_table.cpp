#include "jit_pass/ops/op_table.h"

#include <torch/csrc/jit/runtime/operator.h>

#include <algorithm>
#include <map>

#include "fuser/error.h"

namespace tsfuser {
namespace {

OpRows allRows() {
  OpRows rows;
  for (const auto add :
       {addElementwiseRows, addCastRows, addReductionRows, addNormalisationRows, addRandomRows, addBackwardRows,
        addViewRows, addMovementRows, addJoiningRows, addFactoryRows, addIndexingRows, addHostRows, addListRows,
        addContainerRows, addMatrixRows, addLibraryRows, addFourierRows, addComplexRows}) {
    add(rows);
  }
  return rows;
}

std::string withoutOverload(const std::string& name) {
  return name.substr(0, name.find('.'));
}

std::vector<const c10::FunctionSchema*> overloadsOf(const std::string& name) {
  std::vector<const c10::FunctionSchema*> schemas;
  for (const auto& op : torch::jit::getAllOperatorsFor(c10::Symbol::fromQualString(name))) {
    schemas.push_back(&op->schema());
  }
  return schemas;
}

std::string nameOf(const c10::FunctionSchema& schema) {
  return c10::toString(schema.operator_name());
}

// add_ for add, and __iand__ for __and__.
std::string inPlaceName(const std::string& name) {
  const std::string special = "aten::__";
  return name.rfind(special, 0) == 0 ? special + "i" + name.substr(special.size()) : name + "_";
}

bool isInPlaceForm(const c10::FunctionSchema& candidate, const c10::FunctionSchema& schema) {
  const auto same_type = [](const c10::Argument& a, const c10::Argument& b) { return *a.type() == *b.type(); };
  const std::vector<c10::Argument>& arguments = candidate.arguments();
  return candidate.returns().size() == 1 && schema.returns().size() == 1 && !arguments.empty() &&
         arguments[0].alias_info() != nullptr && arguments[0].alias_info()->isWrite() &&
         std::equal(arguments.begin(), arguments.end(), schema.arguments().begin(), schema.arguments().end(),
                    same_type);
}

std::vector<OpEntry> makeTable(const OpRows& rows) {
  std::map<std::string, OpEntry> entries;
  std::vector<OpEntry> derived;
  for (const OpRow& row : rows) {
    const std::string name = withoutOverload(row.schema);
    const std::vector<const c10::FunctionSchema*> schemas = overloadsOf(name);
    const auto schema = std::find_if(schemas.begin(), schemas.end(),
                                     [&](const c10::FunctionSchema* one) { return nameOf(*one) == row.schema; });
    // The interpreter has instructions for a few prim nodes, which have no schema.
    if (schema == schemas.end() && (!schemas.empty() || name.rfind("prim::", 0) != 0)) {
      continue;
    }
    const bool is_new = entries.emplace(row.schema, OpEntry{row.schema, row.kind, &row, false}).second;
    TSFUSER_ASSERT(is_new, "{} has two rows", row.schema);
    if (schema == schemas.end() || (row.kind != OpKind::Compute && row.kind != OpKind::Random)) {
      continue;
    }
    for (const c10::FunctionSchema* candidate : overloadsOf(inPlaceName(name))) {
      if (isInPlaceForm(*candidate, **schema)) {
        derived.push_back({nameOf(*candidate), row.kind == OpKind::Random ? row.kind : OpKind::InPlace, &row, true});
      }
    }
  }
  for (const OpEntry& entry : derived) {
    entries.emplace(entry.name, entry);
  }
  std::vector<OpEntry> table;
  table.reserve(entries.size());
  for (auto& [name, entry] : entries) {
    table.push_back(std::move(entry));
  }
  return table;
}

}  // namespace

NewRows addRow(OpRows& rows, OpRow row) {
  rows.push_back(std::move(row));
  return {rows, rows.size() - 1};
}

const std::vector<OpEntry>& opTable() {
  // Never destroyed: other threads may still run groups while the process exits.
  static const auto* const rows = new OpRows(allRows());
  static const auto* const table = new std::vector<OpEntry>(makeTable(*rows));
  return *table;
}

const OpEntry* findOp(const std::string& name) {
  const std::vector<OpEntry>& table = opTable();
  const auto found = std::lower_bound(table.begin(), table.end(), name,
                                      [](const OpEntry& entry, const std::string& key) { return entry.name < key; });
  return found != table.end() && found->name == name ? &*found : nullptr;
}

}  // namespace tsfuser
