// The ops on lists. A build is reused only for calls at which its lists have the same lengths.

#include <ATen/core/jit_type.h>

#include <numeric>

#include "jit_pass/builder/call.h"
#include "jit_pass/ops/op_table.h"

namespace tsfuser {
namespace {

constexpr int64_t kLongestList = 4096;

void giveList(Call& call, SymbolicValues elements) {
  const c10::TypePtr element_type = call.op().result_types.at(0)->containedType(0);
  call.give(SymbolicValue::list(call.definition(), std::move(elements), element_type));
}

void copyOp(Call& call) {
  giveList(call, call.argument(0).elements());
}

void sumOp(Call& call) {
  const Indices terms = call.indices(0);
  call.giveInteger(std::accumulate(terms.begin(), terms.end(), Index(0)));
}

void unpackOp(Call& call) {
  const SymbolicValues& elements = call.argument(0).elements();
  TSFUSER_CHECK(elements.size() == call.op().result_types.size(), "the list has {} elements", elements.size());
  for (const SymbolicValue& element : elements) {
    call.give(element);
  }
}

void itemOp(Call& call) {
  // A position that changes, as in a loop over a list of numbers, must not cost a build each time.
  if (!call.argument(1).isLiteral() && call.op().result_types.at(0)->isSubtypeOf(*c10::NumberType::get())) {
    call.runOnHost();
    return;
  }
  TSFUSER_SUPPORT(call.argument(1).isLiteral(), "the position in the list may change");
  const SymbolicValues& elements = call.argument(0).elements();
  call.give(elements[wrapAxis(call.integer(1), static_cast<int>(elements.size()))]);
}

void sliceOp(Call& call) {
  const SymbolicValues& elements = call.argument(0).elements();
  const auto size = static_cast<int64_t>(elements.size());
  const int64_t step = call.integer(3);
  if (step == -1 && call.isNone(1) && call.isNone(2)) {
    giveList(call, {elements.rbegin(), elements.rend()});
    return;
  }
  TSFUSER_SUPPORT(step > 0, "a part of a list is taken backwards");
  const auto [start, length] =
      sliceBounds(size, call.isNone(1) ? 0 : call.integer(1), call.isNone(2) ? size : call.integer(2), step);
  SymbolicValues kept;
  for (int64_t k = 0; k < length.constant(); ++k) {
    kept.push_back(elements[start.constant() + k * step]);
  }
  giveList(call, std::move(kept));
}

void joinOp(Call& call) {
  SymbolicValues elements = call.argument(0).elements();
  const SymbolicValues& more = call.argument(1).elements();
  elements.insert(elements.end(), more.begin(), more.end());
  giveList(call, std::move(elements));
}

void repeatOp(Call& call) {
  const size_t list_at = call.argument(0).isList() ? 0 : 1;
  const SymbolicValues& once = call.argument(list_at).elements();
  const int64_t count = call.integer(1 - list_at);
  TSFUSER_SUPPORT(count >= 0 && count <= kLongestList, "a list is repeated {} times", count);
  SymbolicValues elements;
  for (int64_t k = 0; k < count; ++k) {
    elements.insert(elements.end(), once.begin(), once.end());
  }
  giveList(call, std::move(elements));
}

Index areEqual(const Call& call) {
  const Indices a = call.indices(0);
  const Indices b = call.indices(1);
  Indices same = {a.size() == b.size() ? 1 : 0};
  for (size_t k = 0; k < std::min(a.size(), b.size()); ++k) {
    same.push_back(equal(a[k], b[k]));
  }
  return allOf(same);
}

void sizeIfNotEqualOp(Call& call) {
  if (sameSizes(call.indices(0), call.indices(1))) {
    call.giveLiteral({});
  } else {
    call.give(call.argument(0));
  }
}

void broadcastSizesOp(Call& call) {
  Indices sizes;
  for (size_t k = 0; k < call.size(); ++k) {
    Indices own = call.indices(k);
    std::transform(own.begin(), own.end(), own.begin(), settleSize);
    sizes = broadcastSizes(sizes, own);
  }
  call.giveIntegers(sizes);
}

}  // namespace

void addListRows(OpRows& rows) {
  const OpRows own = {
      {"prim::ListConstruct", OpKind::Host, [](Call& call) { giveList(call, call.arguments()); }},
      {"prim::ListUnpack", OpKind::Host, unpackOp},
      {"aten::list.t", OpKind::Host, copyOp},
      {"aten::copy.t", OpKind::Host, copyOp},
      {"aten::sum.int", OpKind::Host, sumOp},
      {"aten::len.t", OpKind::Host,
       [](Call& call) { call.giveInteger(static_cast<int64_t>(call.argument(0).elements().size())); }},
      {"aten::__getitem__.t", OpKind::Host, itemOp},
      {"aten::slice.t", OpKind::Host, sliceOp},
      {"aten::add.t", OpKind::Host, joinOp},
      {"aten::mul.left_t", OpKind::Host, repeatOp},
      {"aten::mul.right_", OpKind::Host, repeatOp},
      {"aten::eq.int_list", OpKind::Host,
       [](Call& call) { call.give(SymbolicValue::condition(call.definition(), areEqual(call))); }},
      {"aten::ne.int_list", OpKind::Host,
       [](Call& call) { call.give(SymbolicValue::condition(call.definition(), negation(areEqual(call)))); }},
      {"aten::_size_if_not_equal", OpKind::Host, sizeIfNotEqualOp},
      {"aten::_infer_size", OpKind::Host, broadcastSizesOp},
      {"prim::BroadcastSizes", OpKind::Host, broadcastSizesOp},
  };
  rows.insert(rows.end(), own.begin(), own.end());
}

}  // namespace tsfuser
