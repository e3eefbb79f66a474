// The lattice of a transducer's edits. ops/lattice.py defines what it computes.
#include <cmath>
#include <vector>

#include "kernels.h"
#include "runtime.h"
#include "simd.h"

namespace sl {
namespace {

enum Action { kInsert, kReplace, kCopy, kDelete };
constexpr int kEmitting = kDelete;  // the actions before it write a token
constexpr int kStart = kEmitting;   // stands for the action before the first token
constexpr float kLeastToken = 1e-12f, kLeastTotal = 1e-35f, kBanned = -1e8f;

void softmax(const float* logits, int count, float* to) {
  Vec largest = splat(kMasked);
  for_each_vector(
      count, [&](int j, int lanes) { largest = max(largest, fill_after(lanes, load(logits + j, lanes), kMasked)); });
  const float top = max_lane(largest);
  RowSum total;
  for_each_vector(count, [&](int j, int lanes) {
    const Vec value = fill_after(lanes, exp(load(logits + j, lanes) - top), 0);
    store(to + j, value, lanes);
    total += value;
  });
  const float inverse = 1 / total.value();
  for (int j = 0; j < count; ++j) to[j] *= inverse;
}

// The probabilities of each row of logits: of the tokens, and then of the actions.
class Choices {
 public:
  Choices(const Lattice& lattice, int count) : words_(lattice.logits.columns - kEditActions) {
    thread_local Scratch scratch;
    const View logits = lattice.logits;
    all_ = scratch.matrix(logits.rows, logits.columns);
    std::vector<bool> is_last(logits.rows), copies(logits.rows);
    for (const LatticeRow* row = lattice.rows; row < lattice.rows + count; ++row) {
      is_last[row->first_logits + row->length - 1] = true;
      for (int i = row->features; i < row->length; ++i)
        copies[row->first_logits + i] = lattice.copyable[row->first_source + i][0] > 0;
    }
    for (int i = 0; i < logits.rows; ++i) {
      float actions[kEditActions];
      std::copy_n(logits[i] + words_, kEditActions, actions);
      if (is_last[i]) actions[kReplace] = actions[kDelete] = kMasked;
      if (!copies[i]) actions[kCopy] = kMasked;
      softmax(logits[i], words_, all_[i]);
      softmax(actions, kEditActions, all_[i] + words_);
    }
  }

  int words() const { return words_; }
  const float* tokens(const LatticeRow& row, int place) const { return all_[row.first_logits + place]; }
  const float* actions(const LatticeRow& row, int place) const { return tokens(row, place) + words_; }

 private:
  const int words_;
  View all_;
};

// What can happen at one place while one token is written.
struct Moves {
  float reach;            // the chance to get here
  float emit[kEmitting];  // that to write the label here, by each action
};

// Spreads the chances of the places over the deletions that may come first.
void spread(const Choices& choices, const LatticeRow& row, const float* belief, Moves* moves) {
  float arriving = 0;
  for (int i = row.features; i < row.length; ++i) {
    moves[i].reach = belief[i] + arriving;
    arriving = moves[i].reach * choices.actions(row, i)[kDelete];
  }
}

// Sets the chances of the places after a token, and finds the likeliest place and action. Returns the token's chance.
float advance(const LatticeRow& row, const Moves* moves, float* belief, float* place, float* action) {
  float totals[kEmitting + 1] = {0, 0, 0, kLeastTotal}, arriving = kLeastTotal;
  for (int i = row.features; i < row.length; ++i) {
    for (int kind = 0; kind < kEmitting; ++kind) totals[kind] += moves[i].emit[kind];
    belief[i] = moves[i].emit[kInsert] + arriving;
    arriving = moves[i].emit[kReplace] + moves[i].emit[kCopy];
  }
  const float total = totals[0] + totals[1] + totals[2] + totals[kStart];
  for (int i = row.features; i < row.length; ++i) belief[i] /= total;
  *place = row.first_source + (std::max_element(belief + row.features, belief + row.length) - belief);
  *action = std::max_element(totals, totals + kEmitting + 1) - totals;
  return total;
}

}  // namespace

void lattice_loss(const Lattice& lattice, const Span* targets, int sentences, float smoothing, View scores,
                  View gradient) {
  const Choices choices(lattice, scores.rows);
  const int words = choices.words(), longest = lattice.matches.columns;
  if (gradient) std::fill(gradient[0], gradient[gradient.rows], 0.f);
  std::vector<Moves> all_moves;
  std::vector<float> belief(longest), totals, later(longest + 1);
  for (const Span* target = targets; target < targets + sentences; ++target) {
    all_moves.assign((target->length + 1) * longest, {});
    totals.resize(target->length);
    const auto moves_of = [&](int step) { return all_moves.data() + (step + 1) * longest; };
    const auto label_chance = [&](int t, int i) {
      return choices.tokens(lattice.rows[t], i)[lattice.labels[t]] * lattice.generable[t][0];
    };
    for (int step = 0, t = target->first; step < target->length; ++step, ++t) {
      const LatticeRow& row = lattice.rows[t];
      Moves* const moves = moves_of(step);
      advance(row, moves_of(step - 1), belief.data(), lattice.places[t], lattice.actions[t]);
      spread(choices, row, belief.data(), moves);
      float total = kLeastTotal;
      for (int i = row.features; i < row.length; ++i) {
        const float *actions = choices.actions(row, i), token = label_chance(t, i) + kLeastToken;
        const float fits[] = {token, token, float(lattice.matches[t][i] > 0)};
        for (int kind = 0; kind < kEmitting; ++kind)
          total += moves[i].emit[kind] = moves[i].reach * actions[kind] * fits[kind];
      }
      totals[step] = total;
      scores[t][0] = scores[t][1] = -std::log(double{total}), scores[t][2] = total > 0.5f;
    }

    // `later` is the chance of the remaining tokens from each place, over their chance as a whole.
    std::fill(later.begin(), later.end(), 1.f);
    for (int step = target->length - 1, t = target->first + step; step >= 0; --step, --t) {
      const LatticeRow& row = lattice.rows[t];
      float next_later = later[row.length], from_next = 0;
      for (int i = row.length - 1; i >= row.features; --i) {
        const Moves& moves = moves_of(step)[i];
        const float *tokens = choices.tokens(row, i), *actions = choices.actions(row, i), chance = label_chance(t, i);
        const float inverse = 1 / totals[step], token = (chance + kLeastToken) * inverse;
        const float onward[] = {token * later[i], token * next_later,
                                (lattice.matches[t][i] > 0) * inverse * next_later, from_next};
        float counts[kEditActions], here = 0;
        for (int kind = 0; kind < kEditActions; ++kind) {
          const float bounded = std::min(onward[kind], 1 / kLeastTotal);  // or an action of no chance would give NaN
          here += actions[kind] * bounded;
          counts[kind] = moves.reach * actions[kind] * bounded;
        }
        next_later = later[i];
        later[i] = from_next = std::min(here, 1 / kLeastTotal);  // a place that was hardly reached may be the right one

        const float* const logits = lattice.logits[row.first_logits + i];
        const float spread = smoothing * (moves.emit[kInsert] + moves.emit[kReplace]) * inverse / words;
        int allowed = 0;
        if (spread > 0) {
          const int best = std::max_element(logits, logits + words) - logits;
          float sum = 0;
          for (int j = 0; j < words; ++j)
            if (logits[j] > kBanned) sum += logits[j], ++allowed;
          scores[t][0] += spread * (allowed * (logits[best] - std::log(double{tokens[best]})) - sum);
        }
        if (!gradient) continue;
        float* const to = gradient[row.first_logits + i];
        const float generated = (counts[kInsert] + counts[kReplace]) * (chance / (chance + kLeastToken));
        const float weight = generated + spread * allowed;
        for (int j = 0; j < words; ++j) to[j] += weight * tokens[j] - (logits[j] > kBanned ? spread : 0);
        to[lattice.labels[t]] -= generated;
        const float visits = counts[0] + counts[1] + counts[2] + counts[3];
        for (int kind = 0; kind < kEditActions; ++kind) to[words + kind] += visits * actions[kind] - counts[kind];
      }
    }
  }
}

void lattice_step(const Lattice& lattice, View state, const int32_t* parents, View next_state, View generated,
                  View copied) {
  const Choices choices(lattice, generated.rows);
  const int words = choices.words(), width = words + kEmitting;
  std::vector<Moves> moves(copied.columns);
  std::vector<float> belief(copied.columns);
  std::fill(next_state[0], next_state[next_state.rows], 0.f);
  std::fill(generated[0], generated[generated.rows], 0.f);
  std::fill(copied[0], copied[copied.rows], 0.f);
  for (int h = 0; h < generated.rows; ++h) {
    const LatticeRow& row = lattice.rows[h];
    for (int i = row.features; i < row.length; ++i) {
      const float* const before = state[parents[h]] + i * width;
      const float token = before[lattice.labels[h]] * lattice.generable[h][0] + kLeastToken;
      const float fits[] = {token, token, float(lattice.matches[h][i] > 0)};
      for (int kind = 0; kind < kEmitting; ++kind) moves[i].emit[kind] = before[words + kind] * fits[kind];
    }
    advance(row, moves.data(), belief.data(), lattice.places[h], lattice.actions[h]);
    spread(choices, row, belief.data(), moves.data());
    for (int i = row.features; i < row.length; ++i) {
      float *const to = next_state[h] + i * width, *const chances = generated[h];
      std::copy_n(choices.tokens(row, i), words, to);
      for (int kind = 0; kind < kEmitting; ++kind) to[words + kind] = moves[i].reach * choices.actions(row, i)[kind];
      const float writes = to[words + kInsert] + to[words + kReplace];
      for (int j = 0; j < words; ++j) chances[j] += writes * to[j];
      copied[h][i] = to[words + kCopy];
    }
  }
}

}  // namespace sl
