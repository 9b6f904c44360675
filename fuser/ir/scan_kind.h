#pragma once

#include <cstdint>

namespace tsfuser {

// How a scan gets each result from the one before it.
enum class ScanKind : uint8_t {
  Sum,
  Product,
  LogSumExp,
  Recurrence,  // of two operands: y[i] = a[i] * y[i - 1] + b[i], from 0
};

inline const char* scanName(ScanKind kind) {
  switch (kind) {
    case ScanKind::Sum:
      return "cumsum";
    case ScanKind::Product:
      return "cumprod";
    case ScanKind::LogSumExp:
      return "logcumsumexp";
    case ScanKind::Recurrence:
      break;
  }
  return "recurrence";
}

}  // namespace tsfuser
