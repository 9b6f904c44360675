#include "fuser/schedule/reduction.h"

#include <algorithm>

#include "fuser/ops/primitives.h"
#include "fuser/schedule/tuning.h"

namespace tsfuser::schedule {
namespace {

using Member = KernelFusion::Member;

void bind(TensorView* tensor, int first, const std::vector<ParallelType>& types) {
  for (const ParallelType type : types) {
    tensor->axis(first++)->parallelize(type);
  }
}

// The last loop becomes [blocks, threads, steps, unroll, vector].
void splitRow(TensorView* tensor, const ReductionParams& params, int64_t width) {
  const int64_t span = params.threads_per_row * width;
  tensor->split(-1, params.blocks_per_row * params.unroll * span)->split(-1, params.unroll * span);
  tensor->split(-1, span)->split(-1, width)->reorder({{-5, -3}, {-4, -5}, {-3, -2}, {-2, -4}});
}

// [row blocks, threads across | blocks, threads, steps, rows, unroll, vector]
void scheduleInner(TensorView* tensor, const ReductionParams& params) {
  using P = ParallelType;
  splitRow(tensor, params, params.vector_width);
  tensor->split(0, params.rows_per_thread * params.threads_across_rows)->split(1, params.threads_across_rows);
  tensor->reorder({{1, -3}});
  bind(tensor, 0, {P::BIDx, P::TIDy, P::BIDy, P::TIDx, P::Serial, P::Unroll, P::Unroll, P::Vectorize});
}

// [row blocks, threads across | blocks, threads, steps, unroll, 1, vector of rows]
void scheduleOuter(TensorView* tensor, const ReductionParams& params) {
  using P = ParallelType;
  splitRow(tensor, params, 1);
  tensor->split(0, params.threads_across_rows * params.vector_width)->split(1, params.vector_width)->reorder({{2, -1}});
  bind(tensor, 0, {P::BIDx, P::TIDx, P::BIDy, P::TIDy, P::Serial, P::Unroll, P::Unroll, P::Vectorize});
}

// [batch, parts, rounds, rows | 1, threads, 1, unroll, vector]
void scheduleWithColumns(TensorView* tensor, const ReductionParams& params, int64_t parts) {
  using P = ParallelType;
  splitRow(tensor, params, params.vector_width);
  tensor->split(1, parts * params.threads_across_rows)->split(2, params.threads_across_rows)->reorder({{1, 2}});
  bind(tensor, 0, {P::BIDx, P::BIDz, P::Serial, P::TIDy, P::BIDy, P::TIDx, P::Serial, P::Unroll, P::Vectorize});
}

bool isSumOfFloats(const TensorView& tensor) {
  const Expr& expr = *tensor.definition();
  return expr.kind == ExprKind::Reduce && expr.op == Op::Add && isFloating(tensor.dtype());
}

// Whether `total` is wider than all that is loaded along the row.
bool hasSpareDigits(const KernelGraph& graph, const KernelNode& total) {
  const std::vector<Access> accesses = accessesOf(graph);
  return total.dtype == DataType::Double && std::none_of(accesses.begin(), accesses.end(), [&](const Access& access) {
           return access.node->dtype == DataType::Double && (access.node->axes & graph.reduced()) != 0;
         });
}

// Has each block store its own sums, for a later kernel to add up.
void storeColumns(KernelFusion& kernel, const KernelGraph& graph, const Member& member,
                  const std::vector<AxisOrder>& groups) {
  TensorView* partial = member.tensor->rFactor({2, 3});
  // Its logical axes are the batch, the row and last the part, and the buffer has the first two in the graph's order.
  Indices parameters;
  for (const size_t group : {0, 2}) {
    for (const size_t axis : groups[group]) {
      parameters.push_back(graph.axes()[axis].variable);
    }
    parameters.resize(std::max<size_t>(parameters.size(), 1), 0);
  }
  const Index part = parameters.emplace_back(graph.context().variable(graph.columns.parts));
  const Index address =
      (graph.position(graph.columns.batch) * graph.columns.parts + part) * graph.count(graph.reduced()) +
      graph.position(graph.reduced());

  Domain root;
  for (const IterDomain* axis : partial->axes()) {
    root.push_back(kernel.fusion().newAxis(axis->type(), axis->size()));
  }
  Expr expr;
  expr.kind = ExprKind::Write;
  expr.operands = {kernel.inputFor(member.node->buffer()), partial};
  expr.map = IndexMap(parameters, {{address}});
  TensorView* store = kernel.fusion().define(kernel.fusion().newTensor(partial->dtype(), root), std::move(expr));
  kernel.fusion().addOutput(store->scheduleLike(partial));
  partial->inlineAt(2);
}

}  // namespace

KernelFusion applyReduction(const KernelGraph& graph, const std::shared_ptr<IndexContext>& context,
                            const ReductionParams& params) {
  const bool has_columns = graph.columns.parts != 0;
  std::vector<AxisOrder> groups{params.kept, params.reduced};
  if (has_columns) {
    groups = {{}, {}, params.reduced};
    for (const size_t axis : params.kept) {
      groups[(graph.columns.batch & axisBit(axis)) != 0 ? 0 : 1].push_back(axis);
    }
  }
  KernelFusion kernel(graph, context, groups, params.persistence);
  for (const Member& member : kernel.members()) {
    if (has_columns) {
      scheduleWithColumns(member.tensor, params, graph.columns.parts);
    } else {
      params.is_inner ? scheduleInner(member.tensor, params) : scheduleOuter(member.tensor, params);
    }
  }

  const bool lacks_registers = params.unroll * params.vector_width > reduction::kHeldElements;
  // The positions, among the loops above, of the start of a row and of the start of one step along it.
  const int row = has_columns ? 4 : 2;
  const int step = row + 3;
  kernel.inlineMembers([&](const Member& member) {
    if ((member.axes & graph.reduced()) == 0 || member.tensor->definition()->kind == ExprKind::Reduce ||
        kernel.outlivesPass(member)) {
      return row;
    }
    // What comes from memory is all asked for at once. Where registers are short, the rest goes a vector at a time.
    const bool is_streamed = member.node->is<node::Load>() && member.node->axes == graph.all();
    return is_streamed || !lacks_registers ? (params.is_one_step ? row : step) : -2;
  });
  bool revisits = false;
  for (const Member& member : kernel.members()) {
    revisits = revisits || (member.pass > 0 && (member.axes & graph.reduced()) != 0);
    if (member.node->is<node::ColumnStore>()) {
      storeColumns(kernel, graph, member, groups);
    } else if (params.has_subtotals && isSumOfFloats(*member.tensor) && !hasSpareDigits(graph, *member.node)) {
      member.tensor->rFactor(params.is_inner ? std::vector{-2, -1} : std::vector{-3, -2})->inlineAt(step);
    }
  }

  const char* kind = has_columns ? "outer" : !revisits ? "reduction" : params.is_one_step ? "persistent" : "multipass";
  kernel.scheduler = std::string(params.is_inner ? "inner_" : "outer_") + kind;
  kernel.vector_width = params.vector_width;
  kernel.least_blocks = params.least_blocks;
  kernel.lowering = params.lowering;
  return kernel;
}

}  // namespace tsfuser::schedule
