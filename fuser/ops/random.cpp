#include "fuser/ops/random.h"

#include "fuser/error.h"

namespace tsfuser {
namespace {

// The 128 bits that `sharers` consecutive elements share. The block's number and each choice within it are iotas of
// their own, so that the compiler sees which lanes of a vector make the same call.
class Block {
 public:
  Block(const RandomSource& source, const Indices& sizes, const Indices& strides, int sharers)
      : sizes_(sizes), strides_(strides.empty() ? denseStrides(sizes) : strides) {
    TensorView* number = iota(sizes_, [&](const Indices& at) { return dot(at, strides_) / sharers; });
    low_ = elementwise(Op::PhiloxLow, {source.key, source.counter, number}, DataType::Int64);
    high_ = elementwise(Op::PhiloxHigh, {source.key, source.counter, number}, DataType::Int64);
  }

  Term low() const { return low_; }
  Term high() const { return high_; }

  // Whether an element is in the second half of its run of `period`.
  Term isInSecondHalf(int period) const {
    return iota(
        sizes_, [&](const Indices& at) { return dot(at, strides_) % period >= period / 2; }, DataType::Bool);
  }

  // The 64 bits for an element's half of its run of `period`.
  Term half(int period) const { return where(isInSecondHalf(period), high_, low_); }

 private:
  Indices sizes_;
  Indices strides_;
  TensorView* low_;
  TensorView* high_;
};

Term lowWord(const Term& bits) {
  return convert(bits, DataType::Int32);
}

Term highWord(const Term& bits) {
  return lowWord(shiftRight(bits, 32));
}

// The lowest `digits` bits as a fraction, which is exact.
Term fraction(const Term& bits, int digits, DataType dtype) {
  const int64_t range = int64_t{1} << digits;
  return convert(bits & (range - 1), dtype) * (1.0 / static_cast<double>(range));
}

void checkFloating(DataType dtype) {
  TSFUSER_CHECK(isFloating(dtype), "cannot draw random numbers of type {}", typeName(dtype));
}

}  // namespace

Term uniform(const RandomSource& source, const Indices& sizes, DataType dtype, const Indices& strides) {
  checkFloating(dtype);
  if (dtype == DataType::Double) {
    return fraction(Block(source, sizes, strides, 2).half(2), 53, dtype);
  }
  const Block block(source, sizes, strides, 4);
  const Term bits = block.half(4);
  return fraction(where(block.isInSecondHalf(2), highWord(bits), lowWord(bits)), 24, DataType::Float);
}

Term normal(const RandomSource& source, const Indices& sizes, DataType dtype, const Indices& strides) {
  checkFloating(dtype);
  if (dtype == DataType::Double) {
    const Block block(source, sizes, strides, 2);
    return elementwise(Op::BoxMuller, {block.low(), block.high(), block.isInSecondHalf(2)}, dtype);
  }
  const Block block(source, sizes, strides, 4);
  const Term bits = block.half(4);
  return elementwise(Op::BoxMuller, {lowWord(bits), highWord(bits), block.isInSecondHalf(2)}, DataType::Float);
}

Term bernoulli(const RandomSource& source, const Indices& sizes, const Term& probability, const Indices& strides) {
  const DataType dtype = commonFloatingType({probability});
  return uniform(source, sizes, dtype, strides) < probability;
}

}  // namespace tsfuser
