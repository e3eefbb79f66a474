// The arithmetic of an update that lies outside the graph. ops/updates.py calls it directly.
#include <cmath>
#include <utility>
#include <vector>

#include "gemm.h"
#include "kernels.h"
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
View orthogonalize(View x, int iterations, Precision precision) {
  thread_local Scratch for_gram, for_polynomial, for_next;
  const bool tall = x.rows > x.columns;
  const int size = std::min(x.rows, x.columns);
  const View gram = for_gram.matrix(size, size), polynomial = for_polynomial.matrix(size, size);
  View next = for_next.matrix(x.rows, x.columns);
  rescale(x, inverse_norm(x));
  for (int iteration = 0; iteration < iterations; ++iteration) {
    const View wide = tall ? x.transposed() : x;
    multiply_symmetric(wide, wide.transposed(), gram, precision);
    if (iteration == 0) {
      const float tighter = inverse_norm(gram);
      rescale(x, std::sqrt(tighter));
      rescale(gram, tighter);
    }
    multiply_symmetric(gram, gram, polynomial, precision);
    blend(polynomial, 2.0315f, gram, -4.775f);
    for (int i = 0; i < size; ++i) polynomial[i][i] += 3.4445f;
    multiply(tall ? x : polynomial, tall ? polynomial : x, next, {}, precision);
    std::swap(x, next);
  }
  return x;
}

// The layouts of these two are in ops/updates.py.
struct Chunk {
  int64_t start;
  int32_t size, rows;  // a chunk with rows is a matrix for Muon
  double rate_factor, decay;
};

long size_of(const Chunk* chunks, int count) { return chunks[count - 1].start + chunks[count - 1].size; }

struct Step {
  float *weight, *gradient, *mean, *square, *average;
  double scale, clip, rate, momentum, beta2, epsilon, correction, momentum_correction, average_share;
  int32_t muon_steps;
  bool decouples_decay, flushes;
};

void adam(const Step& step, const Chunk& chunk, double rate) {
  float *weight = step.weight + chunk.start, *mean = step.mean + chunk.start, *square = step.square + chunk.start;
  const float* gradient = step.gradient + chunk.start;
  const float keep1 = step.momentum, keep2 = step.beta2, new1 = 1 - step.momentum, new2 = 1 - step.beta2;
  const float floor = step.epsilon * step.correction, size = rate * step.correction / step.momentum_correction;
  for (int i = 0; i < chunk.size; ++i) {
    mean[i] = keep1 * mean[i] + new1 * gradient[i];
    square[i] = keep2 * square[i] + new2 * (gradient[i] * gradient[i]);
    weight[i] -= size * (mean[i] / (std::sqrt(square[i]) + floor));
  }
}

void muon(const Step& step, const Chunk& chunk, double rate, Precision precision) {
  const auto matrix = [&](float* flat) { return View(flat + chunk.start, chunk.rows, chunk.size / chunk.rows); };
  const View gradient = matrix(step.gradient), velocity = matrix(step.mean);
  blend(velocity, step.momentum, gradient, 1);
  blend(gradient, 1, velocity, step.momentum);
  const View direction = orthogonalize(gradient, step.muon_steps, precision_for(precision, gradient.rows, gradient));
  blend(matrix(step.weight), 1, direction, -(rate * 0.2 * std::sqrt(std::max(gradient.rows, gradient.columns))));
}

void step_chunk(const Step& step, const Chunk& chunk, Precision precision) {
  const double rate = step.rate * chunk.rate_factor;
  const float scale = step.scale, clip = step.clip, pull = step.decouples_decay ? 0 : chunk.decay;
  const float shrink = step.decouples_decay ? 1 - rate * chunk.decay : 1;
  float *const weight = step.weight + chunk.start, *const gradient = step.gradient + chunk.start;
  for (int i = 0; i < chunk.size; ++i) {
    gradient[i] = std::min(std::max(gradient[i] * scale, -clip), clip) + pull * weight[i];
    weight[i] *= shrink;
  }
  chunk.rows ? muon(step, chunk, rate, precision) : adam(step, chunk, rate);
  if (step.flushes)
    for (float* slot : {step.mean + chunk.start, step.square + chunk.start})
      for (int i = 0; i < chunk.size; ++i) slot[i] = std::abs(slot[i]) < 1e-30f ? 0 : slot[i];
  if (!step.average) return;
  float *const average = step.average + chunk.start, share = step.average_share;
  for (int i = 0; i < chunk.size; ++i) average[i] += (weight[i] - average[i]) * share;
}

// Runs task(0) to task(count - 1), which have `size` values in all, on up to so many threads.
// Returns false if memory ran out.
template <class Task>
bool share_out(int count, long size, int threads, Task task) {
  constexpr long kThreadSize = 1 << 16;  // with fewer values, waking a thread takes longer than its work
  bool failed = false;
#pragma omp parallel num_threads(std::clamp<long>(size / kThreadSize, 1, threads)) reduction(|| : failed)
  {
    [[maybe_unused]] FlushSubnormals flush;
    const int before = std::exchange(kernel_threads, 1);
#pragma omp for schedule(dynamic) nowait
    for (int index = 0; index < count; ++index) try {
        task(index);
      } catch (const std::bad_alloc&) {
        failed = true;
      }
    kernel_threads = before;
  }
  return !failed;
}

}  // namespace

extern "C" void sl_set_kernel_threads(int count) { kernel_threads = count; }

extern "C" bool sl_step(const Step* step, const Chunk* chunks, int count, bool in_integers, int threads) {
  const Precision precision = in_integers ? Precision::kInt16 : Precision::kFloat32;
  return share_out(count, size_of(chunks, count), threads,
                   [&](int index) { step_chunk(*step, chunks[index], precision); });
}

extern "C" void sl_squared_norms(const float* values, const Chunk* chunks, int count, double* squares, int threads) {
  constexpr int kPiece = 1024;  // a longer sum in float32 would lose digits
  share_out(count, size_of(chunks, count), threads, [&](int index) {
    const Chunk& chunk = chunks[index];
    double sum = 0;
    for (int i = 0; i < chunk.size; i += kPiece)
      sum += sum_of_squares(values + chunk.start + i, std::min(kPiece, chunk.size - i));
    squares[index] = sum;
  });
}

// `arrays` are `count` pairs of a total and its term.
extern "C" void sl_add_arrays(float* const* arrays, int count, int size, int threads) {
  constexpr int kPiece = 1 << 14;  // a total stays in the cache for all its terms
  share_out((size - 1) / kPiece + 1, long{count} * size, threads, [&](int piece) {
    const int start = piece * kPiece, length = std::min(kPiece, size - start);
    for (int pair = 0; pair < count; ++pair) {
      const View total(arrays[2 * pair] + start, 1, length);
      add(total, {arrays[2 * pair + 1] + start, 1, length}, total);
    }
  });
}

// Adds the gradients of the rows that were looked up to a table's. `ids` are those of all look-ups, end to end.
// A row's terms are summed within each look-up and then over them, which is the order that MXNet has.
extern "C" bool sl_add_look_ups(float* table, int width, const int32_t* ids, const float* const* gradients,
                                const int64_t* lengths, int look_ups) try {
  struct Term {
    int32_t id, look_up;
    const float* row;
  };
  std::vector<Term> terms;
  for (int look_up = 0; look_up < look_ups; ++look_up)
    for (long i = 0; i < lengths[look_up]; ++i) terms.push_back({*ids++, look_up, gradients[look_up] + i * width});
  std::stable_sort(terms.begin(), terms.end(), [](const Term& a, const Term& b) { return a.id < b.id; });
  std::vector<float> own(width), all(width);
  const auto move = [width](float* __restrict from, float* __restrict to) {
    for (int j = 0; j < width; ++j) to[j] += from[j], from[j] = 0;
  };
  for (auto term = terms.begin(); term != terms.end(); ++term) {
    for (int j = 0; j < width; ++j) own[j] += term->row[j];
    const bool ends_row = term + 1 == terms.end() || term[1].id != term->id;
    if (ends_row || term[1].look_up != term->look_up) move(own.data(), all.data());
    if (ends_row) move(all.data(), table + long{term->id} * width);
  }
  return true;
} catch (const std::bad_alloc&) {
  return false;
}

}  // namespace sl
