// The Transformer's encoder, on packed rows.
#pragma once

#include "stack.h"

namespace sl::decoding {

// The sources of a call, as one model reads them.
struct Sources {
  const int32_t* ids;  // (tokens, 1 + factors)
  const Span* spans;   // each sentence's tokens
};

// Looks up a token's embedding. An id outside the table counts as the nearest one inside, as in MXNet.
inline void look_up(const Matrix& table, int id, float* to) {
  table.read_row(std::clamp(id, 0, table.outputs - 1), to);
}

class Encoder {
 public:
  Encoder(const Weights&, const Settings&);

  // Returns the output for the sentences with these numbers, one after the other, in scratch memory.
  View operator()(const Sources&, const std::vector<int>& numbers) const;

 private:
  struct Layer {
    AttentionSublayer attention;
    FeedForward feed_forward;
  };

  void embed(const int32_t* word_and_factors, float* x) const;

  Stack stack_;
  std::vector<const Matrix*> tables_;  // of the words, then of each factor
  bool sums_factors_;
  std::vector<Layer> layers_;
};

}  // namespace sl::decoding
