#include "beam.h"

#include <cmath>

namespace sl::decoding {

BeamSettings::BeamSettings(const Settings& settings)
    : size(settings.integer("beam_size")),
      nbest_size(settings.integer("nbest_size")),
      start_id(settings.integer("start_id")),
      eos_id(settings.integer("eos_id")),
      transformers_rule(settings.word("beam_rule") == "transformers" && size > 1),
      early_stopping(settings.word("early_stopping")),
      eos_at_limit(settings.word("eos_at_limit")),
      alpha(settings.number("length_penalty_alpha")),
      beta(settings.number("length_penalty_beta")) {}

double BeamSettings::penalty(int length) const { return std::pow((beta + length) / (beta + 1), alpha); }

Beam::Beam(int number, int max_length, const BeamSettings& settings)
    : sentence(number),
      max_length(max_length),
      settings_(settings),
      max_steps_(max_length + (settings.eos_at_limit != "none")),
      slots_{{nullptr, settings.start_id, 0, 0, false}},
      active_{sentence.add_token(nullptr, settings.start_id)} {}

void Beam::advance(const Candidate* candidates) {
  ++step_;
  std::vector<Hypothesis> pool;
  pool.reserve(slots_.size() * settings_.candidates());
  auto last = active_.begin();
  for (const Hypothesis& slot : slots_) {
    if (slot.finished) {
      pool.push_back(slot);
      continue;
    }
    for (int rank = 0; rank < settings_.candidates(); ++rank, ++candidates) {
      const double nll = slot.nll - candidates->score;
      if (nll < INFINITY) pool.push_back({*last, candidates->id, nll, nll, false});
    }
    ++last;
  }
  const bool is_final =
      settings_.transformers_rule ? select_as_transformers(std::move(pool)) : select_as_sockeye(std::move(pool));
  active_.clear();
  for (const Hypothesis& slot : slots_)
    if (!slot.finished && !is_final) active_.push_back(sentence.add_token(slot.previous, slot.id));
}

// A finished hypothesis keeps one of the slots, for as long as it is among the cheapest.
bool Beam::select_as_sockeye(std::vector<Hypothesis> pool) {
  keep_cheapest(pool, settings_.size);
  slots_ = std::move(pool);
  double best_active = INFINITY;
  for (Hypothesis& slot : slots_) {
    if (!slot.finished && ends(slot)) slot = finish(slot);
    if (!slot.finished) best_active = std::min(best_active, slot.cost);
  }
  const double at_best = best_active / largest_penalty();  // if it went on at no cost
  auto is_out_of_reach = [&](const Hypothesis& slot) { return slot.finished && slot.cost < at_best; };
  return std::count_if(slots_.begin(), slots_.end(), is_out_of_reach) >= settings_.nbest_size;
}

// As many hypotheses as the beam's size always go on, and as many finished ones wait in slots of their own.
bool Beam::select_as_transformers(std::vector<Hypothesis> pool) {
  const size_t size = settings_.size;
  std::vector<Hypothesis> extended, finished;
  for (const Hypothesis& each : pool)
    if (!each.finished) extended.push_back(each);
  keep_cheapest(extended, 2 * size);
  slots_.clear();
  for (size_t rank = 0; rank < extended.size(); ++rank) {
    if (ends(extended[rank]) && rank < size) finished.push_back(finish(extended[rank]));
    if (!ends(extended[rank]) && slots_.size() < size) slots_.push_back(extended[rank]);
  }
  for (const Hypothesis& each : pool)
    if (each.finished) finished.push_back(each);
  keep_cheapest(finished, size);

  const double best_active = slots_.empty() ? INFINITY : slots_[0].cost;
  slots_.insert(slots_.end(), finished.begin(), finished.end());
  if (finished.size() < size) return false;
  const double penalty = settings_.early_stopping == "never" ? largest_penalty() : settings_.penalty(step_);
  return settings_.early_stopping == "true" || best_active / penalty >= finished.back().cost;
}

std::vector<Finished> Beam::results() const {
  std::vector<Hypothesis> best;
  for (const Hypothesis& slot : slots_)
    if (slot.finished) best.push_back(slot);
  keep_cheapest(best, settings_.nbest_size);
  std::vector<Finished> results;
  for (const Hypothesis& each : best) {
    std::vector<int> ids = each.previous->ids();
    ids.erase(ids.begin());
    if (each.id != settings_.eos_id) ids.push_back(each.id);  // the limit cut it off
    const size_t width = each.previous->alignment.size();
    std::vector<float> alignment(ids.size() * width);
    for (const Token* token = each.previous; token; token = token->parent)  // its attention chose the next one
      if (size_t(token->position) < ids.size())
        std::copy_n(token->alignment.begin(), width, alignment.begin() + token->position * width);
    results.push_back({std::move(ids), each.previous->position + 1, each.nll, std::move(alignment)});
  }
  return results;
}

void Beam::keep_cheapest(std::vector<Hypothesis>& all, size_t count) {
  std::stable_sort(all.begin(), all.end(), [](const Hypothesis& a, const Hypothesis& b) { return a.cost < b.cost; });
  all.resize(std::min(all.size(), count));
}

Beam::Hypothesis Beam::finish(Hypothesis each) const {
  return {each.previous, each.id, each.nll, each.nll / settings_.penalty(step_), true};
}

}  // namespace sl::decoding
