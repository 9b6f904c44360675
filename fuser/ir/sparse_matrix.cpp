#include "fuser/ir/sparse_matrix.h"

namespace tsfuser {

size_t SparseMatrix::entryCount() const {
  size_t count = 0;
  for (const std::vector<Entry>& row : rows) {
    count += row.size();
  }
  return count;
}

SparseMatrix SparseMatrix::transposed() const {
  SparseMatrix result{std::vector<std::vector<Entry>>(columns), static_cast<int64_t>(rows.size())};
  for (size_t row = 0; row < rows.size(); ++row) {
    for (const auto& [column, value] : rows[row]) {
      result.rows[column].push_back({static_cast<int64_t>(row), value});
    }
  }
  return result;
}

}  // namespace tsfuser
