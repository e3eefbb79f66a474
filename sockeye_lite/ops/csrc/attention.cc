// Multi-head attention over packed sentences.
// Scores are kept as (keys, queries): with one query per lane, a softmax needs no work across lanes.
#include <optional>

#include "rotary.h"
#include "runtime.h"
#include "small_product.h"

namespace sl {
namespace {

Attention head_of(const Attention& all, const AttentionLayout& layout, int sentence, int head) {
  const int size = all.queries.columns / layout.heads;
  auto part = [&](View view, Span span) {
    return view.row_slice(span.first, span.length).column_slice(head * size, size);
  };
  const Span queries = layout.query_spans[sentence], keys = layout.key_spans[sentence];
  return {part(all.queries, queries), part(all.keys, keys), part(all.values, keys), part(all.context, queries), {}};
}

// Returns the position bias as (heads, 2L - 1) in scratch memory, so that a key's biases for all queries are adjacent.
View bias_by_head(View position_bias) {
  if (!position_bias) return {};
  thread_local Scratch scratch;
  const View by_head = scratch.matrix(position_bias.columns, position_bias.rows);
  for (int head = 0; head < by_head.rows; ++head)
    for (int row = 0; row < by_head.columns; ++row) by_head[head][row] = position_bias[row][head];
  return by_head;
}

// Returns the address of a head's bias at distance 0, or null. That of a score lies query - key further on.
float* centre(View by_head, int head) { return by_head ? by_head[head] + by_head.columns / 2 : nullptr; }

// The gradient of the position bias. Each sentence has its own part, and the parts are summed in order, so that the
// result does not depend on the threads.
class BiasGradient {
 public:
  BiasGradient(const AttentionLayout& layout, int rows) : layout_(layout) {
    thread_local Scratch scratch;
    parts_ = scratch.matrix(layout.heads, 2 * rows);
  }

  // Sums one head's `dscores` (keys, queries) along its diagonals.
  void collect(int sentence, int head, View dscores) const {
    const View part = part_of(sentence);
    std::fill_n(part[head], part.columns, 0.f);
    for (int key = 0; key < dscores.rows; ++key) {
      float* const sums = centre(part, head) - key;
      for_each_vector(dscores.columns, [&](int query, int lanes) {
        store(sums + query, load(sums + query, lanes) + load(dscores[key] + query, lanes), lanes);
      });
    }
  }

  void write(View gradient) const {
    const float unscale = 1 / layout_.scale;  // `dscores` includes the scale, but the bias is added after it
    std::fill(gradient[0], gradient[gradient.rows], 0.f);
    for (int sentence = 0; sentence < layout_.sentences; ++sentence) {
      const View part = part_of(sentence);
      const int first = (gradient.rows - part.columns) / 2;
      for (int head = 0; head < part.rows; ++head)
        for (int j = 0; j < part.columns; ++j) gradient[first + j][head] += part[head][j] * unscale;
    }
  }

 private:
  // Returns (heads, 2 x the sentence's length - 1).
  View part_of(int sentence) const {
    const Span span = layout_.query_spans[sentence];
    return parts_.column_slice(2 * span.first, 2 * span.length - 1);
  }

  const AttentionLayout& layout_;
  View parts_;
};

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

// Returns the attention weights (keys, queries) of one head, in scratch memory. `bias` is a result of `centre`.
View probabilities(const Attention& head, const AttentionLayout& layout, const float* bias) {
  thread_local Scratch scratch;
  const View scores = scratch.matrix(head.keys.rows, head.queries.rows);
  const float scale = layout.scale;
  const bool causal = layout.causal;
  multiply_small(head.keys, head.queries.transposed(), scores, true);
  // Scratch rows have room for whole vectors, so they need no masks, which are slow on AMD's processors.
  for_each_vector(scores.columns, [&](int query, int lanes) {
    Vec largest = splat(kMasked), total{};
    for (int key = 0; key < scores.rows; ++key) {
      Vec score = load(scores[key] + query) * scale;
      if (bias) score += load(bias + query - key, lanes);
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
    for (int j = 0; j < weights.columns; j += kLanes) store(weights[key] + j, row.apply(load(weights[key] + j), j));
  }
}

// Replaces the gradient of the attention weights by that of the unscaled scores.
void softmax_backward(View weights, View gradient, float scale) {
  for (int query = 0; query < weights.columns; query += kLanes) {
    Vec expected{};
    for (int key = 0; key < weights.rows; ++key) expected += load(weights[key] + query) * load(gradient[key] + query);
    for (int key = 0; key < weights.rows; ++key)
      store(gradient[key] + query, load(weights[key] + query) * (load(gradient[key] + query) - expected) * scale);
  }
}

// Prefetches one head's share of the rows of the sentence after this one.
ALWAYS_INLINE void prefetch_next_sentence(const Attention& all, const AttentionLayout& layout, int sentence, int head) {
  if (sentence + 1 == layout.sentences) return;
  auto share = [&](View view, Span span) __attribute__((always_inline)) {
    const int rows = divide_up(span.length, layout.heads);
    prefetch(view.row_slice(span.first, span.length).row_slice(head * rows, rows));
  };
  for (View view : {all.queries, all.context}) share(view, layout.query_spans[sentence + 1]);
  for (View view : {all.keys, all.values}) share(view, layout.key_spans[sentence + 1]);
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
  const View bias = bias_by_head(all.position_bias);
  for_each_head(layout, dropout, [&](int sentence, int number, const Mask& mask) {
    const Attention head = rotated(head_of(all, layout, sentence, number), layout.rotary);
    prefetch_next_sentence(all, layout, sentence, number);
    const View weights = probabilities(head, layout, centre(bias, number));
    drop(weights, mask);
    multiply_small(weights.transposed(), head.values, head.context);
  });
}

void attention_backward(const Attention& all, const AttentionLayout& layout, Dropout dropout,
                        const Attention& gradients) {
  const View bias = bias_by_head(all.position_bias);
  std::optional<BiasGradient> dbias;
  if (gradients.position_bias) dbias.emplace(layout, all.queries.rows);
  for_each_head(layout, dropout, [&](int sentence, int number, const Mask& mask) {
    thread_local Scratch scratch;
    const Attention head = rotated(head_of(all, layout, sentence, number), layout.rotary),
                    gradient = head_of(gradients, layout, sentence, number);
    prefetch_next_sentence(all, layout, sentence, number);
    const View weights = probabilities(head, layout, centre(bias, number)),
               dscores = scratch.matrix(weights.rows, weights.columns);
    multiply_small(head.values, gradient.context.transposed(), dscores, true);
    prefetch_next_sentence(gradients, layout, sentence, number);
    drop(dscores, mask);
    softmax_backward(weights, dscores, layout.scale);
    if (dbias) dbias->collect(sentence, number, dscores);
    drop(weights, mask);
    multiply_small(weights, gradient.context, gradient.values);
    multiply_small(dscores, head.queries, gradient.keys);
    multiply_small(dscores.transposed(), head.keys, gradient.queries);
    if (layout.rotary)
      for (View part : {gradient.queries, gradient.keys}) rotate_rows(part, layout.rotary, -1, part);
  });
  if (dbias) dbias->write(gradients.position_bias);
}

}  // namespace sl
