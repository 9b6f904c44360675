#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

namespace tsfuser {

// The most rows, and the most columns, of a SparseMatrix. A product with it has code of its own for each row.
constexpr int64_t kLongestSparseSide = 2048;

// A matrix that is known when the kernels are generated, as its nonzero entries.
struct SparseMatrix {
  struct Entry {
    int64_t column = 0;
    double value = 0;
  };

  std::vector<std::vector<Entry>> rows;  // entries in the same column add up
  int64_t columns = 0;

  size_t entryCount() const;
  SparseMatrix transposed() const;
};

}  // namespace tsfuser
