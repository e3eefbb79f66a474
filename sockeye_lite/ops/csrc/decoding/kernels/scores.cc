// Arithmetic on the scores of the whole vocabulary.
#include <cfloat>
#include <cmath>

#include "../../simd.h"
#include "rows.h"

namespace sl::decoding {
namespace {

constexpr int kGroup = 4 * kLanes;

// Returns the lanes' maxima over kGroup scores. A loop over groups then waits for a quarter as many comparisons.
ALWAYS_INLINE Vec group_max(const float* scores) {
  return max(max(load(scores), load(scores + kLanes)), max(load(scores + 2 * kLanes), load(scores + 3 * kLanes)));
}

float highest(const float* scores, int size) {
  Vec largest = splat(-FLT_MAX);
  int j = 0;
  for (; j + kGroup <= size; j += kGroup) largest = max(largest, group_max(scores + j));
  float top = max_lane(largest);
  for (; j < size; ++j) top = std::max(top, scores[j]);
  return top;
}

// Returns ln(1 + u) for u from 0 to 1, as 2 atanh(u / (2 + u)).
ALWAYS_INLINE Vec log_one_plus(Vec u) {
  const Vec z = u / (2.f + u);
  Vec series{};
  for (int power = 13; power > 0; power -= 2) series = series * z * z + 2.f / power;
  return series * z;
}

}  // namespace

void scale_and_add(float* x, float factor, const float* y, int size) {
  for_each_vector(size,
                  [&](int j, int lanes) { store(x + j, load(x + j, lanes) * factor + load(y + j, lanes), lanes); });
}

void log_softmax(float* scores, int size) {
  const float top = highest(scores, size);
  RowSum total;
  for_each_vector(size, [&](int j, int lanes) { total += fill_after(lanes, exp(load(scores + j, lanes) - top), 0); });
  const float log_total = std::log(std::max(total.value(), 1.f));
  for_each_vector(size, [&](int j, int lanes) { store(scores + j, load(scores + j, lanes) - top - log_total, lanes); });
}

void log_add_exp(float* x, const float* y, int size) {
  for_each_vector(size, [&](int j, int lanes) {
    const Vec a = load(x + j, lanes), b = load(y + j, lanes);
    store(x + j, max(a, b) + log_one_plus(exp(min(a - b, b - a))), lanes);
  });
}

void find_best(const float* scores, int size, Candidate* best, int count) {
  std::fill_n(best, count, Candidate{-INFINITY, 0});
  float to_beat = -INFINITY;
  auto insert = [&](int first, int end) {
    for (int id = first; id < end; ++id) {
      if (!(scores[id] > to_beat)) continue;
      int place = count - 1;
      for (; place > 0 && best[place - 1].score < scores[id]; --place) best[place] = best[place - 1];
      best[place] = {scores[id], id};
      to_beat = best[count - 1].score;
    }
  };
  int j = 0;
  for (; j + kGroup <= size; j += kGroup)
    if (any_above(group_max(scores + j), splat(to_beat))) insert(j, j + kGroup);
  insert(j, size);
}

}  // namespace sl::decoding
