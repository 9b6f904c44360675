#include "fuser/codegen/generate.h"

#include <fmt/ranges.h>

#include <algorithm>

#include "fuser/codegen/index_writer.h"
#include "fuser/ops/primitive_table.h"
#include "fuser/ops/scans.h"

namespace tsfuser::codegen {
namespace {

using lower::Block;
using lower::Buffer;
using lower::Element;
using lower::Statement;

// A launch dimension's variable in the generated source, and the built-in that it is read from.
struct LaunchVariable {
  ParallelType type;
  const char* name;
  const char* builtin;
};

constexpr std::array<LaunchVariable, 6> kLaunchVariables{{{ParallelType::BIDx, "block_x", "blockIdx.x"},
                                                          {ParallelType::BIDy, "block_y", "blockIdx.y"},
                                                          {ParallelType::BIDz, "block_z", "blockIdx.z"},
                                                          {ParallelType::TIDx, "thread_x", "threadIdx.x"},
                                                          {ParallelType::TIDy, "thread_y", "threadIdx.y"},
                                                          {ParallelType::TIDz, "thread_z", "threadIdx.z"}}};

bool isScalar(const Buffer& buffer) {
  return buffer.memory == MemoryType::Parameter || (buffer.memory == MemoryType::Local && buffer.size == 1);
}

bool onlyMoves(Op op) {
  return op == Op::Copy || op == Op::Cast || op == Op::Detach;
}

class Generator {
 public:
  explicit Generator(const lower::Kernel& kernel) : kernel_(kernel), indices_(kernel.index_type, out_) {
    for (const LaunchVariable& launch : kLaunchVariables) {
      indices_.name(kernel.launch.at(launch.type).variable, launch.name);
    }
    writeBlock(kernel.body);
  }

  KernelSource finish(const std::string& name, int64_t least_blocks) {
    KernelSource result;
    result.name = name;
    const std::string preamble = writePreamble();
    std::vector<std::string> declarations;
    for (const Buffer& buffer : kernel_.buffers) {
      if (used_.count(&buffer) != 0 &&
          (buffer.memory == MemoryType::Global || buffer.memory == MemoryType::Parameter)) {
        result.parameters.push_back(buffer.parameter);
        declarations.push_back(declaration(buffer));
      }
    }
    for (const IndexWriter::Declared& declared : indices_.parameters()) {
      result.parameters.push_back(declared.parameter);
      declarations.push_back(declared.declaration);
    }

    result.source = "#include \"tsfuser/base.cuh\"\n";
    for (const std::string& header : out_.headers()) {
      result.source += fmt::format("#include \"tsfuser/{}\"\n", header);
    }
    result.source +=
        fmt::format("\nextern \"C\" __global__ void __launch_bounds__({}) {}(\n    {}) {{\n{}{}}}\n",
                    launchBounds(least_blocks), name, fmt::join(declarations, ",\n    "), preamble, out_.text());
    for (size_t k = 0; k < result.grid.size(); ++k) {
      result.grid[k] = kernel_.launch.at(lower::kBlockTypes[k]).extent;
      result.block[k] = kernel_.launch.at(lower::kThreadTypes[k]).extent;
    }
    result.cluster = kernel_.cluster;
    result.shared_bytes = kernel_.shared_bytes;
    result.starts_early = kernel_.starts_early;
    result.vector_width = widest_vector_;
    return result;
  }

 private:
  static std::string declaration(const Buffer& buffer) {
    if (buffer.memory == MemoryType::Parameter) {
      return fmt::format("{} {}", typeName(buffer.dtype), buffer.name);
    }
    return fmt::format("Global<{}{}> {}", buffer.is_written ? "" : "const ", typeName(buffer.dtype), buffer.name);
  }

  std::string launchBounds(int64_t least_blocks) const {
    const Index threads = kernel_.threadsPerBlock();
    const int64_t most = threads.isConstant() ? threads.constant() : DeviceProperties().max_threads_per_block;
    return least_blocks == 0 ? std::to_string(most) : fmt::format("{}, {}", most, least_blocks);
  }

  std::string writePreamble() {
    SourceWriter preamble;
    if (kernel_.starts_early) {
      preamble.line(fmt::format("if (!awaitEarlierKernels({})) return;", kMostEarlyBlocks));
    }
    for (const LaunchVariable& launch : kLaunchVariables) {
      if (indices_.isUsed(kernel_.launch.at(launch.type).variable)) {
        preamble.line(fmt::format("const {} {} = {};", indices_.type(), launch.name, launch.builtin));
      }
    }
    for (const Buffer& buffer : kernel_.buffers) {
      if (used_.count(&buffer) != 0 && buffer.memory == MemoryType::Shared) {
        preamble.line(fmt::format("{0}* const {1} = ({0}*)(dynamicShared() + {2});", typeName(buffer.dtype),
                                  buffer.name, indices_.text(buffer.offset)));
      }
    }
    return preamble.text();
  }

  const std::string& nameOf(const Buffer* buffer) {
    used_.insert(buffer);
    return buffer->name;
  }

  std::string text(const Element& element) {
    if (element.buffer == nullptr) {
      const std::string number = spellNumber(element.number, element.literal_type);
      return number[0] == '-' ? "(" + number + ")" : number;
    }
    const std::string& name = nameOf(element.buffer);
    if (isScalar(*element.buffer)) {
      return name;
    }
    const std::string index = indices_.text(element.index);
    if (element.access == Element::Access::Coherent) {
      return fmt::format("loadCoherent({}, {})", name, index);
    }
    return fmt::format("{}[{}]", name, index);
  }

  std::string spell(Op op, const std::vector<std::string>& operands, const std::vector<DataType>& types,
                    DataType result, bool approximate) {
    Spelling spelling = spellOp(op, operands, types, result, approximate);
    if (spelling.header != nullptr) {
      out_.include(spelling.header);
    }
    return std::move(spelling.text);
  }

  // The right sides of the three kinds of assignment.

  std::string valueOf(const lower::Assign& assign) {
    std::vector<std::string> operands;
    std::vector<DataType> types;
    for (const Element& operand : assign.operands) {
      operands.push_back(text(operand));
      types.push_back(operand.dtype());
    }
    return spell(assign.op, operands, types, assign.target.dtype(), assign.approximate);
  }

  std::string valueOf(const lower::AssignIndex& assign) { return indices_.text(assign.value); }

  std::string valueOf(const lower::AssignChecked& assign) {
    out_.include("index.cuh");
    const std::string source = text(assign.source);
    const std::string extent = indices_.text(assign.extent);
    return fmt::format("checkIndex({}, {}, {})", source, extent, indices_.text(assign.predicate));
  }

  template <class Assignment>
  void writeAssignment(const Assignment& assign) {
    const std::string value = valueOf(assign);
    out_.line(fmt::format("{} = {};", text(assign.target), value));
  }

  // Declares the scalar `buffer` and gives it its value in one line, if `assign` is there and assigns to it.
  template <class Assignment>
  bool writeDefinition(const Buffer& buffer, const Assignment* assign) {
    if (assign == nullptr || assign->target.buffer != &buffer) {
      return false;
    }
    out_.line(fmt::format("{} {} = {};", typeName(buffer.dtype), buffer.name, valueOf(*assign)));
    return true;
  }

  // Writes the two statements as one line and returns true, if the first declares a scalar that the second assigns.
  bool writeAsOne(const Statement& first, const Statement& second) {
    const auto* allocate = first.as<lower::Allocate>();
    return allocate != nullptr && isScalar(*allocate->buffer) &&
           (writeDefinition(*allocate->buffer, second.as<lower::Assign>()) ||
            writeDefinition(*allocate->buffer, second.as<lower::AssignIndex>()) ||
            writeDefinition(*allocate->buffer, second.as<lower::AssignChecked>()));
  }

  void writeScope(const Block& block) {
    out_.indent();
    indices_.openScope();
    writeBlock(block);
    indices_.closeScope();
    out_.outdent();
  }

  void writeBlock(const Block& block) {
    for (size_t k = 0; k < block.size(); ++k) {
      if (k + 1 < block.size() && writeAsOne(block[k], block[k + 1])) {
        ++k;
      } else {
        std::visit([this](const auto& node) { this->write(node); }, block[k].node());
      }
    }
  }

  void write(const lower::Loop& loop) {
    const std::string extent = indices_.text(loop.extent);
    if (loop.type != ParallelType::Serial && loop.extent.isConstant()) {
      out_.line("#pragma unroll");
    }
    out_.line(fmt::format("for ({0} {1} = 0; {1} < {2}; ++{1}) {{", indices_.type(),
                          indices_.declare(loop.variable, "i"), extent));
    writeScope(loop.body);
    out_.line("}");
  }

  void write(const lower::If& test) {
    out_.line(fmt::format("if ({}) {{", indices_.text(test.predicate)));
    writeScope(test.body);
    if (!test.otherwise.empty()) {
      out_.line("} else {");
      writeScope(test.otherwise);
    }
    out_.line("}");
  }

  void write(const lower::Allocate& allocate) {
    const Buffer& buffer = *allocate.buffer;
    const char* start = buffer.is_zeroed ? " = {}" : "";
    out_.line(isScalar(buffer) ? fmt::format("{} {}{};", typeName(buffer.dtype), buffer.name, start)
                               : fmt::format("alignas(16) {} {}[{}]{};", typeName(buffer.dtype), buffer.name,
                                             buffer.size.constant(), start));
  }

  void write(const lower::Assign& assign) { writeAssignment(assign); }
  void write(const lower::AssignIndex& assign) { writeAssignment(assign); }
  void write(const lower::AssignChecked& assign) { writeAssignment(assign); }

  void write(const lower::Lookup& lookup) {
    const std::string source = text(lookup.source);
    out_.line(fmt::format("const {} {} = {};", indices_.type(), indices_.declare(lookup.variable, "k"), source));
  }

  void write(const lower::VectorCopy& copy) {
    const bool is_load = copy.target.isIn(MemoryType::Local);
    const Element& near = is_load ? copy.target : copy.source;
    const Element& far = is_load ? copy.source : copy.target;
    const std::string registers = "&" + text(near);
    const std::string memory = fmt::format("{}, {}", nameOf(far.buffer), indices_.text(far.index));
    const std::string test = copy.predicate == 1 ? "" : ", " + indices_.text(copy.predicate);
    out_.line(is_load ? fmt::format("loadVector<{}>({}, {}{});", copy.width, registers, memory, test)
                      : fmt::format("storeVector<{}>({}, {});", copy.width, memory, registers));
    widest_vector_ = std::max(widest_vector_, copy.width);
  }

  void write(const lower::Prefetch& prefetch) {
    out_.include("prefetch.cuh");
    out_.line(fmt::format("prefetch({}, {}, {});", nameOf(prefetch.source.buffer), indices_.text(prefetch.source.index),
                          indices_.text(prefetch.count)));
  }

  void write(const lower::AtomicAdd& add) {
    out_.include("atomic.cuh");
    const std::string index = indices_.text(add.target.index);
    out_.line(fmt::format("atomicAccumulate({}, {}, {}({}));", nameOf(add.target.buffer), index,
                          typeName(add.target.dtype()), text(add.source)));
  }

  void write(const lower::Shuffle& shuffle) {
    const std::string own = text(shuffle.target);
    if (shuffle.op == Op::Copy) {
      return out_.line(fmt::format("{0} = shuffleXor({0}, {1});", own, shuffle.first_bit));
    }
    const DataType dtype = shuffle.target.dtype();
    out_.line("#pragma unroll");
    out_.line(fmt::format("for (int mask = {}; mask < {}; mask *= 2) {{", shuffle.first_bit, shuffle.end_bit));
    out_.line(fmt::format("  const {} other = shuffleXor({}, mask);", typeName(dtype), own));
    out_.line(fmt::format("  {} = {};", own, spell(shuffle.op, {own, "other"}, {dtype, dtype}, dtype, false)));
    out_.line("}");
  }

  void write(const lower::Ticket& ticket) {
    out_.include("ticket.cuh");
    const std::string place = indices_.typed(ticket.counter.index);
    const std::string count = indices_.typed(ticket.blocks);
    out_.line(fmt::format("const bool {} = arrivesLast({}, {}, {}, {});", indices_.declare(ticket.is_last, "is_last"),
                          nameOf(ticket.counter.buffer), place, count, nameOf(ticket.flag)));
  }

  void write(const lower::KeepPacked& keep) {
    out_.include("reduce.cuh");
    out_.line(fmt::format("keepPacked({});", keep.buffer->name));
  }

  void write(const lower::Barrier&) { out_.line("__syncthreads();"); }
  void write(const lower::ClusterBarrier&) { out_.line("clusterSync();"); }
  void write(const lower::ClusterArrive&) { out_.line("clusterArrive();"); }
  void write(const lower::ClusterWait&) { out_.line("clusterWait();"); }

  void write(const lower::OpenMailbox& open) {
    out_.include("cluster.cuh");
    out_.line(fmt::format("openMailbox({});", nameOf(open.mailbox)));
  }

  void write(const lower::Send& send) {
    const std::string rank = indices_.text(send.receiver);
    const std::string place = indices_.text(send.target.index);
    out_.line(fmt::format("send({}, {}, {}, {}, {});", nameOf(send.mailbox), rank, nameOf(send.target.buffer), place,
                          text(send.source)));
  }

  void write(const lower::Receive& receive) {
    const std::string bytes = indices_.text(receive.bytes);
    out_.line(fmt::format("receive({}, {}, {});", nameOf(receive.mailbox), bytes, indices_.text(receive.earlier_uses)));
  }

  const lower::Kernel& kernel_;
  SourceWriter out_;
  IndexWriter indices_;
  std::unordered_set<const Buffer*> used_;
  int64_t widest_vector_ = 1;
};

}  // namespace

KernelSource generate(const lower::Kernel& kernel, const std::string& name, int64_t least_blocks) {
  return Generator(kernel).finish(name, least_blocks);
}

std::string kernelName(const Fusion& fusion) {
  constexpr size_t kMostOps = 4;
  constexpr int kWeightOfStructure = 1000;
  std::vector<std::pair<std::string, int>> ops;
  for (const TensorView* tensor : fusion.liveTensors()) {
    const Expr* expr = tensor->definition();
    std::pair<std::string, int> op;
    if (const Scan* function = generatedScan(*tensor)) {
      op = {function->name(), kWeightOfStructure};
    } else if (expr != nullptr && expr->kind == ExprKind::Reduce) {
      op = {expr->op == Op::Add ? "sum" : fmt::format("reduce_{}", opName(expr->op)), kWeightOfStructure};
    } else if (expr != nullptr && expr->kind == ExprKind::Write && expr->op == Op::Add) {
      op = {"scatter", kWeightOfStructure};
    } else if (expr != nullptr && expr->kind == ExprKind::Elementwise && !onlyMoves(expr->op)) {
      op = {expr->op == Op::Fma ? "mul_add" : opName(expr->op), opCost(expr->op)};
    }
    if (!op.first.empty() && std::count(ops.begin(), ops.end(), op) == 0) {
      ops.push_back(op);
    }
  }
  while (ops.size() > kMostOps) {
    const auto cheapest =
        std::min_element(ops.rbegin(), ops.rend(), [](const auto& a, const auto& b) { return a.second < b.second; });
    ops.erase(cheapest.base() - 1);
  }
  std::string name = ops.empty() ? "fused_copy" : "fused";
  for (const auto& op : ops) {
    name += "_" + op.first;
  }
  return name;
}

}  // namespace tsfuser::codegen
