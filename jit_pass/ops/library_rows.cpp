// Ops that PyTorch runs with kernels of its own. They join no group. Their rows tell the graph pass that their results
// share memory with nothing, so that a later write to a result is not taken for a write to the operands.

#include "jit_pass/ops/op_table.h"

namespace tsfuser {

void addLibraryRows(OpRows& rows) {
  const auto add = [&](Schemas schemas) {
    const size_t first = rows.size();
    for (const char* schema : schemas) {
      rows.push_back({schema, OpKind::Library, nullptr});
    }
    return NewRows(rows, first);
  };
  const size_t first_product = rows.size();
  add({"aten::linear", "aten::matmul", "aten::mm", "aten::mm.dtype", "aten::bmm", "aten::bmm.dtype", "aten::addmm",
       "aten::addmm.dtype", "aten::scaled_dot_product_attention"});

  add({"aten::conv1d", "aten::conv1d.padding", "aten::conv_transpose1d"}).with(&OpRow::convolved_axes, 1);
  add({"aten::conv2d", "aten::conv2d.padding", "aten::conv_transpose2d.input"}).with(&OpRow::convolved_axes, 2);
  add({"aten::conv3d", "aten::conv3d.padding", "aten::conv_transpose3d.input"}).with(&OpRow::convolved_axes, 3);
  add({"aten::convolution", "aten::_convolution", "aten::_convolution.deprecated"}).with(&OpRow::convolved_axes, 0);
  NewRows(rows, first_product).with(&OpRow::saves_operands, true);

  add({"aten::batch_norm_update_stats", "aten::batch_norm_gather_stats", "aten::batch_norm_gather_stats_with_counts"})
      .with(&OpRow::updates_statistics, true);
}

}  // namespace tsfuser
