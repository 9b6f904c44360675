#include <algorithm>

#include "jit_pass/builder/call.h"
#include "jit_pass/ops/aliases.h"
#include "jit_pass/ops/integer_rules.h"
#include "jit_pass/ops/op_table.h"

namespace tsfuser {
namespace {

// More parts than this are better left to a loop in the interpreter.
constexpr int64_t kMostParts = 4096;

std::vector<int> axesAt(const Call& call, size_t k, int rank) {
  std::vector<int> axes;
  for (const int64_t given : call.integers(k)) {
    const int axis = wrapAxis(given, std::max(rank, 1));
    TSFUSER_CHECK(std::find(axes.begin(), axes.end(), axis) == axes.end(), "axis {} is named twice", axis);
    axes.push_back(axis);
  }
  return axes;
}

Operand transposed(const Operand& tensor, int first, int second) {
  std::vector<int> order = axesInOrder(tensor.rank());
  if (first != second) {
    std::swap(order[first], order[second]);
  }
  return permuted(tensor, order);
}

Operand contiguous(const Operand& tensor, c10::MemoryFormat format) {
  return isContiguous(tensor, format) ? tensor : copied(tensor, formatStrides(tensor.sizes(), format));
}

Operand sliceOp(const Call& call) {
  const Operand x = call.tensor(0);
  const int axis = wrapAxis(call.integer(1), x.rank());
  const Index& size = x.sizes()[axis];
  const Index step = call.index(4);
  const auto [start, length] =
      sliceBounds(size, call.isNone(2) ? 0 : call.index(2), call.isNone(3) ? size : call.index(3), step);
  return narrowed(x, axis, start, length, step);
}

Operand narrowOp(const Call& call) {
  const Operand x = call.tensor(0);
  const int axis = wrapAxis(call.integer(1), x.rank());
  const Index& size = x.sizes()[axis];
  const Index start = holds(call.index(2) < 0) ? call.index(2) + size : call.index(2);
  const Index length = call.index(3);
  TSFUSER_CHECK(holds(start >= 0) && holds(length >= 0) && holds(start <= size - length),
                "the range does not lie inside the axis");
  return narrowed(x, axis, start, length);
}

Operand moveAxesOp(const Call& call) {
  const Operand x = call.tensor(0);
  const std::vector<int> from = axesAt(call, 1, x.rank());
  const std::vector<int> to = axesAt(call, 2, x.rank());
  TSFUSER_CHECK(from.size() == to.size(), "{} axes cannot move to {} places", from.size(), to.size());
  std::vector<int> order;
  int next = 0;
  for (int place = 0; place < x.rank(); ++place) {
    const auto moved = std::find(to.begin(), to.end(), place);
    while (moved == to.end() && std::find(from.begin(), from.end(), next) != from.end()) {
      ++next;
    }
    order.push_back(moved != to.end() ? from[moved - to.begin()] : next++);
  }
  return permuted(x, order);
}

Operand flattenOp(const Call& call) {
  Operand x = call.tensor(0);
  const int first = call.axis(1, x.rank());
  const int last = call.axis(2, x.rank());
  TSFUSER_CHECK(first <= last, "axis {} comes after axis {}", first, last);
  if (x.rank() == 0) {
    return reshaped(x, {1});
  }
  if (first == last) {
    return x;
  }
  Indices sizes = x.sizes();
  sizes[first] = product({sizes.begin() + first, sizes.begin() + last + 1});
  sizes.erase(sizes.begin() + first + 1, sizes.begin() + last + 1);
  return reshaped(x, sizes);
}

Operand unflattenOp(const Call& call) {
  const Operand x = call.tensor(0);
  const int axis = wrapAxis(call.integer(1), x.rank());
  const Indices parts = inferSizes(call.indices(2), x.sizes()[axis]);
  TSFUSER_CHECK(!parts.empty(), "an axis cannot be split into no axes");
  Indices sizes = x.sizes();
  sizes.insert(sizes.erase(sizes.begin() + axis), parts.begin(), parts.end());
  return viewedAs(x, sizes);
}

Operand diagonalOp(const Call& call) {
  const Operand x = call.tensor(0);
  const int first = wrapAxis(call.integer(2), x.rank());
  const int second = wrapAxis(call.integer(3), x.rank());
  const Index offset = call.index(1);
  View view = diagonalView(x.sizes(), first, second, offset);
  Indices strides = x.strides();
  strides.push_back(strides[first] + strides[second]);
  strides.erase(strides.begin() + std::max(first, second));
  strides.erase(strides.begin() + std::min(first, second));
  const Index skipped = holds(offset < 0) ? -offset * x.strides()[first] : offset * x.strides()[second];
  const Index start = view.sizes.back() == 0 ? x.offset() : x.offset() + skipped;
  return x.viewed(std::move(view), strides, start);
}

Operand unfoldOp(const Call& call) {
  const Operand x = call.tensor(0);
  const int axis = wrapAxis(call.integer(1), x.rank());
  const Index window = settleSize(call.index(2));
  const Index step = call.index(3);
  TSFUSER_CHECK(holds(window <= x.sizes()[axis]) && holds(step > 0), "the window or the step does not fit the axis");
  View view;
  view.sizes = x.sizes();
  view.sizes[axis] = settleSize((x.sizes()[axis] - window) / step + 1);
  view.sizes.push_back(window);
  view.map = IndexMap(FusionGuard::current().indices(), view.sizes, [&](Indices at) {
    at[axis] = at[axis] * step + at.back();
    at.pop_back();
    return Mapped{at};
  });
  Indices strides = x.strides();
  strides.push_back(strides[axis]);
  strides[axis] = strides[axis] * step;
  return x.viewed(std::move(view), strides, x.offset());
}

// The number of parts decides how many results there are, so the build is reused only while it stays the same.
int64_t partCount(const Index& count) {
  const int64_t fixed = specialize(count);
  TSFUSER_SUPPORT(fixed <= kMostParts, "there are more than {} parts", kMostParts);
  return fixed;
}

Operands splitInto(const Operand& x, int axis, const Indices& lengths) {
  Index total = 0;
  for (const Index& length : lengths) {
    total = total + settleSize(length);
  }
  TSFUSER_CHECK(holds(equal(total, x.size(axis))), "the parts do not add up to the axis");
  Operands parts;
  Index start = 0;
  for (const Index& length : lengths) {
    parts.push_back(narrowed(x, axis, start, length));
    start = start + parts.back().size(axis);
  }
  return parts;
}

Operands splitEvery(const Operand& x, int axis, const Index& length) {
  const Index& size = x.size(axis);
  TSFUSER_CHECK(holds(length > 0) || (size == 0 && holds(equal(length, 0))), "the parts need a positive length");
  const int64_t count = holds(length >= size) ? 1 : partCount(ceilDiv(size, length));
  Indices lengths(count, length);
  lengths.back() = size - length * (count - 1);
  return splitInto(x, axis, lengths);
}

Operands chunksOf(const Operand& x, int64_t chunks, int64_t dim) {
  const int axis = wrapAxis(dim, x.rank());
  const Index& size = x.sizes()[axis];
  TSFUSER_CHECK(chunks > 0, "there cannot be {} chunks", chunks);
  if (holds(equal(size % chunks, 0))) {
    return splitInto(x, axis, Indices(partCount(chunks), size / chunks));
  }
  return splitEvery(x, axis, ceilDiv(size, chunks));
}

Operands chunkOp(const Call& call) {
  return chunksOf(call.tensor(0), call.integer(1), call.integer(2));
}

Operands splitOp(const Call& call) {
  const Operand x = call.tensor(0);
  const int axis = wrapAxis(call.integer(2), x.rank());
  return call.argument(1).isList() ? splitInto(x, axis, call.indices(1)) : splitEvery(x, axis, call.index(1));
}

Operands tensorSplitOp(const Call& call) {
  const Operand x = call.tensor(0);
  const int axis = wrapAxis(call.integer(2), x.rank());
  const Index& size = x.sizes()[axis];
  Indices ends;
  if (call.argument(1).isList()) {
    ends = call.indices(1);
  } else {
    const int64_t count = partCount(call.index(1));
    TSFUSER_CHECK(count > 0, "there cannot be {} sections", count);
    for (int64_t k = 1; k < count; ++k) {
      ends.push_back(size / count * k + minOf(size % count, k));
    }
  }
  ends.push_back(size);
  Operands parts;
  for (size_t k = 0; k < ends.size(); ++k) {
    const auto [start, length] = sliceBounds(size, k == 0 ? 0 : ends[k - 1], ends[k], 1);
    parts.push_back(narrowed(x, axis, start, length));
  }
  return parts;
}

Operands unbindOp(const Call& call) {
  const Operand x = call.tensor(0);
  const int axis = wrapAxis(call.integer(1), x.rank());
  Operands parts;
  for (int64_t k = 0, count = partCount(x.sizes()[axis]); k < count; ++k) {
    parts.push_back(selected(x, axis, k));
  }
  return parts;
}

Operands broadcastOp(const Call& call) {
  Operands tensors = call.tensors(0);
  const Indices sizes = broadcastSizes(tensors);
  for (Operand& tensor : tensors) {
    tensor = sameSizes(tensor.sizes(), sizes) ? tensor : expanded(tensor, sizes);
  }
  return tensors;
}

// As `chunk`, but each part is a result of its own.
void constantChunkOp(Call& call) {
  const Operands parts = chunkOp(call);
  TSFUSER_CHECK(parts.size() == call.op().result_types.size(), "there are only {} chunks", parts.size());
  for (const Operand& part : parts) {
    call.give(part);
  }
}

void withoutHistoryOp(Call& call) {
  const Operand x = call.tensor(0);
  call.give(call.tracksGradientsOf({x.reals().value()}) ? x.detached() : x);
}

}  // namespace

void addViewRows(OpRows& rows) {
  const size_t first = rows.size();
  const auto one = [&](std::initializer_list<const char*> names, Operand (*view)(const Call&)) {
    for (const std::string name : names) {
      rows.push_back({"aten::" + name, OpKind::View, [view](Call& call) { call.give(view(call)); }});
    }
    return NewRows(rows, rows.size() - names.size());
  };
  const auto many = [&](std::initializer_list<const char*> names, Operands (*views)(const Call&)) {
    for (const std::string name : names) {
      rows.push_back({"aten::" + name, OpKind::View, [views](Call& call) { call.giveTensors(views(call)); }});
    }
  };

  one({"alias"}, [](const Call& call) { return aliased(call.tensor(0)); });
  one({"resolve_neg"}, [](const Call& call) { return call.tensor(0); });
  one({"resolve_conj"}, [](const Call& call) {
    const Operand x = call.tensor(0);
    return x.isConjugate() ? copied(x, likeStrides(x)) : x;
  });
  one({"detach"}, [](const Call& call) {
    return call.tensor(0).detached();
  }).with(&OpRow::on_integers, integer_rules::kSame);
  addRow(rows, {"tsfuser::without_history", OpKind::View, withoutHistoryOp});
  one({"atleast_1d"}, [](const Call& call) { return withRankOf(call.tensor(0), 1); });
  one({"atleast_2d"}, [](const Call& call) { return withRankOf(call.tensor(0), 2); });
  one({"contiguous"}, [](const Call& call) {
    return contiguous(call.tensor(0), call.formatOr(1, c10::MemoryFormat::Contiguous));
  }).with(&OpRow::may_copy, true);

  one({"slice.Tensor"}, sliceOp);
  one({"narrow"}, narrowOp);
  one({"diagonal"}, diagonalOp);
  one({"unfold"}, unfoldOp);
  one({"select.int"}, [](const Call& call) {
    const Operand x = call.tensor(0);
    return selected(x, wrapAxis(call.integer(1), x.rank()), call.index(2));
  });
  many({"chunk"}, chunkOp);
  many({"split", "split.Tensor", "split.sizes", "split_with_sizes"}, splitOp);
  many({"tensor_split.sections", "tensor_split.indices"}, tensorSplitOp);
  many({"unbind.int"}, unbindOp);
  rows.push_back({"prim::ConstantChunk", OpKind::View, constantChunkOp});

  one({"unsqueeze"}, [](const Call& call) {
    const Operand x = call.tensor(0);
    return unsqueezed(x, wrapAxis(call.integer(1), x.rank() + 1));
  });
  one({"squeeze", "squeeze.dim", "squeeze.dims"}, [](const Call& call) {
    const Operand x = call.tensor(0);
    return squeezed(x, call.size() == 1 ? axesInOrder(x.rank()) : axesAt(call, 1, x.rank()));
  });

  one({"permute"}, [](const Call& call) { return permuted(call.tensor(0), axesAt(call, 1, call.tensor(0).rank())); });
  one({"movedim.int", "movedim.intlist", "moveaxis.int", "moveaxis.intlist"}, moveAxesOp);
  one({"transpose.int", "swapaxes", "swapdims"}, [](const Call& call) {
    const Operand x = call.tensor(0);
    return transposed(x, call.axis(1, x.rank()), call.axis(2, x.rank()));
  });
  one({"t", "numpy_T", "numpy_T.a"}, [](const Call& call) {
    const Operand x = call.tensor(0);
    TSFUSER_CHECK(x.rank() <= 2, "a tensor of rank {} is not a matrix", x.rank());
    return transposed(x, 0, x.rank() == 2 ? 1 : 0);
  });
  one({"mT", "mT.a"}, [](const Call& call) {
    const Operand x = call.tensor(0);
    return transposed(x, wrapAxis(-2, x.rank()), x.rank() - 1);
  });

  one({"view", "_unsafe_view"}, [](const Call& call) { return viewedAs(call.tensor(0), call.indices(1)); });
  one({"view_as"}, [](const Call& call) { return viewedAs(call.tensor(0), call.operand(1).sizes()); });
  one({"reshape"}, [](const Call& call) {
    return reshaped(call.tensor(0), call.indices(1));
  }).with(&OpRow::may_copy, true);
  one({"reshape_as"}, [](const Call& call) {
    return reshaped(call.tensor(0), call.operand(1).sizes());
  }).with(&OpRow::may_copy, true);
  one({"ravel"}, [](const Call& call) {
    return viewedAs(contiguous(call.tensor(0), c10::MemoryFormat::Contiguous), {-1});
  }).with(&OpRow::may_copy, true);
  one({"flatten.using_ints"}, flattenOp).with(&OpRow::may_copy, true);
  one({"unflatten.int"}, unflattenOp);

  one({"expand", "broadcast_to"}, [](const Call& call) { return expanded(call.tensor(0), call.indices(1)); });
  one({"expand_as"}, [](const Call& call) { return expanded(call.tensor(0), call.operand(1).sizes()); });
  many({"broadcast_tensors"}, broadcastOp);

  for (size_t k = first; k < rows.size(); ++k) {
    rows[k].build_complex = rows[k].build;
  }
}

}  // namespace tsfuser
