// Each struct is taken apart by a structured binding, so that this file stops compiling when one gains a member.

#include "fuser/archive/compilation_archive.h"

#include <algorithm>

#include "fuser/archive/records.h"
#include "fuser/error.h"
#include "fuser/ir/index_sort.h"
#include "fuser/ir/sparse_matrix.h"
#include "fuser/ops/library.h"
#include "fuser/ops/scans.h"

namespace tsfuser::archive {
namespace {

using Functions = std::vector<std::shared_ptr<const LibraryFunction>>;

class FusionDescriber {
 public:
  FusionDescriber(Writer& out, Functions& functions) : out_(out), functions_(functions) {}

  void describe(const CompileOptions& options) {
    const auto& [device, contract, deterministic, dump_ir, dump_kernel_graph] = options;
    const auto& [multiprocessors, block, threads, registers, shared_bytes, cluster, parameter_bytes, fast_doubles,
                 tf32] = device;
    out_.write(multiprocessors, block, threads, registers, shared_bytes, cluster, parameter_bytes, fast_doubles, tf32);
    out_.write(contract, deterministic, dump_ir, dump_kernel_graph);
  }

  void describe(const Fusion& fusion) {
    for (const Tensors& tensors : {fusion.inputs(), fusion.liveTensors()}) {
      out_.write(tensors.size());
      for (const TensorView* tensor : tensors) {
        describe(*tensor);
      }
    }
    name(fusion.outputs());
    out_.write(fusion.indices().guards());
  }

 private:
  void name(const Tensors& tensors) {
    out_.write(tensors.size());
    for (const TensorView* tensor : tensors) {
      out_.write(tensor->id());
    }
  }

  void describe(const TensorView& tensor) {
    out_.write(tensor.id(), tensor.dtype(), tensor.memoryType(), tensor.uses().size());
    for (const Domain* axes : {&tensor.root(), &tensor.logical()}) {
      out_.write(axes->size());
      for (const IterDomain* axis : *axes) {
        out_.write(axis->type(), axis->size());
      }
    }
    const auto& [strides, contiguity, alignment] = tensor.layout();
    out_.write(strides, alignment, contiguity.size());
    for (const std::optional<bool>& flag : contiguity) {
      out_.write(flag.has_value(), flag.value_or(false));
    }
    describeIfAny(tensor.definition());
  }

  void describe(const Expr& expr) {
    const auto& [kind, op, operands, output, number, new_axes, map, inverse, approximate, deferred_rounding, call,
                 result, matrix] = expr;
    out_.write(kind, op, output->id(), number.index(), new_axes, approximate, deferred_rounding.has_value(),
               deferred_rounding.value_or(DataType::Float), result);
    std::visit([&](auto value) { out_.write(value); }, number);
    name(operands);
    describe(map);
    describeIfAny(inverse ? &*inverse : nullptr);
    describeIfAny(call.get());
    describeIfAny(matrix.get());
  }

  void describe(const IndexMap& map) {
    const auto& [coordinates, predicate] = map.result();
    out_.write(map.parameters(), coordinates, predicate);
  }

  void describe(const LibraryCall& call) {
    const auto& [function, operands, result_orders, with_epilogue] = call;
    const auto [entry, is_new] = calls_.emplace(&call, functions_.size());
    if (is_new) {
      functions_.push_back(function);
      if (with_epilogue != nullptr) {
        functions_.push_back(with_epilogue);
      }
    }
    // Two calls may share a function, and then a compilation cannot tell them apart.
    const auto first_use = std::find(functions_.begin(), functions_.end(), function) - functions_.begin();
    out_.write(entry->second, first_use, function->name(), with_epilogue != nullptr,
               dynamic_cast<const MatrixProduct*>(function.get()) != nullptr, result_orders, operands.size());
    const auto* scanning = dynamic_cast<const Scan*>(function.get());
    out_.write(scanning != nullptr);
    if (scanning != nullptr) {
      out_.write(scanning->kind, scanning->axis, scanning->is_reversed, scanning->is_generated);
    }
    for (const auto& [accepts, order] : operands) {
      out_.write(accepts, order);
    }
  }

  void describe(const SparseMatrix& matrix) {
    const auto& [rows, columns] = matrix;
    out_.write(columns, rows.size());
    for (const std::vector<SparseMatrix::Entry>& row : rows) {
      out_.write(row.size());
      for (const auto& [column, value] : row) {
        out_.write(column, value);
      }
    }
  }

  template <typename Part>
  void describeIfAny(const Part* part) {
    out_.write(part != nullptr);
    if (part != nullptr) {
      describe(*part);
    }
  }

  Writer& out_;
  Functions& functions_;
  std::unordered_map<const LibraryCall*, size_t> calls_;
};

// Writing and reading go through one list of a compilation's members, and these two give that list their own meaning.
struct Saving {
  template <typename... Values>
  void values(const Values&... all) {
    out.write(all...);
  }
  template <typename Value>
  void count(const std::vector<Value>& list) {
    out.write(list.size());
  }
  void presence(const std::optional<Parameter>& buffer) { out.write(buffer.has_value()); }
  // The compiler adds no function but sorts.
  void function(const std::shared_ptr<const LibraryFunction>& function) {
    const auto position = std::find(functions.begin(), functions.end(), function);
    out.write(position - functions.begin());
    if (position == functions.end()) {
      out.write(dynamic_cast<const IndexSort&>(*function).method);
    }
  }

  Writer out;
  const Functions& functions;
};

struct Loading {
  template <typename... Values>
  void values(Values&... all) {
    in.read(all...);
  }
  template <typename Value>
  void count(std::vector<Value>& list) {
    list.resize(in.integer());
  }
  void presence(std::optional<Parameter>& buffer) {
    buffer = in.integer() != 0 ? std::optional(Parameter()) : std::nullopt;
  }
  void function(std::shared_ptr<const LibraryFunction>& function) {
    const auto position = static_cast<size_t>(in.integer());
    function = position < functions.size() ? functions[position]
                                           : std::make_shared<IndexSort>(static_cast<IndexSort::Method>(in.integer()));
  }

  Reader in;
  const Functions& functions;
};

template <typename Way, typename Whole>
void transfer(Way& way, Whole& compilation) {
  const auto transferParameter = [&](auto& parameter) {
    auto& [kind, number, value] = parameter;
    way.values(kind, number, value);
  };
  auto& [kernels, library_steps, scratch_bytes] = compilation;
  way.values(scratch_bytes);
  way.count(kernels);
  for (auto& [name, source, scheduler, vector_width, parameters, grid, block, cluster, shared_bytes, starts_early,
              bytes_moved, reason] : kernels) {
    way.values(name, source, scheduler, vector_width, shared_bytes, starts_early, bytes_moved, reason);
    for (size_t k = 0; k < grid.size(); ++k) {
      way.values(grid[k], block[k], cluster[k]);
    }
    way.count(parameters);
    std::for_each(parameters.begin(), parameters.end(), transferParameter);
  }
  way.count(library_steps);
  for (auto& [function, operands, results, kernels_before] : library_steps) {
    way.function(function);
    way.values(kernels_before);
    for (auto* tensors : {&operands, &results}) {
      way.count(*tensors);
      for (auto& [buffer, dtype, sizes, strides, offset] : *tensors) {
        way.values(dtype, sizes, strides, offset);
        way.presence(buffer);
        if (buffer) {
          transferParameter(*buffer);
        }
      }
    }
  }
}

}  // namespace

CompilationArchive::CompilationArchive(const Fusion& fusion, const CompileOptions& options)
    : context_(fusion.indices()), earlier_guards_(context_.guards().size()) {
  Writer out({}, /*exact_hints=*/options.deterministic);
  FusionDescriber describer(out, functions_);
  describer.describe(options);
  describer.describe(fusion);
  symbols_ = out.symbols();
  key_ = out.take();
}

std::string CompilationArchive::write(const Compilation& compilation) const {
  Saving saving{Writer(symbols_), functions_};
  const Indices& guards = context_.guards();
  saving.values(Indices(guards.begin() + static_cast<std::ptrdiff_t>(earlier_guards_), guards.end()));
  transfer(saving, compilation);
  TSFUSER_ASSERT(saving.out.symbols().size() == symbols_.size(), "a compilation has a symbol that its Fusion lacks");
  return saving.out.take();
}

std::optional<Compilation> CompilationArchive::read(std::string_view text) const {
  Loading loading{Reader(text, symbols_), functions_};
  Indices guards;
  loading.values(guards);
  if (std::any_of(guards.begin(), guards.end(), [](const Index& guard) { return guard.hint() == 0; })) {
    return std::nullopt;
  }
  for (const Index& guard : guards) {
    context_.addGuard(guard);
  }
  Compilation compilation;
  transfer(loading, compilation);
  return compilation;
}

}  // namespace tsfuser::archive
