// The tensors, sizes and ints that a Definition takes from its arguments.

#include "fuser/ops/inputs.h"

#include "fuser/error.h"
#include "fuser/ir/layout.h"
#include "kernel_cache/arguments/signature.h"
#include "kernel_cache/definition/state.h"

namespace tsfuser {

Index Definition::State::bind(const IntegerSource& source) {
  const int64_t value = source.read(arguments);
  const std::optional<SizePolicy::SizeClass> size_class = policy.classOf(source);
  if (!size_class && source.kind == IntegerSource::Kind::Size) {
    return value;  // it is 0 or 1, which the variant's signature fixes
  }
  const auto [place, is_new] = bound.try_emplace(source, value);
  if (!is_new) {
    return place->second;
  }
  Index& index = place->second;
  if (!size_class) {
    index = isHugeInteger(value) ? Index(value) : record.fusion.indices().symbol(value);
  } else if (size_class->is_symbolic) {
    const auto [symbol, is_first] = class_symbols.try_emplace(size_class->number);
    if (is_first) {
      symbol->second = record.fusion.indices().symbol(value, 2);
      if (size_class->is_guess) {
        guessed_symbols.insert(symbol->second);
      }
      // The symbol is declared to be 2 or more. For a size, the variant's signature sees to that. An int needs a guard.
      if (source.kind != IntegerSource::Kind::Size) {
        const Index any = record.fusion.indices().symbol(value);
        record.argument_integers.push_back({source, any});
        holds(any >= 2);
      }
    }
    index = symbol->second;
  }
  record.argument_integers.push_back({source, index});
  return index;
}

TensorView* Definition::tensor(size_t k) {
  if (state_->tensors.at(k) == nullptr) {
    auto [sizes, layout] = describe(k);
    addTensor(k, sizes, std::move(layout));
  }
  return state_->tensors[k];
}

std::pair<Indices, Layout> Definition::describe(size_t k, const std::optional<Indices>& given) {
  TSFUSER_SUPPORT(isDefinedTensor(state_->arguments.at(k)), "argument {} is not a tensor", k);
  const at::Tensor& tensor = state_->arguments[k].toTensor();
  useDevice(tensor.device());
  TSFUSER_SUPPORT(alignmentOf(tensor) >= sizeOf(toDataType(tensor.scalar_type())),
                  "the elements of argument {} are not aligned", k);
  const int argument = static_cast<int>(k);
  const int rank = static_cast<int>(tensor.dim());
  TSFUSER_CHECK(!given || static_cast<int>(given->size()) == rank, "argument {} has rank {}, not {}", k, rank,
                given->size());

  Indices sizes;
  for (int axis = 0; axis < rank; ++axis) {
    const IntegerSource source{IntegerSource::Kind::Size, argument, axis};
    sizes.push_back(given ? (*given)[axis] : state_->bind(source));
    if (given) {
      TSFUSER_CHECK(tensor.size(axis) == sizes.back().hint(), "axis {} of argument {} has size {}, not {}", axis, k,
                    tensor.size(axis), sizes.back().hint());
      state_->record.argument_integers.push_back({source, sizes.back()});
    }
  }

  Indices strides(rank, 0);
  std::vector<bool> is_broadcast(rank, true);
  Index dense_stride = 1;
  const TensorPattern pattern = patternOf(tensor);
  for (auto entry = pattern.rbegin(); entry != pattern.rend(); ++entry) {
    const int axis = entry->axis;
    if (entry->kind == AxisPattern::Kind::One || entry->kind == AxisPattern::Kind::Expanded) {
      continue;
    }
    is_broadcast[axis] = false;
    strides[axis] = entry->is_dense ? dense_stride : fusion().indices().symbol(tensor.stride(axis), 1);
    if (!entry->is_dense) {
      state_->record.argument_integers.push_back({{IntegerSource::Kind::Stride, argument, axis}, strides[axis]});
    }
    dense_stride = entry->kind == AxisPattern::Kind::Empty ? strides[axis] : strides[axis] * sizes[axis];
  }
  Layout layout = layoutOf(sizes, std::move(strides), is_broadcast);
  layout.alignment = alignmentOf(tensor);
  return {std::move(sizes), std::move(layout)};
}

TensorView* Definition::addTensor(size_t k, const Indices& sizes, Layout layout) {
  const FusionGuard scope(&fusion());
  const DataType dtype = toDataType(state_->arguments[k].toTensor().scalar_type());
  TensorView* input = makeStridedTensor(sizes, std::move(layout), dtype);
  fusion().addInput(input);
  state_->record.inputs.push_back({InputSource::Kind::Tensor, static_cast<int>(k), dtype});
  return state_->tensors.at(k) = input;
}

void Definition::allowTables(const std::vector<int>& arguments) {
  for (const int k : arguments) {
    if (record().changed_tables.count(k) == 0) {
      record().table_candidates.insert(k);
    }
  }
}

Contractions& Definition::contractions() {
  return state_->contractions;
}

Index Definition::symbol(size_t k, int64_t lowest) {
  const Index symbol = fusion().indices().symbol(state_->arguments.at(k).toInt(), lowest);
  state_->record.argument_integers.push_back({{IntegerSource::Kind::Integer, static_cast<int>(k), 0}, symbol});
  return symbol;
}

}  // namespace tsfuser
