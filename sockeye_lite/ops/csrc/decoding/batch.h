// A fixed batch whose tokens the caller chooses: in a search that runs in Python, or to score given targets.
#pragma once

#include "ensemble.h"

namespace sl::decoding {

class Batch {
 public:
  // Encodes the ensemble's first `count` sources.
  Batch(const Ensemble& ensemble, int count) : ensemble_(ensemble) {
    std::vector<Sentence*> sentences;
    for (int number = 0; number < count; ++number) sentences.push_back(&sentences_.emplace_back(number));
    ensemble.start(sentences);
  }

  int vocab_size() const { return ensemble_.vocab_size(); }

  // The tokens of the latest step.
  const std::vector<Token*>& rows() const { return rows_; }

  // Adds ids[i] to the row parents[i] of the latest step, or at first to that sentence. `use` is that of
  // Ensemble::step.
  void step(const int32_t* parents, const int32_t* ids, int count, const std::function<void(int, float*)>& use) {
    std::vector<Token*> rows;
    for (int i = 0; i < count; ++i) {
      const Token* parent = rows_.empty() ? nullptr : rows_[parents[i]];
      rows.push_back(sentences_[parent ? parent->sentence->number : parents[i]].add_token(parent, ids[i]));
    }
    rows_ = std::move(rows);
    ensemble_.step(rows_, use);
  }

  // Writes -ln p of each label, by teacher forcing. `lengths` says how many of the rows each sentence has.
  void score(const int32_t* lengths, const int32_t* previous_ids, const int32_t* labels, float* nll) {
    std::vector<Token*> rows;
    for (Sentence& sentence : sentences_)
      for (int position = 0; position < lengths[sentence.number]; ++position)
        rows.push_back(sentence.add_token(position ? rows.back() : nullptr, *previous_ids++));
    ensemble_.step(rows, [&](int row, float* scores) {
      log_softmax(scores, vocab_size());
      nll[row] = 0 - scores[labels[row]];
    });
  }

 private:
  const Ensemble& ensemble_;
  std::deque<Sentence> sentences_;
  std::vector<Token*> rows_;
};

}  // namespace sl::decoding
