// One model or several, with the sources of one call. It computes what inference/incremental.py does.
#pragma once

#include <functional>

#include "decoder.h"

namespace sl::decoding {

struct Member {
  const Transformer* model;
  Sources sources;
};

// Any number of threads may use it at once, each with sentences of its own.
class Ensemble {
 public:
  Ensemble(std::vector<Member>, const Settings&);

  int vocab_size() const { return members_[0].model->decoder.vocab_size(); }

  // Encodes these sentences' sources.
  void start(const std::vector<Sentence*>&) const;

  // Reads the tokens, and calls use(row, logits) for each in turn. `use` may change the logits.
  void step(const std::vector<Token*>&, const std::function<void(int, float*)>& use) const;

 private:
  void compute_logits(int model, Token* const* tokens, View logits) const;

  std::vector<Member> members_;
  std::vector<int> excluded_;  // from each model's softmax
  float temperature_;
  bool log_linear_, aligned_;
};

}  // namespace sl::decoding
