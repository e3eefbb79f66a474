// Dropout, scaling and activations.
#include "dropout.h"
#include "runtime.h"

namespace sl {
namespace {

// Sets y = compute(x, row, column, lanes), one vector at a time.
template <class Compute>
void map(View x, View y, Compute compute) {
  constexpr int kBlockRows = 64;
  parallel_for(divide_up(x.rows, kBlockRows), [&](int block) {
    for (int i = block * kBlockRows; i < std::min(x.rows, (block + 1) * kBlockRows); ++i) {
      const float* from = x[i];
      float* to = y[i];
      for_each_vector(x.columns,
                      [&](int j, int lanes) { store(to + j, compute(load(from + j, lanes), i, j, lanes), lanes); });
    }
  });
}

struct ValueAndDerivative {
  Vec value, derivative;
};

ALWAYS_INLINE ValueAndDerivative evaluate(Activation activation, Vec x) {
  switch (activation) {
    case Activation::kGelu: {  // the tanh approximation, by 1 + tanh(u) = 2 sigmoid(2u)
      constexpr float kLinear = 1.5957691216f, kCubic = kLinear * 0.044715f;
      Vec gate = sigmoid(x * (kLinear + kCubic * x * x));
      return {x * gate, gate + x * gate * (1.f - gate) * (kLinear + 3 * kCubic * x * x)};
    }
    case Activation::kGeluExact: {  // x Phi(x), with erfc from Abramowitz and Stegun 7.1.26, good to 1.5e-7
      const Vec t = 1.f / (1.f + 0.3275911f * 0.70710678f * max(x, -x)), gaussian = exp(-0.5f * x * x);
      Vec series = t * 1.061405429f - 1.453152027f;
      series = series * t + 1.421413741f;
      series = series * t - 0.284496736f;
      series = series * t + 0.254829592f;
      const Vec tail = 0.5f * series * t * gaussian, gate = x > 0 ? 1.f - tail : tail;
      return {x * gate, gate + x * gaussian * 0.39894228f};
    }
    case Activation::kSwish: {
      Vec gate = sigmoid(x);
      return {x * gate, gate + x * gate * (1.f - gate)};
    }
    case Activation::kSigmoid: {
      Vec y = sigmoid(x);
      return {y, y * (1.f - y)};
    }
    case Activation::kTanh: {
      Vec y = tanh(x);
      return {y, 1.f - y * y};
    }
    default:
      return {max(Vec{}, x), x > 0 ? splat(1) : Vec{}};
  }
}

}  // namespace

void dropout(View x, Dropout dropout, View y) {
  const Mask mask(dropout);
  map(x, y, [mask](Vec value, int row, int column, int) { return mask.row(row).apply(value, column); });
}

void add(View a, View b, View sum) {
  map(a, sum, [b](Vec value, int i, int j, int lanes) { return value + load(b[i] + j, lanes); });
}

void take_forward(View x, const int32_t* rows, View y) {
  for (int i = 0; i < y.rows; ++i)
    for_each_vector(y.columns, [&](int j, int lanes) { store(y[i] + j, load(x[rows[i]] + j, lanes), lanes); });
}

void take_backward(View dy, const int32_t* rows, View dx) {
  std::fill(dx[0], dx[dx.rows], 0.f);
  for (int i = 0; i < dy.rows; ++i) {
    float* const total = dx[rows[i]];
    for_each_vector(dy.columns, [&](int j, int lanes) {
      store(total + j, load(total + j, lanes) + load(dy[i] + j, lanes), lanes);
    });
  }
}

void scale(View x, float factor, View y) {
  map(x, y, [factor](Vec value, int, int, int) { return value * factor; });
}

void activation_forward(Activation activation, View x, View y) {
  map(x, y, [activation](Vec value, int, int, int) { return evaluate(activation, value).value; });
}

void activation_backward(Activation activation, View x, View dy, View dx) {
  map(x, dx, [activation, dy](Vec value, int row, int column, int lanes) {
    return evaluate(activation, value).derivative * load(dy[row] + column, lanes);
  });
}

void gated_activation_forward(Activation activation, View x, Dropout dropout, View y) {
  const Mask mask(dropout);
  const View gates = x.column_slice(0, y.columns), values = x.column_slice(y.columns, y.columns);
  map(gates, y, [=](Vec gate, int row, int column, int lanes) {
    const Vec product = evaluate(activation, gate).value * load(values[row] + column, lanes);
    return mask ? mask.row(row).apply(product, column) : product;
  });
}

void gated_activation_backward(Activation activation, View x, Dropout dropout, View dy, View dx) {
  const Mask mask(dropout);
  const int width = dy.columns;
  map(x.column_slice(0, width), dx.column_slice(0, width), [=](Vec gate, int row, int column, int lanes) {
    const ValueAndDerivative activated = evaluate(activation, gate);
    Vec dproduct = load(dy[row] + column, lanes);
    if (mask) dproduct = mask.row(row).apply(dproduct, column);
    store(dx[row] + width + column, dproduct * activated.value, lanes);
    return dproduct * activated.derivative * load(x[row] + width + column, lanes);
  });
}

}  // namespace sl
