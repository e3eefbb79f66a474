#include "decoder.h"

#include "../runtime.h"

namespace sl::decoding {

Decoder::Decoder(const Weights& weights, const Settings& settings)
    : stack_({weights, "decoder."}, StackSpec(settings, "decoder"), true),
      table_(weights.packed(settings.word("target_table"))),
      head_(weights.packed(settings.word("output_table")), weights.plain("output.bias")),
      zero_start_id_(settings.integer("zero_start_id")),
      output_scale_(settings.number("output_scale")),
      entry_size_(2 * stack_.spec.heads.width()) {
  for (int number = 0; number < stack_.spec.layers; ++number) {
    const Scope layer = Scope{weights, "decoder.layers."} / std::to_string(number);
    layers_.push_back({{layer / "self_attention", stack_.spec, "qkv"},
                       {layer / "cross_attention", stack_.spec, "query"},
                       Dense(layer / "cross_attention" / "key_value"),
                       {layer / "ffn", stack_.spec}});
  }
}

void Decoder::start(View encoded, const std::vector<Sentence*>& sentences, const Span* source_spans) const {
  for (Sentence* sentence : sentences)
    sentence->memory.emplace_back(new float[layers_.size() * source_spans[sentence->number].length * entry_size_]);
  thread_local Scratch scratch;
  const View key_values(scratch.floats(encoded.rows * entry_size_), encoded.rows, entry_size_);
  for (size_t layer = 0; layer < layers_.size(); ++layer) {
    const float* next = layers_[layer].key_value(encoded, key_values).data;
    for (Sentence* sentence : sentences) {
      const long size = source_spans[sentence->number].length * entry_size_;
      std::copy_n(next, size, &sentence->memory.back()[layer * size]);
      next += size;
    }
  }
}

void Decoder::step(const Step& step, View logits) const {
  thread_local Scratch scratch;
  const View x = scratch.matrix(step.count, stack_.spec.width);
  int furthest = 0;
  for (int i = 0; i < step.count; ++i) {
    Token& token = *step.tokens[i];
    token.cache.emplace_back(new float[layers_.size() * entry_size_]);
    look_up(table_, token.id, x[i]);
    if (token.id == zero_start_id_) std::fill_n(x[i], x.columns, 0.f);
    stack_.embed(x[i], token.position);
    furthest = std::max(furthest, token.position);
  }
  const View bias = stack_.position_bias(furthest, -1, furthest + 1);
  for (size_t number = 0; number < layers_.size(); ++number) {
    const Layer& layer = layers_[number];
    layer.self_attention(
        x, [&](View projected, View context) { attend_to_target(step, number, bias, projected, context); });
    layer.cross_attention(x, [&](View queries, View context) { attend_to_source(step, number, queries, context); });
    layer.feed_forward(x);
  }
  stack_.final_norm.in_place(x);
  if (output_scale_ != 1) scale(x, output_scale_, x);
  head_(x, logits);
}

// The last row of `bias` is for the distance 0.
void Decoder::attend_to_target(const Step& step, int layer, View bias, View projected, View context) const {
  std::vector<const float*> entries;
  for (int i = 0; i < step.count; ++i) {
    const Token& token = *step.tokens[i];
    stack_.rotate(projected[i], token.position);
    std::copy_n(projected[i] + context.columns, entry_size_, &token.cache[step.model][layer * entry_size_]);
    const int count = token.position + 1;
    entries.resize(count);
    for (const Token* each = &token; each; each = each->parent)
      entries[each->position] = &each->cache[step.model][layer * entry_size_];
    const Attended attended{entries.data(), count, bias.row_slice(bias.rows - count, count)};
    attend(projected[i], attended, stack_.spec.heads, context[i], nullptr);
  }
}

void Decoder::attend_to_source(const Step& step, int layer, View queries, View context) const {
  std::vector<const float*> entries;
  for (int i = 0; i < step.count; ++i) {
    Token& token = *step.tokens[i];
    const int count = step.source_spans[token.sentence->number].length;
    const float* memory = &token.sentence->memory[step.model][layer * count * entry_size_];
    entries.resize(count);
    for (int key = 0; key < count; ++key) entries[key] = memory + key * entry_size_;
    const bool aligned = step.aligned && layer == stack_.spec.layers - 1;
    if (aligned) token.alignment.resize(count);
    attend(queries[i], {entries.data(), count, {}}, stack_.spec.heads, context[i],
           aligned ? token.alignment.data() : nullptr);
  }
}

}  // namespace sl::decoding
