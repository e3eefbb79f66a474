// The kernels that the operators call. Shapes: T rows, D model width, V vocabulary size.
// ops/reference.py defines what each computes. A `gradient` argument holds the gradients of the same tensors.
// The kernels of all but single-query attention skip the gradient of a parameter if its view is absent.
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

// What the factors of a matrix product are rounded to. Its results are always float32.
enum class Precision { kFloat32, kBfloat16, kInt16 };

// Returns a contiguous matrix of finite float16 as float32. The result lasts until this thread's next call.
View widened(const uint16_t* values, int rows, int columns);

void dropout(View x, Dropout, View y);

enum class Activation { kRelu, kGelu, kGeluExact, kSwish, kSigmoid, kTanh };

void activation_forward(Activation, View x, View y);
void activation_backward(Activation, View x, View dy, View dx);

// y = dropout(activation(the first half of x) * the second half).
void gated_activation_forward(Activation, View x, Dropout, View y);
void gated_activation_backward(Activation, View x, Dropout, View dy, View dx);

// y = dropout(relu(x weight^T + bias)) + residual. Bias and residual may be absent; ReLU excludes a residual.
// An adapter, if there is one, adds `low_rank` lora_b^T to the product, part by part.
struct Linear {
  View x, weight, bias, residual, y;
  View lora_a, lora_b;  // (parts x rank, inputs) and (outputs, rank)
  View low_rank;        // (T, parts x rank): scale x lora_a^T, which is kept for the backward pass
};

struct LinearSettings {
  bool relu;
  Dropout dropout;
  float lora_scale;
  bool rectified_input;  // x comes from a ReLU, so many of its values may be zero, and those need no gradient
  Precision precision;   // of the weight's products; an adapter's are float32
};

void linear_forward(const Linear&, const LinearSettings&);
void linear_backward(const Linear&, const LinearSettings&, const Linear& gradient);

// c = a b in float32. Any of the three may be a transposed view.
void matrix_product(View a, View b, View c);

// A layer norm or, without `beta`, an RMS norm.
struct Norm {
  View x, gamma, beta, y;
};

void norm_forward(const Norm&, float epsilon);
void norm_backward(const Norm&, float epsilon, const Norm& gradient);

struct Attention {
  View queries, keys, values, context;
  View position_bias;  // (2L - 1, heads), whose row L - 1 + query - key is added to a score; or absent
};

struct AttentionLayout {
  const Span *query_spans, *key_spans;
  int sentences, heads;
  float scale;
  bool causal;
  View rotary;  // (positions, head size) for rotary positions, or absent
};

void attention_forward(const Attention&, const AttentionLayout&, Dropout);
void attention_backward(const Attention&, const AttentionLayout&, Dropout, const Attention& gradient);

// One decoding step of self-attention. The cache has the same shape as the reference's, but a layout of its own.
struct AttentionStep {
  View projected, cache, rotary, position_bias, context, new_cache;
};

void attention_step(const AttentionStep&, const int32_t* parents, int heads, bool scaled);

// Each query attends to the rows of one sentence. The score is query . key, or scorer . tanh(query + key).
struct SingleQueryAttention {
  View queries, keys, values, scorer, context;
};

void single_query_attention_forward(const SingleQueryAttention&, const int32_t* sentences, const Span* spans);
void single_query_attention_backward(const SingleQueryAttention&, const int32_t* sentences, const Span* spans,
                                     const SingleQueryAttention& gradient);

// y = the first half of x times the sigmoid of the second.
void glu_forward(View x, View y);
void glu_backward(View x, View dy, View dx);

enum class CellKind { kLstm, kGru };

// `inputs` and `recurrent` are the two projections onto the gates.
// `carry` is an LSTM's cell state, or a GRU's previous output. A GRU has no `new_carry`.
struct Cell {
  View inputs, recurrent, carry, output, new_carry;
};

void cell_forward(CellKind, const Cell&);
void cell_backward(CellKind, const Cell&, const Cell& gradient);

// The last three are kept for the backward pass: `carries` by row, and the other two step after step.
struct Recurrence {
  View inputs, weight, bias, state_mask, outputs, carries, previous, recurrent;
};

void recurrence_forward(CellKind, const Recurrence&, const Span* spans, int sentences);
void recurrence_backward(CellKind, const Recurrence&, const Span* spans, int sentences, const Recurrence& gradient);

// The bias may be absent.
struct OutputLayer {
  View x, weight, bias;
  Precision precision = Precision::kFloat32;  // in `output_loss`
};

// The `best.columns` largest log-probabilities of each row, and their ids.
struct TopK {
  View best;
  int32_t* ids;
};

// Finds the top k of `logits`, and each row's log-sum-exp.
void top_k(View logits, const TopK&, float* normalizers);

// Finds the top k of an output layer and the log-probability of `eos_id`, without storing all the logits.
void output_top_k(const OutputLayer&, int eos_id, const TopK&, float* eos_log_probabilities);

// Fills `scores` (T, 3) with the smoothed loss, -ln p(label) and whether the label ranks first.
// Also fills `gradient`, unless absent, for the sum of the smoothed losses.
// With `rivals` (T, 1), it weights the gradient of each label's term by p(label) / (p(label) + exp(rival)).
void output_loss(const OutputLayer&, const int32_t* labels, View rivals, float smoothing, View scores,
                 const OutputLayer& gradient);

constexpr int kEditActions = 4;

// A target row's part of a transducer's lattice.
struct LatticeRow {
  int32_t first_logits, first_source;  // the rows of its place 0
  int32_t features, length;            // the places before its letters, and all places
};

// `places` and `actions` are the trace, which both kernels fill.
struct Lattice {
  View logits;
  const LatticeRow* rows;
  View copyable;  // (source rows, 1)
  const int32_t* labels;
  View generable, matches, places, actions;
};

// Fills `scores` as `output_loss` does, and `gradient`, unless absent, with that of the logits.
void lattice_loss(const Lattice&, const Span* targets, int sentences, float smoothing, View scores, View gradient);
void lattice_step(const Lattice&, View state, const int32_t* parents, View next_state, View generated, View copied);

void scale(View x, float factor, View y);
void add(View a, View b, View sum);

// Row i of y is the row `rows[i]` of x.
void take_forward(View x, const int32_t* rows, View y);
void take_backward(View dy, const int32_t* rows, View dx);

}  // namespace sl
