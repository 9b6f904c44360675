#pragma once

// Text that holds integers, strings and indices, one after another.

#include <string>
#include <string_view>
#include <unordered_map>

#include "fuser/index/index_context.h"

namespace tsfuser::archive {

class Writer {
 public:
  // An index that is written may hold any of `symbols`. It introduces others, with their bounds and their magnitudes.
  explicit Writer(const Indices& symbols = {}, bool exact_hints = false);

  template <typename... Values>
  void write(const Values&... values) {
    (writeOne(values), ...);
  }

  // All that it knows, in the order in which it met them.
  const Indices& symbols() const { return symbols_; }
  std::string take() { return std::move(text_); }

 private:
  template <typename Value>
  void writeOne(const Value& value) {
    writeInteger(static_cast<int64_t>(value));
  }
  template <typename Value>
  void writeOne(const std::vector<Value>& values) {
    writeOne(values.size());
    for (const Value& value : values) {
      writeOne(value);
    }
  }
  void writeOne(double value);
  void writeOne(const std::string& value);
  void writeOne(const Index& index);
  void writeInteger(int64_t value);

  bool exact_hints_;
  std::string text_;
  Indices symbols_;
  std::unordered_map<Index, int64_t> numbers_;  // of the indices that have been written
};

// Reads what a Writer wrote that was given as many `symbols`, and that met no others and no variable.
class Reader {
 public:
  Reader(std::string_view text, Indices symbols) : text_(text), indices_(std::move(symbols)) {}

  template <typename... Values>
  void read(Values&... values) {
    (readOne(values), ...);
  }

  int64_t integer();

 private:
  template <typename Value>
  void readOne(Value& value) {
    value = static_cast<Value>(integer());
  }
  template <typename Value>
  void readOne(std::vector<Value>& values) {
    values.resize(integer());
    for (Value& value : values) {
      readOne(value);
    }
  }
  void readOne(std::string& value);
  void readOne(Index& index);

  std::string_view text_;
  Indices indices_;  // by their numbers
};

}  // namespace tsfuser::archive
