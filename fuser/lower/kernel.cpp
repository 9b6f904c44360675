#include "fuser/lower/kernel.h"

namespace tsfuser::lower {

Buffer* Kernel::addLocal(std::string name, DataType dtype, const Index& size) {
  Buffer& buffer = buffers.emplace_back();
  buffer.name = std::move(name);
  buffer.dtype = dtype;
  buffer.size = size;
  return &buffer;
}

Buffer* Kernel::addShared(std::string name, DataType dtype, const Index& size) {
  Buffer* buffer = addLocal(std::move(name), dtype, size);
  buffer->memory = MemoryType::Shared;
  buffer->offset = shared_bytes;
  shared_bytes = shared_bytes + ceilDiv(size * sizeOf(dtype), kMaxVectorBytes) * kMaxVectorBytes;
  return buffer;
}

Index Kernel::threadsPerBlock() const {
  Index threads = 1;
  for (const ParallelType type : kThreadTypes) {
    threads = threads * launch.at(type).extent;
  }
  return threads;
}

Element literal(const Number& number, DataType dtype) {
  Element element;
  element.number = convertNumber(number, dtype);
  element.literal_type = dtype;
  return element;
}

Statement statement(Statement::Kind kind, Element target, std::vector<Element> operands, Op op) {
  Statement result;
  result.kind = kind;
  result.target = target;
  result.operands = std::move(operands);
  result.op = op;
  return result;
}

Statement assign(Element target, std::vector<Element> operands, Op op) {
  return statement(Statement::Kind::Assign, target, std::move(operands), op);
}

Statement transfer(const Element& registers, const Element& memory, int64_t count, bool is_load) {
  Statement copy = assign(is_load ? registers : memory, {is_load ? memory : registers});
  copy.kind = count > 1 ? Statement::Kind::Move : Statement::Kind::Assign;
  copy.count = count;
  return copy;
}

void append(Block& block, Block more) {
  std::move(more.begin(), more.end(), std::back_inserter(block));
}

void appendLoop(Block& block, const Index& variable, const Index& extent, ParallelType type, Block body) {
  if (variable.isConstant() || body.empty()) {
    appendIf(block, extent > 0, std::move(body));
    return;
  }
  Statement& loop = block.emplace_back(statement(Statement::Kind::Loop));
  loop.variable = variable;
  loop.value = extent;
  loop.loop_type = type;
  loop.body = std::move(body);
}

void appendIf(Block& block, const Index& condition, Block body) {
  if (condition == 1) {
    append(block, std::move(body));
  } else if (condition != 0 && !body.empty()) {
    Statement& test = block.emplace_back(statement(Statement::Kind::If));
    test.value = condition;
    test.body = std::move(body);
  }
}

void forEachStatement(const Block& block, const std::function<void(const Statement&)>& visit) {
  for (const Statement& each : block) {
    visit(each);
    forEachStatement(each.body, visit);
    forEachStatement(each.otherwise, visit);
  }
}

Indices indicesOf(const Statement& statement) {
  Indices indices{statement.value, statement.condition, statement.target.index};
  for (const Element& operand : statement.operands) {
    indices.push_back(operand.index);
  }
  return indices;
}

Indices conjuncts(const Index& condition) {
  return isKind(condition, IndexKind::All) ? condition.node()->operands : Indices{condition};
}

}  // namespace tsfuser::lower
