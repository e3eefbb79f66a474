#include "search.h"

#include <cmath>
#include <stdexcept>

namespace sl::decoding {

Search::Search(const Ensemble& ensemble, const Settings& settings, std::vector<int> max_lengths, Guidance guidance)
    : results(max_lengths.size()),
      ensemble_(ensemble),
      settings_(settings),
      processors_(settings),
      max_lengths_(std::move(max_lengths)),
      guidance_(guidance) {}

void Search::run(int batch_size) {
  std::list<Beam> batch;
  while (!cancelled_) {
    // The encoder reads all its weights for each refill, so it waits until a quarter of the batch has left.
    if (4 * long(batch.size()) <= 3L * batch_size) refill(batch, batch_size);
    if (batch.empty()) return;
    step(batch);
    for (const Beam& beam : batch)
      if (beam.active().empty()) results[beam.sentence.number] = beam.results();
    batch.remove_if([](const Beam& beam) { return beam.active().empty(); });
  }
}

void Search::refill(std::list<Beam>& batch, int batch_size) {
  std::vector<Sentence*> added;
  while (int(batch.size()) < batch_size) {
    const size_t number = next_++;
    if (number >= results.size()) break;
    added.push_back(&batch.emplace_back(number, max_lengths_[number], settings_).sentence);
  }
  ensemble_.start(added);
}

void Search::step(std::list<Beam>& batch) const {
  std::vector<Token*> rows;
  for (const Beam& beam : batch) rows.insert(rows.end(), beam.active().begin(), beam.active().end());
  const int count = settings_.candidates(), vocab_size = ensemble_.vocab_size();
  std::vector<Candidate> candidates(rows.size() * count, {-INFINITY, 0});
  ensemble_.step(rows, [&](int row, float* scores) {
    const Token& last = *rows[row];
    guidance_(last, processors_.forced_count(), scores);
    const float eos_score = processors_(last, scores, vocab_size);
    if (!std::isfinite(eos_score))
      throw std::runtime_error("The model's output is not finite, so it cannot be decoded.");
    Candidate* best = &candidates[long(row) * count];
    if (last.position < max_lengths_[last.sentence->number]) {
      find_best(scores, vocab_size, best, count);
    } else {
      *best = {settings_.eos_at_limit == "forced" ? 0 : eos_score, settings_.eos_id};
    }
  });
  const Candidate* next = candidates.data();
  for (Beam& beam : batch) {
    const size_t used = beam.active().size() * count;
    beam.advance(next);
    next += used;
  }
}

}  // namespace sl::decoding
