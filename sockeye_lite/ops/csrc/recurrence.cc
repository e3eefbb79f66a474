// A recurrent layer over packed sentences. Each step is one product, over the sentences that reach that far.
#include <numeric>
#include <vector>

#include "gemm.h"
#include "runtime.h"

namespace sl {
namespace {

// The sentences in `order` of falling length, so that the first `live[step]` of them have a token at that step.
struct Schedule {
  std::vector<int> order, live, first_slot;

  Schedule(const Span* spans, int sentences) : order(sentences) {
    std::iota(order.begin(), order.end(), 0);
    std::stable_sort(order.begin(), order.end(), [&](int a, int b) { return spans[a].length > spans[b].length; });
    for (int step = 0, slot = 0, count = sentences; step < spans[order[0]].length; ++step, slot += count) {
      while (spans[order[count - 1]].length <= step) --count;
      live.push_back(count);
      first_slot.push_back(slot);
    }
  }

  int steps() const { return live.size(); }
  View slots(View all, int step) const { return all.row_slice(first_slot[step], live[step]); }
};

Cell cell_at(const Recurrence& layer, CellKind kind, int step, int row, int slot) {
  // Before the first step, `previous` is the zero state that an LSTM needs too.
  const View carry =
      kind == CellKind::kLstm && step ? layer.carries.row_slice(row - 1, 1) : layer.previous.row_slice(slot, 1);
  return {layer.inputs.row_slice(row, 1), layer.recurrent.row_slice(slot, 1), carry, layer.outputs.row_slice(row, 1),
          layer.carries.row_slice(row, 1)};
}

void add(const float* from, float* to, int count) {
  for (int j = 0; j < count; ++j) to[j] += from[j];
}

void apply_mask(View mask, int sentence, float* row) {
  for (int j = 0; j < mask.columns; ++j) row[j] *= mask[sentence][j];
}

View zeros(Scratch& scratch, int rows, int columns) {
  const View view(scratch.floats(static_cast<size_t>(rows) * columns), rows, columns);
  std::fill(view[0], view[rows], 0.f);
  return view;
}

}  // namespace

void recurrence_forward(CellKind kind, const Recurrence& layer, const Span* spans, int sentences) {
  const Schedule schedule(spans, sentences);
  const int width = layer.outputs.columns;
  Epilogue with_bias;
  with_bias.bias = layer.bias.data;
  std::fill(layer.previous[0], layer.previous[sentences], 0.f);
  for (int step = 0; step < schedule.steps(); ++step) {
    const View previous = schedule.slots(layer.previous, step);
    for (int k = 0; step && k < previous.rows; ++k) {
      std::copy_n(layer.outputs[spans[schedule.order[k]].first + step - 1], width, previous[k]);
      apply_mask(layer.state_mask, schedule.order[k], previous[k]);
    }
    multiply(previous, layer.weight.transposed(), schedule.slots(layer.recurrent, step), with_bias);
    parallel_for(previous.rows, [&](int k) {
      cell_forward(kind,
                   cell_at(layer, kind, step, spans[schedule.order[k]].first + step, schedule.first_slot[step] + k));
    });
  }
}

void recurrence_backward(CellKind kind, const Recurrence& layer, const Span* spans, int sentences,
                         const Recurrence& gradient) {
  thread_local Scratch gate_memory, output_memory, carry_memory;
  const Schedule schedule(spans, sentences);
  const int width = layer.outputs.columns;
  const View drecurrent = gate_memory.matrix(layer.recurrent.rows, layer.recurrent.columns);
  const View doutput = zeros(output_memory, sentences, width), dcarry = zeros(carry_memory, sentences, width);
  for (int step = schedule.steps() - 1; step >= 0; --step) {
    const View dgates = schedule.slots(drecurrent, step);
    parallel_for(dgates.rows, [&](int k) {
      const int row = spans[schedule.order[k]].first + step;
      const View carry = dcarry.row_slice(k, 1);
      add(gradient.outputs[row], doutput[k], width);
      cell_backward(kind, cell_at(layer, kind, step, row, schedule.first_slot[step] + k),
                    {gradient.inputs.row_slice(row, 1), dgates.row_slice(k, 1), carry, doutput.row_slice(k, 1), carry});
    });
    if (!step) break;
    multiply(dgates, layer.weight, doutput.row_slice(0, dgates.rows));
    for (int k = 0; k < dgates.rows; ++k) {
      if (kind == CellKind::kGru) add(dcarry[k], doutput[k], width);
      apply_mask(layer.state_mask, schedule.order[k], doutput[k]);
    }
  }
  if (gradient.weight) multiply(drecurrent.transposed(), layer.previous, gradient.weight);
  if (!gradient.bias) return;
  std::fill_n(gradient.bias.data, drecurrent.columns, 0.f);
  for (int slot = 0; slot < drecurrent.rows; ++slot) add(drecurrent[slot], gradient.bias.data, drecurrent.columns);
}

}  // namespace sl
