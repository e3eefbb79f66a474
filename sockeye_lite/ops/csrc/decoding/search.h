// Greedy and beam search, as in inference/search.py. Sentences join a batch as others leave it.
#pragma once

#include <atomic>
#include <list>

#include "beam.h"
#include "ensemble.h"
#include "guidance.h"
#include "processors.h"

namespace sl::decoding {

// The search of all sources of a call. Several threads may run it at once, and each takes sentences in their order.
class Search {
 public:
  Search(const Ensemble&, const Settings&, std::vector<int> max_lengths, Guidance);

  // Decodes up to `batch_size` sentences at a time, until none is left.
  void run(int batch_size);

  // Makes every `run` return after its present step.
  void cancel() { cancelled_ = true; }

  std::vector<std::vector<Finished>> results;  // each sentence's n-best list

 private:
  void refill(std::list<Beam>& batch, int batch_size);
  void step(std::list<Beam>& batch) const;

  const Ensemble& ensemble_;
  const BeamSettings settings_;
  const Processors processors_;
  const std::vector<int> max_lengths_;
  const Guidance guidance_;
  std::atomic<size_t> next_{0};
  std::atomic<bool> cancelled_{false};
};

}  // namespace sl::decoding
