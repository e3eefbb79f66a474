// Multi-head attention over packed sentences.
// Scores are kept as (keys, queries): with one query per lane, a softmax needs no work across lanes.
#include "gemm.h"
#include "rotary.h"
#include "runtime.h"

namespace sl {
namespace {

Attention head_of(const Attention& all, const AttentionLayout& layout, int sentence, int head) {
  const int size = all.queries.columns / layout.heads;
  auto part = [&](View view, Span span) {
    return view.row_slice(span.first, span.length).column_slice(head * size, size);
  };
  const Span queries = layout.query_spans[sentence], keys = layout.key_spans[sentence];
  return {part(all.queries, queries), part(all.keys, keys), part(all.values, keys), part(all.context, queries)};
}

View rotate_rows(View from, View rotary, float direction, View to) {
  for (int position = 0; position < from.rows; ++position)
    rotate(from[position], rotary[position], from.columns, direction, to[position]);
  return to;
}

// Returns the head with its queries and keys rotated, in scratch memory.
Attention rotated(Attention head, View rotary) {
  if (!rotary) return head;
  thread_local Scratch queries, keys;
  head.queries = rotate_rows(head.queries, rotary, 1, queries.matrix(head.queries.rows, rotary.columns));
  head.keys = rotate_rows(head.keys, rotary, 1, keys.matrix(head.keys.rows, rotary.columns));
  return head;
}

// Returns the attention weights (keys, queries) of one head, in scratch memory.
View probabilities(const Attention& head, const AttentionLayout& layout) {
  thread_local Scratch scratch;
  const View scores = scratch.matrix(head.keys.rows, head.queries.rows);
  const float scale = layout.scale;
  const bool causal = layout.causal;
  multiply(head.keys, head.queries.transposed(), scores);
  // Scratch rows have room for whole vectors, so the stores need no mask.
  for_each_vector(scores.columns, [&](int query, int lanes) {
    Vec largest = splat(kMasked), total{};
    for (int key = 0; key < scores.rows; ++key) {
      Vec score = load(scores[key] + query, lanes) * scale;
      if (causal) score = lane_numbers() + query < key ? splat(kMasked) : score;
      store(scores[key] + query, score);
      largest = max(largest, score);
    }
    for (int key = 0; key < scores.rows; ++key) {
      Vec weight = exp(load(scores[key] + query) - largest);
      store(scores[key] + query, weight);
      total += weight;
    }
    const Vec inverse_total = 1.f / total;
    for (int key = 0; key < scores.rows; ++key) store(scores[key] + query, load(scores[key] + query) * inverse_total);
  });
  return scores;
}

void drop(View weights, const Mask& mask) {
  if (!mask) return;
  for (int key = 0; key < weights.rows; ++key) {
    const Mask row = mask.row(key);
    for_each_vector(weights.columns,
                    [&](int j, int lanes) { store(weights[key] + j, row.apply(load(weights[key] + j, lanes), j)); });
  }
}

// Replaces the gradient of the attention weights by that of the unscaled scores.
void softmax_backward(View weights, View gradient, float scale) {
  for_each_vector(weights.columns, [&](int query, int lanes) {
    Vec expected{};
    for (int key = 0; key < weights.rows; ++key)
      expected += load(weights[key] + query) * load(gradient[key] + query, lanes);
    for (int key = 0; key < weights.rows; ++key)
      store(gradient[key] + query,
            load(weights[key] + query) * (load(gradient[key] + query, lanes) - expected) * scale);
  });
}

template <class Visit>
void for_each_head(const AttentionLayout& layout, Dropout dropout, Visit visit) {
  const Mask mask(dropout);
  parallel_for(layout.sentences, [&](int sentence) {
    for (int head = 0; head < layout.heads; ++head)
      visit(sentence, head, mask.row(layout.query_spans[sentence].first).row(head));
  });
}

}  // namespace

void attention_forward(const Attention& all, const AttentionLayout& layout, Dropout dropout) {
  for_each_head(layout, dropout, [&](int sentence, int number, const Mask& mask) {
    const Attention head = rotated(head_of(all, layout, sentence, number), layout.rotary);
    const View weights = probabilities(head, layout);
    drop(weights, mask);
    multiply(weights.transposed(), head.values, head.context);
  });
}

void attention_backward(const Attention& all, const AttentionLayout& layout, Dropout dropout,
                        const Attention& gradients) {
  for_each_head(layout, dropout, [&](int sentence, int number, const Mask& mask) {
    thread_local Scratch scratch;
    const Attention head = rotated(head_of(all, layout, sentence, number), layout.rotary),
                    gradient = head_of(gradients, layout, sentence, number);
    const View weights = probabilities(head, layout), dscores = scratch.matrix(weights.rows, weights.columns);
    multiply(head.values, gradient.context.transposed(), dscores);
    drop(dscores, mask);
    softmax_backward(weights, dscores, layout.scale);
    drop(weights, mask);
    multiply(weights, gradient.context, gradient.values);
    multiply(dscores, head.queries, gradient.keys);
    multiply(dscores.transposed(), head.keys, gradient.queries);
    if (layout.rotary)
      for (View part : {gradient.queries, gradient.keys}) rotate_rows(part, layout.rotary, -1, part);
  });
}

}  // namespace sl
