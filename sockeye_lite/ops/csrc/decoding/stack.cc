#include "stack.h"

#include "../runtime.h"

namespace sl::decoding {
namespace {

constexpr int kBlockRows = 120;  // of a product's input, which then stay in the cache while the weights pass by

Activation activation_named(const std::string& name) {
  static const std::map<std::string, Activation> kinds = {{"relu", Activation::kRelu},
                                                          {"gelu", Activation::kGelu},
                                                          {"gelu_exact", Activation::kGeluExact},
                                                          {"swish1", Activation::kSwish}};
  return kinds.at(name);
}

}  // namespace

StackSpec::StackSpec(const Settings& settings, const std::string& side)
    : layers(settings.integer(side + ".layers")),
      width(settings.integer(side + ".width")),
      heads{settings.integer(side + ".heads"), settings.integer(side + ".head_size"),
            float(settings.number(side + ".attention_scale")), settings.integer(side + ".aligned_heads")},
      activation(activation_named(settings.word(side + ".activation"))),
      gated(settings.flag(side + ".gated")),
      preprocess(settings.word(side + ".preprocess")),
      postprocess(settings.word(side + ".postprocess")),
      epsilon(settings.number(side + ".epsilon")),
      positions(settings.word(side + ".positions")),
      embedding_scale(settings.number(side + ".embedding_scale")),
      position_offset(settings.integer(side + ".position_offset")),
      relative_max_distance(settings.integer(side + ".relative_max_distance")),
      sinusoid_base(settings.number(side + ".sinusoid_base")),
      sinusoid_endpoint(settings.flag(side + ".sinusoid_endpoint")),
      embedding_norm(settings.flag(side + ".embedding_norm")) {}

View Dense::operator()(View x, View y, bool relu, View residual) const {
  const int rows = divide_up(x.rows, divide_up(x.rows, kBlockRows));
  for (int first = 0; first < x.rows; first += rows)
    weight_.multiply(x.row_slice(first, rows), y.row_slice(first, rows),
                     {bias_, relu, residual.row_slice(first, rows)});
  return y;
}

Process::Process(const Scope& scope, std::string steps, const StackSpec& spec)
    : steps_(steps), gamma_(scope.plain("gamma")), beta_(scope.plain("beta")), epsilon_(spec.epsilon) {}

View Process::before(View x) const {
  thread_local Scratch scratch;
  return run(steps_, x, scratch.matrix(x.rows, x.columns), {});
}

void Process::in_place(View x) const { run(steps_, x, x, {}); }

void Process::after(const Dense& layer, View inner, View x) const {
  if (steps_.rfind('r') == 0) {  // the usual case: the layer itself adds the only residual
    run(steps_.substr(1), layer(inner, x, false, x), x, {});
    return;
  }
  thread_local Scratch scratch;
  const View y = layer(inner, scratch.matrix(x.rows, x.columns));
  run(steps_, y, y, x);
  for (int i = 0; i < x.rows; ++i) std::copy_n(y[i], x.columns, x[i]);
}

View Process::run(const std::string& steps, View from, View to, View residual) const {
  for (const char step : steps) {
    if (step == 'n') {
      norm_forward({from, gamma_, beta_, to}, epsilon_);
      from = to;
    } else {
      for (int i = 0; i < from.rows; ++i) scale_and_add(from[i], 1, residual[i], from.columns);
    }
  }
  return from;
}

FeedForward::FeedForward(const Scope& scope, const StackSpec& spec)
    : Sublayer(scope, spec),
      up_(scope / "up"),
      down_(scope / "down"),
      activation_(spec.activation),
      gated_(spec.gated) {}

void FeedForward::operator()(View x) const {
  thread_local Scratch scratch;
  const bool plain_relu = activation_ == Activation::kRelu && !gated_;
  const View up = up_(pre.before(x), scratch.matrix(x.rows, up_.outputs()), plain_relu);
  const View inner = up.column_slice(0, gated_ ? up.columns / 2 : up.columns);
  if (gated_) {
    gated_activation_forward(activation_, up, {}, inner);
  } else if (!plain_relu) {
    activation_forward(activation_, up, inner);
  }
  post.after(down_, inner, x);
}

std::pair<View, View> AttentionSublayer::project(View x) const {
  thread_local Scratch projected, context;
  return {in_(pre.before(x), projected.matrix(x.rows, in_.outputs())), context.matrix(x.rows, width_)};
}

Stack::Stack(const Scope& scope, const StackSpec& spec, bool causal)
    : spec(spec),
      final_norm(scope / "final_norm", spec.preprocess, spec),
      embedding_norm_(scope / "embedding_norm", spec.embedding_norm ? "n" : "", spec),
      learned_(scope.plain("positions.weight")),
      relative_{scope.plain("position_bias.weight"), spec.relative_max_distance, causal} {
  if (spec.positions == "fixed") fixed_.emplace(spec.width, spec.sinusoid_base, spec.sinusoid_endpoint);
  if (spec.positions == "rotary") rotary_.emplace(spec.heads.size, spec.sinusoid_base, false);
}

void Stack::embed(float* x, int position) const {
  const View row(x, 1, spec.width);
  position += spec.position_offset;
  if (fixed_) {
    scale_and_add(x, spec.embedding_scale, fixed_->at(position), spec.width);
  } else if (learned_) {  // later positions repeat the last row
    scale_and_add(x, spec.embedding_scale, learned_[std::min(position, learned_.rows - 1)], spec.width);
  } else {
    scale(row, spec.embedding_scale, row);
  }
  embedding_norm_.in_place(row);
}

void Stack::rotate(float* projected, int position) const {
  if (rotary_) rotate_heads(projected, 2 * spec.heads.count, spec.heads.size, rotary_->at(position));
}

View Stack::position_bias(int first, int step, int count) const {
  if (!relative_.table) return {};
  thread_local Scratch scratch;
  const View bias(scratch.floats(long(count) * spec.heads.count), count, spec.heads.count);
  for (int i = 0; i < count; ++i) std::copy_n(relative_.at(first + i * step), bias.columns, bias[i]);
  return bias;
}

}  // namespace sl::decoding
