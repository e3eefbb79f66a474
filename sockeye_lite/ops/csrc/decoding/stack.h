// The layers that the Transformer's encoder and decoder share. model/transformer.py defines what they compute.
#pragma once

#include <optional>

#include "../kernels.h"
#include "kernels/rows.h"
#include "positions.h"
#include "settings.h"
#include "weights.h"

namespace sl::decoding {

// The sizes and steps of the encoder or the decoder.
struct StackSpec {
  StackSpec(const Settings&, const std::string& side);

  int layers, width;
  Heads heads;
  Activation activation;
  bool gated;
  std::string preprocess, postprocess;  // without the step d
  float epsilon;
  std::string positions;
  float embedding_scale;
  int position_offset, relative_max_distance;
  double sinusoid_base;
  bool sinusoid_endpoint, embedding_norm;
};

class Dense {
 public:
  explicit Dense(const Scope& scope) : Dense(scope.packed("weight"), scope.plain("bias")) {}
  Dense(const Matrix& weight, View bias) : weight_(weight), bias_(bias.data) {}

  int outputs() const { return weight_.outputs; }

  // Sets y = x weight^T + bias, then applies the ReLU and adds the residual if there are any. Returns y.
  View operator()(View x, View y, bool relu = false, View residual = {}) const;

 private:
  const Matrix& weight_;
  const float* bias_;
};

// Runs a sequence of the steps n (norm) and r (residual connection).
class Process {
 public:
  Process(const Scope&, std::string steps, const StackSpec&);

  // Returns the result for x, which is x itself or lies in scratch memory.
  View before(View x) const;

  void in_place(View x) const;

  // Runs `layer` on `inner`, then the steps. The result replaces x, which is also the residual.
  void after(const Dense& layer, View inner, View x) const;

 private:
  View run(const std::string& steps, View from, View to, View residual) const;

  std::string steps_;
  View gamma_, beta_;
  float epsilon_;
};

struct Sublayer {
  Sublayer(const Scope& scope, const StackSpec& spec)
      : pre(scope / "pre_norm", spec.preprocess, spec), post(scope / "post_norm", spec.postprocess, spec) {}

  Process pre, post;
};

class FeedForward : Sublayer {
 public:
  FeedForward(const Scope&, const StackSpec&);

  void operator()(View x) const;

 private:
  Dense up_, down_;
  Activation activation_;
  bool gated_;
};

// The projections around an attention. Whose keys and values it reads is up to the caller.
class AttentionSublayer : Sublayer {
 public:
  // `projection` is "qkv" in self-attention, and "query" otherwise.
  AttentionSublayer(const Scope& scope, const StackSpec& spec, const char* projection)
      : Sublayer(scope, spec), in_(scope / projection), out_(scope / "out"), width_(spec.heads.width()) {}

  // Changes x in place. attention(projected, context) has to fill the context.
  template <class Attention>
  void operator()(View x, Attention attention) const {
    const auto [projected, context] = project(x);
    attention(projected, context);
    post.after(out_, context, x);
  }

 private:
  std::pair<View, View> project(View x) const;

  Dense in_, out_;
  int width_;
};

// What comes before and after the layers: the positions, and the norms.
class Stack {
 public:
  Stack(const Scope&, const StackSpec&, bool causal);

  // Turns the embedding of the token at `position` into the input of the first layer, in place.
  void embed(float* x, int position) const;

  // With rotary positions, rotates the queries and keys of a row of [queries, keys, values].
  void rotate(float* projected, int position) const;

  // Returns the relative position bias (count, heads) for the distances first, first + step, ..., or an absent view.
  View position_bias(int first, int step, int count) const;

  const StackSpec spec;
  const Process final_norm;

 private:
  Process embedding_norm_;
  View learned_;
  std::optional<Sinusoids> fixed_, rotary_;
  RelativePositionBias relative_;
};

}  // namespace sl::decoding
