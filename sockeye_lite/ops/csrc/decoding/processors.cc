#include "processors.h"

#include <cmath>

#include "kernels/rows.h"

namespace sl::decoding {
namespace {

void ban(const std::vector<int>& ids, float* scores) {
  for (const int id : ids) scores[id] = -INFINITY;
}

}  // namespace

Processors::Processors(const Settings& settings)
    : eos_id_(settings.integer("eos_id")),
      ngram_size_(settings.integer("no_repeat_ngram_size")),
      min_length_(settings.integer("min_output_length")),
      repetition_penalty_(settings.number("repetition_penalty")),
      penalizes_logits_(settings.integer("beam_size") == 1),
      has_start_token_(settings.flag("has_start_token")),
      renormalizes_(settings.flag("renormalizes")),
      suppressed_(settings.list<int>("suppress_tokens")),
      suppressed_at_beginning_(settings.list<int>("begin_suppress_tokens")),
      special_(settings.list<int>("never_generated")),
      forced_(settings.list<int>("forced_tokens")) {
  const std::vector<int> ids = settings.list<int>("bad_word_ids");
  auto next = ids.begin();
  for (const int length : settings.list<int>("bad_word_lengths")) {
    bad_words_.emplace_back(next, next + length);
    next += length;
  }
}

float Processors::operator()(const Token& last, float* scores, int size) const {
  const bool penalizes = repetition_penalty_ != 1;
  const std::vector<int> ids = penalizes || ngram_size_ || !bad_words_.empty() ? last.ids() : std::vector<int>();
  const int length = last.position, forced = forced_.size();
  if (penalizes && penalizes_logits_) penalize_repetition(ids, scores);
  log_softmax(scores, size);
  const float eos_score = scores[eos_id_];

  if (penalizes && !penalizes_logits_) penalize_repetition(ids, scores);
  if (ngram_size_) ban_repeated_ngrams(ids, scores);
  ban_bad_words(ids, scores);
  ban(suppressed_, scores);
  if (length == forced) ban(suppressed_at_beginning_, scores);
  if (length < min_length_) scores[eos_id_] = -INFINITY;
  if (renormalizes_) log_softmax(scores, size);
  ban(special_, scores);
  if (length < forced) {
    std::fill_n(scores, size, -INFINITY);
    scores[forced_[length]] = 0;
  }
  return eos_score;
}

void Processors::penalize_repetition(std::vector<int> ids, float* scores) const {
  if (!has_start_token_) ids.erase(ids.begin());
  std::sort(ids.begin(), ids.end());
  ids.erase(std::unique(ids.begin(), ids.end()), ids.end());
  for (const int id : ids)
    scores[id] = scores[id] < 0 ? scores[id] * repetition_penalty_ : scores[id] / repetition_penalty_;
}

void Processors::ban_repeated_ngrams(const std::vector<int>& ids, float* scores) const {
  const int context = ngram_size_ - 1;
  for (int start = 0; start < int(ids.size()) - context; ++start)
    if (std::equal(ids.end() - context, ids.end(), ids.begin() + start)) scores[ids[start + context]] = -INFINITY;
}

void Processors::ban_bad_words(const std::vector<int>& ids, float* scores) const {
  for (const std::vector<int>& word : bad_words_)
    if (word.size() - 1 <= ids.size() && std::equal(word.rbegin() + 1, word.rend(), ids.rbegin()))
      scores[word.back()] = -INFINITY;
}

}  // namespace sl::decoding
