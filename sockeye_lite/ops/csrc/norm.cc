// Layer norm and RMS norm, which is a layer norm with no mean subtracted and no bias added.
// The backward pass recomputes a row's moments, which is cheaper than keeping them.
#include <cmath>

#include "kernels.h"
#include "runtime.h"
#include "simd.h"

namespace sl {
namespace {

constexpr int kBlockRows = 128;

template <bool Centred>
struct Moments {
  float mean = 0, inverse_deviation;

  ALWAYS_INLINE Moments(const float* row, int width, float epsilon) {
    const float inverse_width = 1.f / width;
    RowSum sum, squares;
    if constexpr (Centred) {
      for_each_vector(width, [&](int j, int lanes) { sum += load(row + j, lanes); });
      mean = sum.value() * inverse_width;
    }
    for_each_vector(width, [&](int j, int lanes) {
      Vec centred = fill_after(lanes, load(row + j, lanes) - mean, 0);
      squares.add_products(centred, centred);
    });
    inverse_deviation = 1 / std::sqrt(squares.value() * inverse_width + epsilon);
  }

  ALWAYS_INLINE Vec normalize(Vec x) const { return (x - mean) * inverse_deviation; }
};

template <bool Centred>
ALWAYS_INLINE void backward_row(const float* x, const float* gamma, const float* dy, int width, float epsilon,
                                float* dx, float* dgamma, float* dbeta) {
  const Moments<Centred> moments(x, width, epsilon);
  RowSum sum, projection;
  for_each_vector(width, [&](int j, int lanes) {
    Vec normal = moments.normalize(load(x + j, lanes)), incoming = load(dy + j, lanes);
    Vec scaled = incoming * load(gamma + j, lanes);
    sum += scaled;
    projection.add_products(scaled, normal);
    if (!dgamma) return;
    store(dgamma + j, load(dgamma + j, lanes) + incoming * normal, lanes);
    if constexpr (Centred) store(dbeta + j, load(dbeta + j, lanes) + incoming, lanes);
  });
  const float mean = Centred ? sum.value() / width : 0, along = projection.value() / width;
  for_each_vector(width, [&](int j, int lanes) {
    Vec scaled = load(dy + j, lanes) * load(gamma + j, lanes);
    store(dx + j, (scaled - mean - moments.normalize(load(x + j, lanes)) * along) * moments.inverse_deviation, lanes);
  });
}

template <bool Centred>
void forward(const Norm& norm, float epsilon) {
  parallel_for(divide_up(norm.x.rows, kBlockRows), [&](int block) {
    const View in = norm.x.row_slice(block * kBlockRows, kBlockRows),
               out = norm.y.row_slice(block * kBlockRows, kBlockRows);
    const float *gamma = norm.gamma.data, *beta = norm.beta.data;
    for (int i = 0; i < in.rows; ++i) {
      const Moments<Centred> moments(in[i], in.columns, epsilon);
      for_each_vector(in.columns, [&](int j, int lanes) {
        const Vec scaled = moments.normalize(load(in[i] + j, lanes)) * load(gamma + j, lanes);
        store(out[i] + j, Centred ? scaled + load(beta + j, lanes) : scaled, lanes);
      });
    }
  });
}

template <bool Centred>
void backward(const Norm& norm, float epsilon, const Norm& gradient) {
  thread_local Scratch scratch;
  const int width = norm.x.columns, blocks = divide_up(norm.x.rows, kBlockRows);
  const View partial = scratch.matrix(blocks, 2 * width);  // each block's part of [dgamma, dbeta]
  const bool trained = gradient.gamma || gradient.beta;
  parallel_for(blocks, [&](int block) {
    std::fill_n(partial[block], 2 * width, 0.f);
    for (int i = block * kBlockRows; i < std::min(norm.x.rows, (block + 1) * kBlockRows); ++i)
      backward_row<Centred>(norm.x[i], norm.gamma.data, gradient.y[i], width, epsilon, gradient.x[i],
                            trained ? partial[block] : nullptr, partial[block] + width);
  });
  if (!trained) return;
  for_each_vector(width, [&](int j, int lanes) {
    Vec dgamma{}, dbeta{};
    for (int block = 0; block < blocks; ++block) {
      dgamma += load(partial[block] + j, lanes);
      dbeta += load(partial[block] + width + j, lanes);
    }
    if (gradient.gamma) store(gradient.gamma.data + j, dgamma, lanes);
    if (gradient.beta) store(gradient.beta.data + j, dbeta, lanes);
  });
}

}  // namespace

void norm_forward(const Norm& norm, float epsilon) { (norm.beta ? forward<true> : forward<false>)(norm, epsilon); }

void norm_backward(const Norm& norm, float epsilon, const Norm& gradient) {
  (norm.beta ? backward<true> : backward<false>)(norm, epsilon, gradient);
}

}  // namespace sl
