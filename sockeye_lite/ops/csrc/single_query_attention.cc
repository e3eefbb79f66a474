// Attention for one query at a time, as a recurrent decoder asks for it. There is too little work for a product.
#include <cmath>

#include "kernels.h"
#include "runtime.h"
#include "simd.h"

namespace sl {
namespace {

float dot(const float* a, const float* b, int count) {
  RowSum sum;
  for_each_vector(count, [&](int j, int lanes) { sum.add_products(load(a + j, lanes), load(b + j, lanes)); });
  return sum.value();
}

ALWAYS_INLINE void add(float* to, Vec value, int lanes) { store(to, load(to, lanes) + value, lanes); }

void add_scaled_row(const float* from, float factor, float* to, int count) {
  for_each_vector(count, [&](int j, int lanes) { add(to + j, load(from + j, lanes) * factor, lanes); });
}

void clear(View view) { std::fill(view[0], view[view.rows], 0.f); }

float score(const SingleQueryAttention& attention, int query, int key) {
  const float *q = attention.queries[query], *k = attention.keys[key];
  if (!attention.scorer) return dot(q, k, attention.keys.columns);
  RowSum sum;
  for_each_vector(attention.keys.columns, [&](int j, int lanes) {
    sum += load(attention.scorer.data + j, lanes) * tanh(load(q + j, lanes) + load(k + j, lanes));
  });
  return sum.value();
}

void score_backward(const SingleQueryAttention& attention, int query, int key, float dscore,
                    const SingleQueryAttention& gradient) {
  for_each_vector(attention.keys.columns, [&](int j, int lanes) {
    const Vec q = load(attention.queries[query] + j, lanes), k = load(attention.keys[key] + j, lanes);
    Vec dq = k * dscore, dk = q * dscore;
    if (attention.scorer) {
      const Vec hidden = tanh(q + k);
      dq = dk = dscore * load(attention.scorer.data + j, lanes) * (1.f - hidden * hidden);
      add(gradient.scorer.data + j, hidden * dscore, lanes);
    }
    add(gradient.queries[query] + j, dq, lanes);
    add(gradient.keys[key] + j, dk, lanes);
  });
}

const float* probabilities(const SingleQueryAttention& attention, int query, Span span) {
  thread_local Scratch scratch;
  float* const weights = scratch.floats(span.length);
  for (int i = 0; i < span.length; ++i) weights[i] = score(attention, query, span.first + i);
  const float largest = *std::max_element(weights, weights + span.length);
  float total = 0;
  for (int i = 0; i < span.length; ++i) total += weights[i] = std::exp(weights[i] - largest);
  for (int i = 0; i < span.length; ++i) weights[i] /= total;
  return weights;
}

}  // namespace

void single_query_attention_forward(const SingleQueryAttention& attention, const int32_t* sentences,
                                    const Span* spans) {
  clear(attention.context);
  parallel_for(attention.queries.rows, [&](int query) {
    const Span span = spans[sentences[query]];
    const float* weights = probabilities(attention, query, span);
    for (int i = 0; i < span.length; ++i)
      add_scaled_row(attention.values[span.first + i], weights[i], attention.context[query], attention.context.columns);
  });
}

// This runs on one thread, since all queries add to the scorer's gradient.
void single_query_attention_backward(const SingleQueryAttention& attention, const int32_t* sentences, const Span* spans,
                                     const SingleQueryAttention& gradient) {
  for (const View& view : {gradient.queries, gradient.keys, gradient.values, gradient.scorer}) clear(view);
  const int width = attention.context.columns;
  for (int query = 0; query < attention.queries.rows; ++query) {
    const Span span = spans[sentences[query]];
    const float *weights = probabilities(attention, query, span), *dcontext = gradient.context[query];
    const float expected = dot(attention.context[query], dcontext, width);
    for (int i = 0, key = span.first; i < span.length; ++i, ++key) {
      add_scaled_row(dcontext, weights[i], gradient.values[key], width);
      score_backward(attention, query, key, weights[i] * (dot(attention.values[key], dcontext, width) - expected),
                     gradient);
    }
  }
}

}  // namespace sl
