// One sentence's beam. inference/search.py defines the two rules by which it keeps and finishes hypotheses.
// A cost is a negative log-likelihood, which is divided by the length penalty once its hypothesis has finished.
#pragma once

#include "kernels/rows.h"
#include "sentence.h"
#include "settings.h"

namespace sl::decoding {

struct BeamSettings {
  explicit BeamSettings(const Settings&);

  double penalty(int length) const;

  // How many candidates the beam needs of each hypothesis. Under transformers' rule, </s> may be among the best.
  int candidates() const { return size + transformers_rule; }

  int size, nbest_size, start_id, eos_id;
  bool transformers_rule;
  std::string early_stopping, eos_at_limit;
  double alpha, beta;
};

// An entry of an n-best list, as `Hypothesis` in Python.
struct Finished {
  std::vector<int> ids;
  int length;
  double nll;
  std::vector<float> alignment;  // (ids, source tokens), if it is wanted
};

class Beam {
 public:
  // The output may have `max_length` tokens before </s>.
  Beam(int number, int max_length, const BeamSettings&);

  // The last tokens of the hypotheses to extend. There are none once the search has ended.
  const std::vector<Token*>& active() const { return active_; }

  // Fills the beam anew. `candidates` holds those of each active hypothesis in turn.
  void advance(const Candidate* candidates);

  // Returns the n-best list, the best first. It is empty if every token was banned.
  std::vector<Finished> results() const;

  Sentence sentence;
  const int max_length;

 private:
  struct Hypothesis {
    const Token* previous;
    int id;
    double nll, cost;
    bool finished;
  };

  static void keep_cheapest(std::vector<Hypothesis>&, size_t count);
  bool ends(const Hypothesis& each) const { return each.id == settings_.eos_id || step_ >= max_steps_; }
  Hypothesis finish(Hypothesis) const;
  double largest_penalty() const { return settings_.penalty(settings_.alpha > 0 ? max_steps_ : step_); }

  // Each selects from the pool of extended and finished hypotheses, and says whether the n-best list is final.
  bool select_as_sockeye(std::vector<Hypothesis> pool);
  bool select_as_transformers(std::vector<Hypothesis> pool);

  const BeamSettings& settings_;
  const int max_steps_;
  int step_ = 0;
  std::vector<Hypothesis> slots_;
  std::vector<Token*> active_;  // one for each slot that has not finished
};

}  // namespace sl::decoding
