// A dense layer with its bias, adapter, ReLU, dropout and residual.
#include <optional>

#include "gemm.h"
#include "runtime.h"
#include "sparse.h"

namespace sl {
namespace {

// Both products of the backward pass read one block of gradient rows while it is in cache. In floats, each block packs
// the weight anew, so a large weight takes more rows at once. Any multiple of the product's depth block gives the same
// bits.
int block_rows(View weight, Precision precision) {
  if (precision == Precision::kInt16) return Quantized::kSpanDepth;
  return kLanes == 8 && weight.rows * weight.columns > (1 << 16) ? 768 : 256;
}

// Backpropagates a block of dy through dropout and ReLU, and adds the result to the bias gradient. Returns that result.
View epilogue_backward(const Linear& layer, bool relu, const Mask& mask, const Linear& gradient, int first_row,
                       int rows) {
  thread_local Scratch scratch;
  const View dy = gradient.y.row_slice(first_row, rows);
  const bool changes = relu || mask;
  if (!changes && !gradient.bias && !gradient.residual) return dy;
  const View inner = changes ? scratch.matrix(dy.rows, dy.columns) : dy;
  const int width = round_up(divide_up(dy.columns, available_threads()), 16);
  parallel_for(divide_up(dy.columns, width), [&](int band) {
    const int left = band * width;
    float* const bias = gradient.bias ? gradient.bias.data + left : nullptr;
    for (int i = 0; i < dy.rows; ++i) {
      const int row = first_row + i;
      const Mask row_mask = mask.row(row);
      const float *from = dy[i] + left, *y = layer.y[row] + left;
      float *out = inner[i] + left, *residual = gradient.residual ? gradient.residual[row] + left : nullptr;
      for_each_vector(std::min(width, dy.columns - left), [&](int j, int lanes) {
        Vec value = load(from + j, lanes);
        if (residual) store(residual + j, value, lanes);
        if (relu) {
          value = load(y + j, lanes) > 0 ? value * row_mask.scale() : Vec{};  // a positive output passed both
        } else if (row_mask) {
          value = row_mask.apply(value, left + j);
        }
        if (changes) store(out + j, value, lanes);
        if (bias) store(bias + j, row ? load(bias + j, lanes) + value : value, lanes);
      });
    }
  });
  return inner;
}

// Computes the gradients of x weight^T from `dy`, block by block. Around a ReLU, it skips the units that were zero.
class ProductBackward {
 public:
  ProductBackward(View weight, const LinearSettings& settings, Precision precision)
      : weight_(weight), settings_(settings), precision_(precision) {}

  void operator()(View x, View dy, View dx, View dweight, const Epilogue& over_blocks) {
    if (settings_.rectified_input && is_sparse(x, precision_)) {
      const SparseMatrix active(x, precision_);
      multiply_at(active, dy, weight_, dx);
      if (dweight) multiply(active.transposed(), dy, dweight.transposed(), over_blocks);
    } else if (settings_.relu && is_sparse(dy, precision_)) {
      const SparseMatrix active(dy, precision_);
      multiply(active, weight_, dx);
      if (dweight) multiply(active.transposed(), x, dweight, over_blocks);
    } else {
      thread_local Scratch scratch;
      if (!factor_) factor_.emplace(weight_, precision_, scratch);
      multiply(dy, *factor_, dx);
      if (dweight) multiply(dy.transposed(), x, dweight, over_blocks, precision_);
    }
  }

 private:
  const View weight_;
  const LinearSettings& settings_;
  const Precision precision_;
  std::optional<RightFactor> factor_;  // the weight, once a dense block has needed it
};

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

View widened(const uint16_t* halves, int rows, int columns) {
  thread_local Scratch scratch;
  const View to = scratch.matrix(rows, columns);
  parallel_for(rows, [&](int i) {
    const uint16_t* const from = halves + long{i} * columns;
    float* const __restrict row = to[i];
    for (int j = 0, count = columns; j < count; ++j) {
      // A subnormal half borrows an implicit one, and then gives it back.
      const uint32_t sign = uint32_t{from[j]} >> 15 << 31, bits = from[j] & 0x7fff, is_subnormal = bits < 0x400;
      const uint32_t words[] = {sign | ((bits << 13) + ((112 + is_subnormal) << 23)),
                                sign | is_subnormal * (113 << 23)};
      float value, borrowed;
      std::memcpy(&value, words, sizeof value), std::memcpy(&borrowed, words + 1, sizeof borrowed);
      row[j] = value - borrowed;
    }
  });
  return to;
}

void linear_forward(const Linear& layer, const LinearSettings& settings) {
  if (layer.lora_a) adapter_forward(layer, settings.lora_scale);
  const Epilogue epilogue{bool(layer.lora_a), layer.bias.data, settings.relu, settings.dropout, layer.residual, true};
  const Precision precision = precision_for(settings.precision, layer.x.rows, layer.weight);
  if (settings.rectified_input && is_sparse(layer.x, precision)) {
    multiply(SparseMatrix(layer.x, precision), layer.weight.transposed(), layer.y, epilogue);
  } else {
    multiply(layer.x, layer.weight.transposed(), layer.y, epilogue, precision);
  }
}

void linear_backward(const Linear& layer, const LinearSettings& settings, const Linear& gradient) {
  const Mask mask(settings.dropout);
  const Precision precision = precision_for(settings.precision, layer.x.rows, layer.weight);
  const int rows = block_rows(layer.weight, precision);
  ProductBackward product_backward(layer.weight, settings, precision);
  for (int row = 0; row < layer.x.rows; row += rows) {
    const View x = layer.x.row_slice(row, rows);
    const View inner = epilogue_backward(layer, settings.relu, mask, gradient, row, rows);
    auto next = [&](View all) { return all.row_slice(row + rows, rows); };
    prefetch_next({next(gradient.residual), settings.relu ? next(layer.y) : View(), next(gradient.y),
                   gradient.weight ? x : View(), gradient.x.row_slice(row, rows)});
    product_backward(x, inner, gradient.x.row_slice(row, rows), gradient.weight, accumulate_if(row > 0));
    if (layer.lora_a) adapter_backward(layer, settings.lora_scale, gradient, row, inner);
  }
}

void matrix_product(View a, View b, View c) {
  if (c.column_step == 1) return multiply(a, b, c);
  multiply(b.transposed(), a.transposed(), c.transposed());
}

}  // namespace sl
