#include "fuser/codegen/generate.h"

#include <fmt/ranges.h>

#include <algorithm>

#include "fuser/codegen/index_writer.h"
#include "fuser/ops/primitive_table.h"

namespace tsfuser::codegen {
namespace {

using lower::Block;
using lower::Buffer;
using lower::Element;
using lower::Statement;
using Kind = Statement::Kind;

constexpr std::array<const char*, 6> kLaunchNames{"block_x", "block_y", "block_z", "thread_x", "thread_y", "thread_z"};
constexpr std::array<const char*, 6> kLaunchValues{"blockIdx.x",  "blockIdx.y",  "blockIdx.z",
                                                   "threadIdx.x", "threadIdx.y", "threadIdx.z"};

size_t launchNumber(ParallelType type) {
  return static_cast<size_t>(type) - static_cast<size_t>(ParallelType::BIDx);
}

bool isScalar(const Buffer& buffer) {
  return buffer.memory == MemoryType::Parameter || (buffer.memory == MemoryType::Local && buffer.size == 1);
}

class Generator {
 public:
  explicit Generator(const lower::Kernel& kernel) : kernel_(kernel), indices_(kernel.index_type, out_) {
    for (const auto& [type, dimension] : kernel.launch) {
      indices_.name(dimension.variable, kLaunchNames.at(launchNumber(type)));
    }
    write(kernel.body);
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
    result.vector_width = widest_move_;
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
    for (const auto& [type, dimension] : kernel_.launch) {
      if (indices_.isUsed(dimension.variable)) {
        preamble.line(fmt::format("const {} {} = {};", indices_.type(), kLaunchNames.at(launchNumber(type)),
                                  kLaunchValues.at(launchNumber(type))));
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

  // The right side of a statement that sets its target.
  std::string valueOf(const Statement& each) {
    if (each.kind == Kind::Evaluate) {
      return indices_.text(each.value);
    }
    std::vector<std::string> operands;
    std::vector<DataType> types;
    for (const Element& operand : each.operands) {
      operands.push_back(text(operand));
      types.push_back(operand.dtype());
    }
    if (each.kind == Kind::Check) {
      out_.include("index.cuh");
      const std::string extent = indices_.text(each.value);
      return fmt::format("checkIndex({}, {}, {})", operands[0], extent, indices_.text(each.condition));
    }
    return spell(each.op, operands, types, each.target.dtype(), each.approximate);
  }

  void writeScope(const Block& block) {
    out_.indent();
    indices_.openScope();
    write(block);
    indices_.closeScope();
    out_.outdent();
  }

  void write(const Block& block) {
    for (auto each = block.begin(); each != block.end(); ++each) {
      const auto next = each + 1;
      const bool is_defined_at_once =
          each->kind == Kind::Allocate && isScalar(*each->target.buffer) && next != block.end() &&
          next->target.buffer == each->target.buffer &&
          (next->kind == Kind::Assign || next->kind == Kind::Evaluate || next->kind == Kind::Check);
      if (is_defined_at_once) {
        const Buffer& buffer = *(++each)->target.buffer;
        out_.line(fmt::format("{} {} = {};", typeName(buffer.dtype), buffer.name, valueOf(*each)));
      } else {
        write(*each);
      }
    }
  }

  void writeLoop(const Statement& loop) {
    const std::string extent = indices_.text(loop.value);
    if (loop.loop_type != ParallelType::Serial && loop.value.isConstant()) {
      out_.line("#pragma unroll");
    }
    out_.line(fmt::format("for ({0} {1} = 0; {1} < {2}; ++{1}) {{", indices_.type(),
                          indices_.declare(loop.variable, "i"), extent));
    writeScope(loop.body);
    out_.line("}");
  }

  void writeIf(const Statement& test) {
    out_.line(fmt::format("if ({}) {{", indices_.text(test.value)));
    writeScope(test.body);
    if (!test.otherwise.empty()) {
      out_.line("} else {");
      writeScope(test.otherwise);
    }
    out_.line("}");
  }

  void writeMove(const Statement& move) {
    const bool is_load = move.target.isIn(MemoryType::Local);
    const Element& near = is_load ? move.target : move.operands[0];
    const Element& far = is_load ? move.operands[0] : move.target;
    const std::string registers = "&" + text(near);
    const std::string memory = fmt::format("{}, {}", nameOf(far.buffer), indices_.text(far.index));
    out_.line(is_load ? fmt::format("loadVector<{}>({}, {});", move.count, registers, memory)
                      : fmt::format("storeVector<{}>({}, {});", move.count, memory, registers));
    widest_move_ = std::max(widest_move_, move.count);
  }

  void writeShuffle(const Statement& shuffle) {
    const std::string own = text(shuffle.target);
    const DataType dtype = shuffle.target.dtype();
    out_.line("#pragma unroll");
    out_.line(fmt::format("for (int mask = {}; mask < {}; mask *= 2) {{", shuffle.value.constant(), shuffle.count));
    out_.line(fmt::format("  const {} other = shuffleXor({}, mask);", typeName(dtype), own));
    out_.line(fmt::format("  {} = {};", own, spell(shuffle.op, {own, "other"}, {dtype, dtype}, dtype, false)));
    out_.line("}");
  }

  void writeTicket(const Statement& ticket) {
    out_.include("ticket.cuh");
    const std::string place = indices_.typed(ticket.operands[0].index);
    const std::string count = indices_.typed(ticket.value);
    out_.line(fmt::format("const bool {} = arrivesLast({}, {}, {}, {});", indices_.declare(ticket.variable, "is_last"),
                          nameOf(ticket.operands[0].buffer), place, count, nameOf(ticket.target.buffer)));
  }

  void writeSend(const Statement& send) {
    const std::string rank = indices_.text(send.value);
    const std::string place = indices_.text(send.target.index);
    out_.line(fmt::format("send({}, {}, {}, {}, {});", nameOf(send.operands[1].buffer), rank,
                          nameOf(send.target.buffer), place, text(send.operands[0])));
  }

  void write(const Statement& each) {
    const Buffer* buffer = each.target.buffer;
    switch (each.kind) {
      case Kind::Loop:
        return writeLoop(each);
      case Kind::If:
        return writeIf(each);
      case Kind::Move:
        return writeMove(each);
      case Kind::Shuffle:
        return writeShuffle(each);
      case Kind::Ticket:
        return writeTicket(each);
      case Kind::Allocate: {
        const char* start = buffer->is_zeroed ? " = {}" : "";
        return out_.line(isScalar(*buffer) ? fmt::format("{} {}{};", typeName(buffer->dtype), buffer->name, start)
                                           : fmt::format("alignas(16) {} {}[{}]{};", typeName(buffer->dtype),
                                                         buffer->name, buffer->size.constant(), start));
      }
      case Kind::Bind:
        return out_.line(fmt::format("const {0} {2} = {1};", indices_.type(), text(each.operands[0]),
                                     indices_.declare(each.variable, "k")));
      case Kind::AtomicAdd: {
        out_.include("atomic.cuh");
        const std::string index = indices_.text(each.target.index);
        return out_.line(fmt::format("atomicAccumulate({}, {}, {}({}));", nameOf(buffer), index,
                                     typeName(buffer->dtype), text(each.operands[0])));
      }
      case Kind::KeepPacked:
        out_.include("reduce.cuh");
        return out_.line(fmt::format("keepPacked({});", buffer->name));
      case Kind::Barrier:
        return out_.line("__syncthreads();");
      case Kind::OpenMailbox:
        out_.include("cluster.cuh");
        return out_.line(fmt::format("openMailbox({});", nameOf(buffer)));
      case Kind::Send:
        return writeSend(each);
      case Kind::Receive: {
        const std::string bytes = indices_.text(each.value);
        return out_.line(fmt::format("receive({}, {}, {});", nameOf(buffer), bytes, indices_.text(each.target.index)));
      }
      case Kind::ClusterBarrier:
        return out_.line("clusterSync();");
      case Kind::ClusterArrive:
        return out_.line("clusterArrive();");
      case Kind::ClusterWait:
        return out_.line("clusterWait();");
      case Kind::Assign:
      case Kind::Evaluate:
      case Kind::Check:
        break;
    }
    const std::string value = valueOf(each);
    out_.line(fmt::format("{} = {};", text(each.target), value));
  }

  const lower::Kernel& kernel_;
  SourceWriter out_;
  IndexWriter indices_;
  std::unordered_set<const Buffer*> used_;
  int64_t widest_move_ = 1;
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
    if (expr != nullptr && expr->kind == ExprKind::Reduce) {
      op = {expr->op == Op::Add ? "sum" : fmt::format("reduce_{}", opName(expr->op)), kWeightOfStructure};
    } else if (expr != nullptr && expr->kind == ExprKind::Write && expr->op == Op::Add) {
      op = {"scatter", kWeightOfStructure};
    } else if (expr != nullptr && expr->kind == ExprKind::Elementwise && expr->op > Op::Detach) {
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
