// The built-in score processors. inference/processors.py defines their rules.
#pragma once

#include "sentence.h"
#include "settings.h"

namespace sl::decoding {

class Processors {
 public:
  explicit Processors(const Settings&);

  // Turns the logits that follow `last` into processed log-probabilities. Returns the model's own score of </s>.
  float operator()(const Token& last, float* scores, int size) const;

  int forced_count() const { return forced_.size(); }

 private:
  void penalize_repetition(std::vector<int> ids, float* scores) const;
  void ban_repeated_ngrams(const std::vector<int>& ids, float* scores) const;
  void ban_bad_words(const std::vector<int>& ids, float* scores) const;

  int eos_id_, ngram_size_, min_length_;
  float repetition_penalty_;
  bool penalizes_logits_, has_start_token_, renormalizes_;
  std::vector<int> suppressed_, suppressed_at_beginning_, special_, forced_;
  std::vector<std::vector<int>> bad_words_;
};

}  // namespace sl::decoding
