#include "encoder.h"

#include "../runtime.h"

namespace sl::decoding {

Encoder::Encoder(const Weights& weights, const Settings& settings)
    : stack_({weights, "encoder."}, StackSpec(settings, "encoder"), false),
      sums_factors_(settings.word("source_factors_combine") == "sum") {
  for (const std::string& name : settings.list<std::string>("source_tables")) tables_.push_back(&weights.packed(name));
  for (int number = 0; number < stack_.spec.layers; ++number) {
    const Scope layer = Scope{weights, "encoder.layers."} / std::to_string(number);
    layers_.push_back({{layer / "self_attention", stack_.spec, "qkv"}, {layer / "ffn", stack_.spec}});
  }
}

View Encoder::operator()(const Sources& sources, const std::vector<int>& numbers) const {
  std::vector<Span> spans;
  std::vector<int> positions;
  for (const int number : numbers) {
    spans.push_back({int(positions.size()), sources.spans[number].length});
    for (int position = 0; position < spans.back().length; ++position) positions.push_back(position);
  }
  thread_local Scratch scratch;
  const View x = scratch.matrix(positions.size(), stack_.spec.width);
  for (size_t i = 0; i < numbers.size(); ++i)
    for (int position = 0; position < spans[i].length; ++position) {
      embed(sources.ids + (sources.spans[numbers[i]].first + position) * tables_.size(), x[spans[i].first + position]);
      stack_.embed(x[spans[i].first + position], position);
    }

  const Heads heads = stack_.spec.heads;
  const int furthest = *std::max_element(positions.begin(), positions.end()), width = heads.width();
  const View bias = stack_.position_bias(-furthest, 1, 2 * furthest + 1);
  const AttentionLayout layout{spans.data(), spans.data(), int(spans.size()), heads.count, heads.scale, false, {}};
  for (const Layer& layer : layers_) {
    layer.attention(x, [&](View projected, View context) {
      for (int i = 0; i < x.rows; ++i) stack_.rotate(projected[i], positions[i]);
      auto part = [&](int number) { return projected.column_slice(number * width, width); };
      attention_forward({part(0), part(1), part(2), context, bias}, layout, {});
    });
    layer.feed_forward(x);
  }
  stack_.final_norm.in_place(x);
  return x;
}

void Encoder::embed(const int32_t* word_and_factors, float* x) const {
  look_up(*tables_[0], word_and_factors[0], x);
  float* end = x + tables_[0]->inputs;
  for (size_t column = 1; column < tables_.size(); ++column) {
    std::vector<float> factor(tables_[column]->inputs);
    look_up(*tables_[column], word_and_factors[column], factor.data());
    if (sums_factors_) {
      scale_and_add(x, 1, factor.data(), factor.size());
    } else {
      end = std::copy(factor.begin(), factor.end(), end);
    }
  }
}

}  // namespace sl::decoding
