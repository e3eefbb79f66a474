// The attention of one query. It reads keys and values through pointers, so a beam never copies its key-value cache.
#include "../../rotary.h"
#include "../../runtime.h"
#include "rows.h"

namespace sl::decoding {
namespace {

// Scratch rows have room for whole vectors, so the stores need no mask.
ALWAYS_INLINE void softmax(float* scores, int count) {
  Vec largest = splat(kMasked);
  RowSum total;
  for_each_vector(count,
                  [&](int j, int lanes) { largest = max(largest, fill_after(lanes, load(scores + j), kMasked)); });
  const float top = max_lane(largest);
  for_each_vector(count, [&](int j, int lanes) {
    const Vec weight = fill_after(lanes, exp(load(scores + j) - top), 0);
    store(scores + j, weight);
    total += weight;
  });
  const float inverse_total = 1 / total.value();
  for (int j = 0; j < count; j += kLanes) store(scores + j, load(scores + j) * inverse_total);
}

// `weights` is (heads, keys). It is inlined, so that the usual head sizes become constants.
ALWAYS_INLINE void attend_with(int size, const float* query, const Attended keys, const Heads heads, View weights,
                               float* context) {
  for (int key = 0; key < keys.count; ++key)
    for (int head = 0; head < heads.count; ++head) {
      const float *q = query + head * size, *k = keys.entries[key] + head * size;
      RowSum sum;
      for_each_vector(size, [&](int j, int lanes) { sum.add_products(load(q + j, lanes), load(k + j, lanes)); });
      weights[head][key] = sum.value() * heads.scale + (keys.bias ? keys.bias[key][head] : 0);
    }
  for (int head = 0; head < heads.count; ++head) softmax(weights[head], keys.count);
  std::fill_n(context, heads.width(), 0.f);
  for (int key = 0; key < keys.count; ++key)
    for (int head = 0; head < heads.count; ++head) {
      const float *v = keys.entries[key] + (heads.count + head) * size, weight = weights[head][key];
      float* sum = context + head * size;
      for_each_vector(size, [&](int j, int lanes) {
        store(sum + j, multiply_add(splat(weight), load(v + j, lanes), load(sum + j, lanes)), lanes);
      });
    }
}

}  // namespace

void attend(const float* query, const Attended& keys, const Heads& heads, float* context, float* alignment) {
  thread_local Scratch scratch;
  const View weights = scratch.matrix(heads.count, keys.count);
  if (heads.size == 32) {
    attend_with(32, query, keys, heads, weights, context);
  } else if (heads.size == 64) {
    attend_with(64, query, keys, heads, weights, context);
  } else {
    attend_with(heads.size, query, keys, heads, weights, context);
  }
  for (int key = 0; alignment && key < keys.count; ++key) {
    float sum = 0;
    for (int head = 0; head < heads.aligned; ++head) sum += weights[head][key];
    alignment[key] = sum / heads.aligned;
  }
}

void rotate_heads(float* x, int heads, int head_size, const float* sinusoids) {
  for (int head = 0; head < heads; ++head) rotate(x + head * head_size, sinusoids, head_size, 1, x + head * head_size);
}

}  // namespace sl::decoding
