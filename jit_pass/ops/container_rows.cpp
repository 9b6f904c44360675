// The ops on tuples and dicts, and those that change a list. Such a container is made and dropped inside one group, so
// it exists only while the group is built. Its keys and its length are the same at every call that the build serves.

#include <ATen/core/jit_type.h>

#include "jit_pass/builder/call.h"
#include "jit_pass/ops/op_table.h"

namespace tsfuser {
namespace {

// A tuple is held as the list of its elements, and a dict as the list of its (key, value) tuples.
SymbolicValue tupleOf(const Call& call, SymbolicValues elements) {
  return SymbolicValue::list(call.definition(), std::move(elements), c10::AnyType::get());
}

const SymbolicValue& keyOf(const SymbolicValue& item) {
  return item.elements()[0];
}

const SymbolicValue& valueOf(const SymbolicValue& item) {
  return item.elements()[1];
}

// Null if the dict has no such key.
SymbolicValue* findItem(const SymbolicValue& dict, const SymbolicValue& key) {
  const c10::IValue wanted = key.pin();
  for (SymbolicValue& item : dict.changeableElements()) {
    if (keyOf(item).pin() == wanted) {
      return &item;
    }
  }
  return nullptr;
}

void store(const Call& call, const SymbolicValue& dict, const SymbolicValue& key, const SymbolicValue& value) {
  SymbolicValue item = tupleOf(call, {SymbolicValue::literal(call.definition(), key.pin()), value});
  if (SymbolicValue* known = findItem(dict, key)) {
    *known = std::move(item);
  } else {
    dict.changeableElements().push_back(std::move(item));
  }
}

void makeDictOp(Call& call) {
  const SymbolicValue dict = tupleOf(call, {});
  for (size_t k = 0; k < call.size(); k += 2) {
    store(call, dict, call.argument(k), call.argument(k + 1));
  }
  call.give(dict);
}

void readDictOp(Call& call) {
  const SymbolicValue* item = findItem(call.argument(0), call.argument(1));
  TSFUSER_CHECK(item != nullptr, "the dict has no such key");
  call.give(valueOf(*item));
}

void storeInDictOp(Call& call) {
  store(call, call.argument(0), call.argument(1), call.argument(2));
}

void containsOp(Call& call) {
  call.giveLiteral(findItem(call.argument(0), call.argument(1)) != nullptr);
}

void getOp(Call& call) {
  if (const SymbolicValue* item = findItem(call.argument(0), call.argument(1))) {
    call.give(valueOf(*item));
  } else {
    call.give(call.size() > 2 ? call.argument(2) : SymbolicValue::literal(call.definition(), {}));
  }
}

void lengthOp(Call& call) {
  call.giveInteger(static_cast<int64_t>(call.argument(0).elements().size()));
}

void copyOp(Call& call) {
  call.give(tupleOf(call, call.argument(0).elements()));
}

// Gives the list of one `part` of each item.
auto listOfParts(const SymbolicValue& (*part)(const SymbolicValue&)) {
  return [part](Call& call) {
    const SymbolicValues& items = call.argument(0).elements();
    SymbolicValues parts;
    std::transform(items.begin(), items.end(), std::back_inserter(parts), part);
    call.give(SymbolicValue::list(call.definition(), std::move(parts), call.op().result_types.at(0)->containedType(0)));
  };
}

size_t positionIn(const Call& call) {
  return wrapAxis(call.integer(1), static_cast<int>(call.argument(0).elements().size()));
}

void unpackTupleOp(Call& call) {
  for (const SymbolicValue& element : call.argument(0).elements()) {
    call.give(element);
  }
}

void appendOp(Call& call) {
  call.argument(0).changeableElements().push_back(call.argument(1));
  call.give(call.argument(0));
}

void storeInListOp(Call& call) {
  call.argument(0).changeableElements().at(positionIn(call)) = call.argument(2);
  call.give(call.argument(0));
}

}  // namespace

void addContainerRows(OpRows& rows) {
  const auto add = [&](Schemas schemas, const std::function<void(Call&)>& build) {
    for (const char* schema : schemas) {
      rows.push_back({schema, OpKind::Host, build});
    }
  };
  add({"prim::TupleConstruct"}, [](Call& call) { call.give(tupleOf(call, call.arguments())); });
  add({"prim::TupleUnpack"}, unpackTupleOp);
  add({"prim::TupleIndex"}, [](Call& call) { call.give(call.argument(0).elements().at(positionIn(call))); });

  add({"aten::append.t"}, appendOp);
  add({"aten::_set_item.t"}, storeInListOp);

  add({"prim::DictConstruct"}, makeDictOp);
  add({"aten::__getitem__.Dict_str", "aten::__getitem__.Dict_int"}, readDictOp);
  add({"aten::_set_item.str", "aten::_set_item.int"}, storeInDictOp);
  add({"aten::__contains__.str", "aten::__contains__.int"}, containsOp);
  add({"aten::get.str", "aten::get.int", "aten::get.default_str", "aten::get.default_int"}, getOp);
  add({"aten::len.Dict_str", "aten::len.Dict_int"}, lengthOp);
  add({"aten::copy.Dict_str", "aten::copy.Dict_int", "aten::items.str", "aten::items.int"}, copyOp);
  add({"aten::keys.str", "aten::keys.int"}, listOfParts(keyOf));
  add({"aten::values.str", "aten::values.int"}, listOfParts(valueOf));
}

}  // namespace tsfuser
