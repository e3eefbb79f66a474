// The kernels of decoding that work on one row: a hypothesis's activations, its attention, or its scores.
#pragma once

#include <cstdint>

#include "../../view.h"

namespace sl::decoding {

// Sets x = x times `factor` + y.
void scale_and_add(float* x, float factor, const float* y, int size);

// Rotates each head of x in place by the sinusoids of a rotary position.
void rotate_heads(float* x, int heads, int head_size, const float* sinusoids);

struct Heads {
  int count, size;
  float scale;  // of the scores
  int aligned;  // the mean weights of so many, from the first, are the alignment

  int width() const { return count * size; }
};

// What a query attends to. Each of the `count` entries points to the keys of all heads, which their values follow.
struct Attended {
  const float* const* entries;
  int count;
  View bias;  // (count, heads), added to the scores; or absent
};

// Writes one query's attention to `context`. Unless it is null, `alignment` gets the mean of the aligned heads.
void attend(const float* query, const Attended&, const Heads&, float* context, float* alignment);

// Makes the probabilities of the scores sum to 1. Scores that are all banned stay so.
void log_softmax(float* scores, int size);

// Sets x = ln(e^x + e^y).
void log_add_exp(float* x, const float* y, int size);

struct Candidate {
  float score;
  int32_t id;
};

// Finds the `count` highest scores, in falling order. Of equal ones the first stays ahead. -inf fills up what is left.
void find_best(const float* scores, int size, Candidate* best, int count);

}  // namespace sl::decoding
