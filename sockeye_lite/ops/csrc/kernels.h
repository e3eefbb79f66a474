// What the operators call. Shapes: T rows, D model width, V vocabulary size.
// ops/reference.py defines the meaning of each kernel in stock MXNet operators.
#pragma once

#include <cstdint>

#include "view.h"

namespace sl {

// A dropout mask is a hash of `key`, the row's number in the whole batch and the column.
struct Dropout {
  float rate = 0;
  uint32_t key = 0;
  uint32_t first_row = 0;
};

void dropout(View x, Dropout, View y);

enum class Activation { kRelu, kGelu, kSwish, kSigmoid, kTanh };

void activation_forward(Activation, View x, View y);
void activation_backward(Activation, View x, View dy, View dx);

// y = dropout(relu(x weight^T + bias)) + residual. Bias and residual may be absent; ReLU excludes a residual.
struct Linear {
  View x, weight, bias, residual, y;
};

void linear_forward(const Linear&, bool relu, Dropout);
void linear_backward(const Linear&, bool relu, Dropout, const Linear& gradient);

struct LayerNorm {
  View x, gamma, beta, y;
};

void layer_norm_forward(const LayerNorm&);
void layer_norm_backward(const LayerNorm&, const LayerNorm& gradient);

struct Attention {
  View queries, keys, values, context;
};

struct AttentionLayout {
  const Span *query_spans, *key_spans;
  int sentences, heads;
  float scale;
  bool causal;
};

void attention_forward(const Attention&, const AttentionLayout&, Dropout);
void attention_backward(const Attention&, const AttentionLayout&, Dropout, const Attention& gradient);

// One decoding step of self-attention. A history row holds [keys, values] per step, after one unused slot.
void attention_step(View projected, View history, const int32_t* parents, int heads, View context, View new_history);

// The `best.columns` largest logits of each row, as log-probabilities, with their ids and the row's log-sum-exp.
void best_tokens(View logits, View best, int32_t* ids, float* normalizers);

struct OutputLayer {
  View x, weight, bias;
};

// Fills `scores` (T, 3) with the smoothed loss, -ln p(label) and whether the label ranks first.
// Also fills `gradient`, unless absent, for the sum of the smoothed losses.
void output_loss(const OutputLayer&, const int32_t* labels, float smoothing, View scores, const OutputLayer& gradient);

void scale(View x, float factor, View y);

}  // namespace sl
