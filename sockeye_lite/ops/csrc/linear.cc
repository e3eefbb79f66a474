// A dense layer with its bias, adapter, ReLU, dropout and residual.
#include "gemm.h"
#include "runtime.h"
#include "sparse.h"

namespace sl {
namespace {

// Both products of the backward pass read one block of gradient rows while it is in cache. Each block packs the weight
// anew, so a large weight takes more rows at once. Any multiple of the product's depth block gives the same bits.
int block_rows(View weight) { return kLanes == 8 && weight.rows * weight.columns > (1 << 16) ? 768 : 256; }

// Backpropagates a block of dy through dropout and ReLU into `inner`, and adds the result to the bias gradient.
void epilogue_backward(const Linear& layer, bool relu, const Mask& mask, const Linear& gradient, int first_row,
                       View inner) {
  float* const bias = gradient.bias.data;
  for (int i = 0; i < inner.rows; ++i) {
    const int row = first_row + i;
    const Mask row_mask = mask.row(row);
    const float *dy = gradient.y[row], *y = layer.y[row];
    float *out = inner[i], *residual = gradient.residual ? gradient.residual[row] : nullptr;
    for_each_vector(inner.columns, [&](int j, int lanes) {
      Vec value = load(dy + j, lanes);
      if (residual) store(residual + j, value, lanes);
      if (relu) {
        value = load(y + j, lanes) > 0 ? value * row_mask.scale() : Vec{};  // a positive output passed both
      } else if (row_mask) {
        value = row_mask.apply(value, j);
      }
      store(out + j, value, lanes);
      if (bias) store(bias + j, row ? load(bias + j, lanes) + value : value, lanes);
    });
  }
}

// Computes the gradients of x weight^T from `dy`. On either side of a ReLU, it skips the units that were zero.
void product_backward(View x, View weight, View dy, const LinearSettings& settings, View dx, View dweight,
                      const Epilogue& over_blocks) {
  const Precision precision = settings.precision;
  if (settings.rectified_input && is_sparse(x, precision)) {
    const SparseMatrix active(x, precision);
    multiply_at(active, dy, weight, dx);
    if (dweight) multiply(active.transposed(), dy, dweight.transposed(), over_blocks);
  } else if (settings.relu && is_sparse(dy, precision)) {
    const SparseMatrix active(dy, precision);
    multiply(active, weight, dx);
    if (dweight) multiply(active.transposed(), x, dweight, over_blocks);
  } else {
    multiply(dy, weight, dx, {}, precision);
    if (dweight) multiply(dy.transposed(), x, dweight, over_blocks, precision);
  }
}

// Calls visit(first output, outputs, first column of `low_rank`, rank) for each part of an adapter.
template <class Visit>
void for_each_part(const Linear& layer, Visit visit) {
  const int rank = layer.lora_b.columns, parts = layer.lora_a.rows / rank, outputs = layer.lora_b.rows / parts;
  for (int part = 0; part < parts; ++part) visit(part * outputs, outputs, part * rank, rank);
}

// Sets y to the bias plus the adapter's share of the product.
void adapter_forward(const Linear& layer, float lora_scale) {
  multiply(layer.x, layer.lora_a.transposed(), layer.low_rank);
  scale(layer.low_rank, lora_scale, layer.low_rank);
  for_each_part(layer, [&](int first, int outputs, int column, int rank) {
    Epilogue with_bias;
    with_bias.bias = layer.bias.row_slice(first, outputs).data;
    multiply(layer.low_rank.column_slice(column, rank), layer.lora_b.row_slice(first, outputs).transposed(),
             layer.y.column_slice(first, outputs), with_bias);
  });
}

// Backpropagates the block `inner` through the adapter, and adds its share to the gradient of x.
void adapter_backward(const Linear& layer, float lora_scale, const Linear& gradient, int first_row, View inner) {
  thread_local Scratch scratch;
  const View low_rank = layer.low_rank.row_slice(first_row, inner.rows);
  const View dlow_rank = scratch.matrix(inner.rows, low_rank.columns);
  const Epilogue over_blocks = accumulate_if(first_row > 0);
  for_each_part(layer, [&](int first, int outputs, int column, int rank) {
    const View part = inner.column_slice(first, outputs);
    multiply(part, layer.lora_b.row_slice(first, outputs), dlow_rank.column_slice(column, rank));
    if (gradient.lora_b)
      multiply(part.transposed(), low_rank.column_slice(column, rank), gradient.lora_b.row_slice(first, outputs),
               over_blocks);
  });
  scale(dlow_rank, lora_scale, dlow_rank);
  multiply(dlow_rank, layer.lora_a, gradient.x.row_slice(first_row, inner.rows), accumulate_if(true));
  if (gradient.lora_a)
    multiply(dlow_rank.transposed(), layer.x.row_slice(first_row, inner.rows), gradient.lora_a, over_blocks);
}

}  // namespace

void linear_forward(const Linear& layer, const LinearSettings& settings) {
  if (layer.lora_a) adapter_forward(layer, settings.lora_scale);
  const Epilogue epilogue{bool(layer.lora_a), layer.bias.data, settings.relu, settings.dropout, layer.residual, true};
  if (settings.rectified_input && is_sparse(layer.x, settings.precision)) {
    multiply(SparseMatrix(layer.x, settings.precision), layer.weight.transposed(), layer.y, epilogue);
  } else {
    multiply(layer.x, layer.weight.transposed(), layer.y, epilogue, settings.precision);
  }
}

void linear_backward(const Linear& layer, const LinearSettings& settings, const Linear& gradient) {
  thread_local Scratch scratch;
  const Mask mask(settings.dropout);
  const int rows = block_rows(layer.weight);
  for (int row = 0; row < layer.x.rows; row += rows) {
    const View x = layer.x.row_slice(row, rows);
    const View inner = scratch.matrix(x.rows, layer.y.columns);
    epilogue_backward(layer, settings.relu, mask, gradient, row, inner);
    auto next = [&](View all) { return all.row_slice(row + rows, rows); };
    prefetch_next({next(gradient.residual), settings.relu ? next(layer.y) : View(), next(gradient.y),
                   gradient.weight ? x : View(), gradient.x.row_slice(row, rows)});
    product_backward(x, layer.weight, inner, settings, gradient.x.row_slice(row, rows), gradient.weight,
                     accumulate_if(row > 0));
    if (layer.lora_a) adapter_backward(layer, settings.lora_scale, gradient, row, inner);
  }
}

}  // namespace sl
