#include "ensemble.h"

#include "../runtime.h"

namespace sl::decoding {
namespace {

// A pass through a model takes about this many rows, which bounds the memory of its activations and logits.
constexpr int kEncoderRows = 480, kDecoderRows = 80;
constexpr float kExcludedLogit = -1e9f;

}  // namespace

Ensemble::Ensemble(std::vector<Member> members, const Settings& settings)
    : members_(members),
      excluded_(settings.list<int>("excluded")),
      temperature_(settings.number("temperature")),
      log_linear_(settings.flag("log_linear")),
      aligned_(settings.flag("aligned")) {}

void Ensemble::start(const std::vector<Sentence*>& sentences) const {
  for (const auto& [model, sources] : members_)
    for (auto next = sentences.begin(); next != sentences.end();) {
      std::vector<Sentence*> group;
      std::vector<int> numbers;
      for (int rows = 0; next != sentences.end() && rows < kEncoderRows; ++next) {
        group.push_back(*next);
        numbers.push_back((*next)->number);
        rows += sources.spans[numbers.back()].length;
      }
      model->decoder.start(model->encoder(sources, numbers), group, sources.spans);
    }
}

void Ensemble::step(const std::vector<Token*>& tokens, const std::function<void(int, float*)>& use) const {
  thread_local Scratch for_mixture, for_member;
  const int count = tokens.size(), size = vocab_size(), models = members_.size();
  const int most = divide_up(count, divide_up(count, kDecoderRows));
  for (int first = 0; first < count; first += most) {
    const View mixture = for_mixture.matrix(std::min(most, count - first), size);
    compute_logits(0, &tokens[first], mixture);
    for (int model = 1; model < models; ++model) {
      const View member = for_member.matrix(mixture.rows, size);
      compute_logits(model, &tokens[first], member);
      for (int i = 0; i < mixture.rows; ++i)
        log_linear_ ? scale_and_add(mixture[i], 1, member[i], size) : log_add_exp(mixture[i], member[i], size);
    }
    if (models > 1 && log_linear_) scale(mixture, 1.f / models, mixture);
    for (int i = 0; i < mixture.rows; ++i) use(first + i, mixture[i]);
  }
}

// For a linear mixture, the logits are normalised.
void Ensemble::compute_logits(int model, Token* const* tokens, View logits) const {
  const Member& member = members_[model];
  member.model->decoder.step({tokens, logits.rows, model, member.sources.spans, aligned_ && model == 0}, logits);
  for (int i = 0; i < logits.rows; ++i)
    for (const int id : excluded_) logits[i][id] = kExcludedLogit;
  if (temperature_ != 1) scale(logits, 1 / temperature_, logits);
  if (members_.size() > 1 && !log_linear_)
    for (int i = 0; i < logits.rows; ++i) log_softmax(logits[i], logits.columns);
}

}  // namespace sl::decoding
