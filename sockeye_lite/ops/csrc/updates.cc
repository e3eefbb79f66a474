// The optimizers' arithmetic. It lies outside the graph, so ops/updates.py calls it directly and defines its meaning.
#include <cmath>

#include "gemm.h"
#include "runtime.h"

namespace sl {
namespace {

float sum_of_squares(const float* values, int count) {
  RowSum sum;
  for_each_vector(count, [&](int j, int lanes) { sum.add_products(load(values + j, lanes), load(values + j, lanes)); });
  return sum.value();
}

// Returns 1 over the Frobenius norm, which stays finite for a matrix of zeros.
float inverse_norm(View matrix) {
  double squares = 0;
  for (int i = 0; i < matrix.rows; ++i) squares += sum_of_squares(matrix[i], matrix.columns);
  return 1 / std::max(std::sqrt(squares), 1e-20);
}

// Sets to = keep * to + factor * from.
void blend(View to, float keep, View from, float factor) {
  for (int i = 0; i < to.rows; ++i)
    for_each_vector(to.columns, [=](int j, int lanes) {
      store(to[i] + j, keep * load(to[i] + j, lanes) + factor * load(from[i] + j, lanes), lanes);
    });
}

void rescale(View matrix, float factor) { blend(matrix, factor, matrix, 0); }

// Runs the Newton-Schulz iterations. The result lies in `x` or in scratch memory.
View orthogonalize(View x, int iterations) {
  thread_local Scratch for_gram, for_polynomial, for_next;
  const bool tall = x.rows > x.columns;
  const int size = std::min(x.rows, x.columns);
  const View gram = for_gram.matrix(size, size), polynomial = for_polynomial.matrix(size, size);
  View next = for_next.matrix(x.rows, x.columns);
  rescale(x, inverse_norm(x));
  for (int iteration = 0; iteration < iterations; ++iteration) {
    tall ? multiply_symmetric(x.transposed(), x, gram) : multiply_symmetric(x, x.transposed(), gram);
    if (iteration == 0) {
      const float tighter = inverse_norm(gram);
      rescale(x, std::sqrt(tighter));
      rescale(gram, tighter);
    }
    multiply_symmetric(gram, gram, polynomial);
    blend(polynomial, 2.0315f, gram, -4.775f);
    for (int i = 0; i < size; ++i) polynomial[i][i] += 3.4445f;
    tall ? multiply(x, polynomial, next) : multiply(polynomial, x, next);
    std::swap(x, next);
  }
  return x;
}

}  // namespace

extern "C" void sl_adam(float* weight, const float* gradient, float* mean, float* square, int size, double beta1,
                        double beta2, double epsilon, double rate) {
  [[maybe_unused]] FlushSubnormals flush;
  const float keep1 = beta1, keep2 = beta2, new1 = 1 - beta1, new2 = 1 - beta2, floor = epsilon, step = rate;
  for (int i = 0; i < size; ++i) {
    mean[i] = keep1 * mean[i] + new1 * gradient[i];
    square[i] = keep2 * square[i] + new2 * (gradient[i] * gradient[i]);
    weight[i] -= step * (mean[i] / (std::sqrt(square[i]) + floor));
  }
}

extern "C" double sl_squared_norm(const float* values, int size) {
  [[maybe_unused]] FlushSubnormals flush;
  constexpr int kPiece = 1024;  // a longer sum in float32 would lose digits
  double squares = 0;
  for (int i = 0; i < size; i += kPiece) squares += sum_of_squares(values + i, std::min(kPiece, size - i));
  return squares;
}

extern "C" void sl_add_rows(float* table, const int64_t* ids, const float* rows, int count, int width) {
  for (long i = 0; i < count; ++i)
    for (int j = 0; j < width; ++j) table[ids[i] * width + j] += rows[i * width + j];
}

// Returns false if memory ran out.
extern "C" bool sl_muon(float* weight, float* gradient, float* velocity, int rows, int columns, double momentum,
                        int iterations, double rate) try {
  [[maybe_unused]] FlushSubnormals flush;
  const View g(gradient, rows, columns), v(velocity, rows, columns);
  blend(v, momentum, g, 1);
  blend(g, 1, v, momentum);
  blend({weight, rows, columns}, 1, orthogonalize(g, iterations), -rate);
  return true;
} catch (const std::bad_alloc&) {
  return false;
}

}  // namespace sl
