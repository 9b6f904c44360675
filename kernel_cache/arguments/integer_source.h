#pragma once

#include <ATen/core/ivalue.h>

#include <tuple>

namespace tsfuser {

// Where in a call's arguments an integer is found: a tensor's size or stride, an int, or an element of a list of ints.
struct IntegerSource {
  enum class Kind : uint8_t { Size, Stride, Integer, ListElement };
  Kind kind = Kind::Size;
  int argument = 0;
  int position = 0;  // the axis, or the index in the list

  int64_t read(c10::ArrayRef<c10::IValue> arguments) const {
    const c10::IValue& value = arguments[argument];
    switch (kind) {
      case Kind::Size:
        return value.toTensor().sizes()[position];
      case Kind::Stride:
        return value.toTensor().strides()[position];
      case Kind::ListElement:
        return value.toListRef()[position].toInt();
      default:
        return value.toInt();
    }
  }

  bool operator==(const IntegerSource& other) const {
    return std::tie(kind, argument, position) == std::tie(other.kind, other.argument, other.position);
  }
  // Sizes come before all the others.
  bool operator<(const IntegerSource& other) const {
    const auto rank = [](const IntegerSource& source) {
      return std::make_tuple(source.kind != Kind::Size, source.kind, source.argument, source.position);
    };
    return rank(*this) < rank(other);
  }
};

}  // namespace tsfuser
