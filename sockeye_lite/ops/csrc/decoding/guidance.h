// Rewards the tokens that continue a near match from a translation memory. inference/guidance.py defines the rule.
#pragma once

#include <algorithm>
#include <cstdint>
#include <map>

#include "sentence.h"

namespace sl::decoding {

struct GuideRow {
  static constexpr int kContexts = 4, kStart = -1;
  int32_t id, count;
  float rewards[kContexts];  // by how many tokens before it the hypothesis has too
};

struct Guidance {
  // Changes the logits that follow `last`. The first `forced` tokens of a hypothesis are no part of its text.
  void operator()(const Token& last, int forced, float* logits) const {
    const GuideRow *first = rows + starts[last.sentence->number], *end = rows + starts[last.sentence->number + 1];
    if (first == end) return;
    std::vector<int> history = last.ids();
    history.erase(history.begin(), history.begin() + std::min(forced, last.position));
    history[0] = GuideRow::kStart;
    std::map<int, float> rewards;
    for (const GuideRow* row = first; row != end; ++row) {
      if (std::count(history.begin(), history.end(), row->id) >= row->count) continue;
      const int most = std::min({GuideRow::kContexts - 1, int(history.size()), int(row - first)});
      int shared = 0;
      while (shared < most && row[-1 - shared].id == history.rbegin()[shared]) ++shared;
      rewards[row->id] = std::max(rewards[row->id], row->rewards[shared]);
    }
    for (const auto& [id, reward] : rewards) logits[id] += reward;
  }

  const GuideRow* rows;
  const int32_t* starts;  // of each sentence's rows, and their end
};

}  // namespace sl::decoding
