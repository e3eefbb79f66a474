// The Transformer's decoder and output layer, one token at a time.
#pragma once

#include "encoder.h"
#include "sentence.h"

namespace sl::decoding {

// The rows of a step. They may belong to any sentences, and stand at any positions.
struct Step {
  Token* const* tokens;  // each one's parent has been read in an earlier step, or comes earlier in this one
  int count;
  int model;                 // its number in the ensemble
  const Span* source_spans;  // by sentence number
  bool aligned;              // whether the attention weights are wanted
};

class Decoder {
 public:
  Decoder(const Weights&, const Settings&);

  int vocab_size() const { return head_.outputs(); }

  // Gives each sentence the keys and values of its rows of the encoder's output.
  void start(View encoded, const std::vector<Sentence*>&, const Span* source_spans) const;

  // Reads the tokens, and writes the logits (rows, V) of those that follow them.
  void step(const Step&, View logits) const;

 private:
  struct Layer {
    AttentionSublayer self_attention, cross_attention;
    Dense key_value;
    FeedForward feed_forward;
  };

  void attend_to_target(const Step&, int layer, View bias, View projected, View context) const;
  void attend_to_source(const Step&, int layer, View queries, View context) const;

  Stack stack_;
  const Matrix& table_;
  Dense head_;
  int zero_start_id_;  // the id that is read as zeros, or -1
  float output_scale_;
  long entry_size_;  // a token's keys and values in one layer
  std::vector<Layer> layers_;
};

struct Transformer {
  Transformer(const Weights& weights, const Settings& settings)
      : encoder(weights, settings), decoder(weights, settings) {}

  Encoder encoder;
  Decoder decoder;
};

}  // namespace sl::decoding
