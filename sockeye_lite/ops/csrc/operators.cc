// The operators that MXNet sees: their shapes, and which kernel each calls. ops/native.py builds the nodes.
#include <array>
#include <cmath>

#include "fused.h"

namespace sl {
namespace {

void require(bool holds, const char* message) {
  if (!holds) throw std::invalid_argument(message);
}

const Span* spans(const Tensors& t, const char* name) { return reinterpret_cast<const Span*>(t.integers(name)); }

Precision precision(const Node& node) {
  const std::string& name = node.text("precision");
  return name == "int16" ? Precision::kInt16 : name == "bfloat16" ? Precision::kBfloat16 : Precision::kFloat32;
}

struct SameShape : Operator {
  static Shapes shapes(const Node&, const Shapes& in) { return {in[0]}; }
};

// `rows`, if given, holds the number that each row of `x` has among the packed rows.
struct DropoutOp : SameShape {
  static void apply(const Tensors& t, View x, View y) {
    const Dropout whole = t.dropout();
    if (t.input("rows") < 0) return dropout(x, whole, y);
    const int32_t* rows = t.integers("rows");
    for (int i = 0; i < x.rows; ++i)
      dropout(x.row_slice(i, 1), {whole.rate, whole.key, whole.first_row + rows[i]}, y.row_slice(i, 1));
  }
  static void forward(const Tensors& t) { apply(t, t.in("x"), t.out()); }
  static void backward(const Tensors& t, const Tensors& d) { apply(t, d.out(), d.in("x")); }
};

struct ActivationOp : SameShape {
  static Activation kind(const Node& node) {
    static const std::unordered_map<std::string, Activation> kinds = {
        {"relu", Activation::kRelu},    {"gelu", Activation::kGelu},       {"gelu_exact", Activation::kGeluExact},
        {"swish1", Activation::kSwish}, {"sigmoid", Activation::kSigmoid}, {"tanh", Activation::kTanh}};
    return kinds.at(node.text("kind"));
  }
  static void forward(const Tensors& t) { activation_forward(kind(t), t.in("x"), t.out()); }
  static void backward(const Tensors& t, const Tensors& d) {
    activation_backward(kind(t), t.in("x"), d.out(), d.in("x"));
  }
};

struct GatedActivationOp : Operator {
  static Shapes shapes(const Node&, const Shapes& in) {
    require(in[0].size() == 2 && in[0][1] % 2 == 0, "gated activation: the input's width must be even");
    return {{in[0][0], in[0][1] / 2}};
  }
  static void forward(const Tensors& t) {
    gated_activation_forward(ActivationOp::kind(t), t.in("x"), t.dropout(), t.out());
  }
  static void backward(const Tensors& t, const Tensors& d) {
    gated_activation_backward(ActivationOp::kind(t), t.in("x"), t.dropout(), d.out(), d.in("x"));
  }
};

// With an adapter, the second output is its low-rank projection of x.
struct LinearOp : Operator {
  static bool adapted(const Node& node) { return node.input("lora_a") >= 0; }
  static int output_count(const Node& node) { return 1 + adapted(node); }
  static Shapes shapes(const Node& node, const Shapes& in) {
    require(in[0].size() == 2 && in[0][1] == in[1].at(1), "linear: the input's width differs from the weight's");
    const Shape out = {in[0][0], in[1][0]};
    require(node.input("residual") < 0 || in[node.input("residual")] == out, "linear: the residual has another shape");
    if (!adapted(node)) return {out};
    const Shape &a = in[node.input("lora_a")], &b = in[node.input("lora_b")];
    require(a.at(1) == in[0][1] && b.at(0) == out[1] && a[0] % b.at(1) == 0 && b[0] % (a[0] / b[1]) == 0,
            "linear: the adapter does not fit the weight");
    return {out, {in[0][0], a[0]}};
  }
  static Linear parts(const Tensors& t) {
    const View weight = t.in_any_precision("weight"), low_rank = adapted(t) ? t.out(1) : View();
    return {t.in("x"), weight, t.in("bias"), t.in("residual"), t.out(), t.in("lora_a"), t.in("lora_b"), low_rank};
  }
  static LinearSettings settings(const Tensors& t) {
    return {t.integer("relu") != 0, t.dropout(), adapted(t) ? t.real("lora_scale") : 0,
            t.integer("rectified_input") != 0, precision(t)};
  }
  static void forward(const Tensors& t) { linear_forward(parts(t), settings(t)); }
  static void backward(const Tensors& t, const Tensors& d) {
    linear_backward(parts(t), settings(t),
                    {d.in("x"), d.unless_frozen("weight"), d.unless_frozen("bias"), d.in("residual"), d.out(),
                     d.unless_frozen("lora_a"), d.unless_frozen("lora_b")});
  }
};

struct NormOp : Operator {
  static Shapes shapes(const Node&, const Shapes& in) {
    require(in[0].size() == 2 && in[0][1] == in[1].at(0), "norm: the input's width differs from gamma's");
    return {in[0]};
  }
  static Norm parts(const Tensors& t) { return {t.in("x"), t.in("gamma"), t.in("beta"), t.out()}; }
  static void forward(const Tensors& t) { norm_forward(parts(t), t.real("epsilon")); }
  static void backward(const Tensors& t, const Tensors& d) {
    norm_backward(parts(t), t.real("epsilon"), {d.in("x"), d.unless_frozen("gamma"), d.unless_frozen("beta"), d.out()});
  }
};

// `x` is [queries, keys, values], or just the queries if `memory` brings [keys, values].
struct AttentionOp : Operator {
  static Shapes shapes(const Node& node, const Shapes& in) {
    const int memory = node.input("memory");
    require(memory < 0 || in[memory].at(1) == 2 * in[0].at(1),
            "attention: the memory must be twice as wide as the queries");
    return {{in[0].at(0), memory < 0 ? in[0].at(1) / 3 : in[0][1]}};
  }
  static Attention parts(const Tensors& t) {
    const int width = t.out().columns;
    const View memory = t.in("memory") ? t.in("memory") : t.in("x").column_slice(width, 2 * width);
    return {t.in("x").column_slice(0, width), memory.column_slice(0, width), memory.column_slice(width, width), t.out(),
            t.in("position_bias")};
  }
  static AttentionLayout layout(const Tensors& t) {
    return {spans(t, "query_spans"), spans(t, "key_spans"), t.in("query_spans").rows,
            t.integer("heads"),      t.real("scale"),       t.integer("causal") != 0,
            t.in("rotary")};
  }
  static void forward(const Tensors& t) {
    const AttentionLayout sentences = layout(t);
    if (const View bias = t.in("position_bias"))
      require(bias.columns == sentences.heads && bias.rows % 2 == 1 &&
                  std::all_of(sentences.query_spans, sentences.query_spans + sentences.sentences,
                              [&](Span span) { return 2 * span.length - 1 <= bias.rows; }),
              "attention: the position bias needs a row for each distance and a column for each head");
    attention_forward(parts(t), sentences, t.dropout());
  }
  static void backward(const Tensors& t, const Tensors& d) {
    Attention gradient = parts(d);
    gradient.position_bias = d.unless_frozen("position_bias");
    attention_backward(parts(t), layout(t), t.dropout(), gradient);
  }
};

struct AttentionStepOp : Operator {
  static int output_count(const Node&) { return 2; }
  static Shapes shapes(const Node& node, const Shapes& in) {
    const unsigned rows = in[0].at(0), width = in[0].at(1) / 3, heads = node.integer("heads");
    const int bias = node.input("position_bias");
    require(bias < 0 || in[bias] == Shape{in[1].at(1), heads},
            "attention: the position bias needs a row for each step and a column for each head");
    return {{rows, width}, {rows, in[1].at(1) + 1, 2 * width}};
  }
  static void forward(const Tensors& t) {
    attention_step({t.in("x"), t.in("cache"), t.in("rotary"), t.in("position_bias"), t.out(0), t.out(1)},
                   t.integers("parents"), t.integer("heads"), t.integer("scaled"));
  }
};

struct SingleQueryAttentionOp : Operator {
  static Shapes shapes(const Node&, const Shapes& in) {
    require(in[0].at(1) == in[1].at(1) && in[1][0] == in[2].at(0), "attention: queries, keys and values do not fit");
    return {{in[0][0], in[2].at(1)}};
  }
  static SingleQueryAttention parts(const Tensors& t) {
    return {t.in("queries"), t.in("keys"), t.in("values"), t.in("scorer"), t.out()};
  }
  static void forward(const Tensors& t) {
    single_query_attention_forward(parts(t), t.integers("sentences"), spans(t, "spans"));
  }
  static void backward(const Tensors& t, const Tensors& d) {
    single_query_attention_backward(parts(t), t.integers("sentences"), spans(t, "spans"), parts(d));
  }
};

// `a` is (B, M, K), and `b` is (B, K, N) or, if it is `transposed`, (B, N, K).
struct BatchDotOp : Operator {
  static Shapes shapes(const Node& node, const Shapes& in) {
    const int transposed = node.integer("transposed");
    require(in[0].at(0) == in[1].at(0) && in[0].at(2) == in[1].at(1 + transposed), "batch_dot: the factors do not fit");
    return {{in[0][0], in[0][1], in[1].at(2 - transposed)}};
  }
  // Returns the matrices a, b and c of one product, from `own`, which is `t` or its gradients.
  static std::array<View, 3> parts(const Tensors& t, const Tensors& own, int number) {
    const int mk = t.in("a").columns, kn = t.in("b").columns;
    const int k = std::lround(std::sqrt(double(mk) * kn / t.out().columns)), m = mk / k, n = kn / k;
    auto part = [&](View all, int rows, int columns) { return all ? View(all[number], rows, columns) : View(); };
    const View b = t.integer("transposed") ? part(own.in("b"), n, k).transposed() : part(own.in("b"), k, n);
    return {part(own.in("a"), m, k), b, part(own.out(), m, n)};
  }
  static void forward(const Tensors& t) {
    for (int number = 0; number < t.out().rows; ++number) {
      const auto [a, b, c] = parts(t, t, number);
      matrix_product(a, b, c);
    }
  }
  static void backward(const Tensors& t, const Tensors& d) {
    for (int number = 0; number < t.out().rows; ++number) {
      const auto [a, b, c] = parts(t, t, number);
      const auto [da, db, dc] = parts(t, d, number);
      if (da) matrix_product(dc, b.transposed(), da);
      if (db) matrix_product(a.transposed(), dc, db);
    }
  }
};

struct GluOp : Operator {
  static Shapes shapes(const Node&, const Shapes& in) { return {{in[0].at(0), in[0].at(1) / 2}}; }
  static void forward(const Tensors& t) { glu_forward(t.in("x"), t.out()); }
  static void backward(const Tensors& t, const Tensors& d) { glu_backward(t.in("x"), d.out(), d.in("x")); }
};

struct Gated : Operator {
  static bool is_lstm(const Node& node) { return node.text("kind") == "lstm"; }
  static CellKind kind(const Node& node) { return is_lstm(node) ? CellKind::kLstm : CellKind::kGru; }
  static unsigned gates(const Node& node) { return is_lstm(node) ? 4 : 3; }
};

struct CellOp : Gated {
  static constexpr int kHeads = 2;
  static int output_count(const Node& node) { return is_lstm(node) ? 2 : 1; }
  static Shapes shapes(const Node& node, const Shapes& in) {
    require(in[0] == in[1] && in[0] == Shape{in[2].at(0), gates(node) * in[2].at(1)},
            "cell: the gates do not fit the state");
    return Shapes(output_count(node), in[2]);
  }
  static Cell parts(const Tensors& t) {
    return {t.in("inputs"), t.in("recurrent"), t.in("carry"), t.out(), is_lstm(t) ? t.out(1) : View()};
  }
  static void forward(const Tensors& t) { cell_forward(kind(t), parts(t)); }
  static void backward(const Tensors& t, const Tensors& d) { cell_backward(kind(t), parts(t), parts(d)); }
};

struct RecurrenceOp : Gated {
  static int output_count(const Node&) { return 4; }
  static Shapes shapes(const Node& node, const Shapes& in) {
    const Shape out = {in[0].at(0), in[1].at(1)};
    require(in[0].at(1) == in[1][0] && in[1][0] == gates(node) * out[1], "recurrence: the gates do not fit the weight");
    return {out, out, out, in[0]};
  }
  static Recurrence parts(const Tensors& t) {
    return {t.in("inputs"), t.in("weight"), t.in("bias"), t.in("state_mask"), t.out(0), t.out(1), t.out(2), t.out(3)};
  }
  static void forward(const Tensors& t) {
    recurrence_forward(kind(t), parts(t), spans(t, "spans"), t.in("spans").rows);
  }
  static void backward(const Tensors& t, const Tensors& d) {
    Recurrence gradient = parts(d);
    gradient.weight = d.unless_frozen("weight");
    gradient.bias = d.unless_frozen("bias");
    recurrence_backward(kind(t), parts(t), spans(t, "spans"), t.in("spans").rows, gradient);
  }
};

struct TopKShapes : Operator {
  static constexpr int kIntegerOutput = 1;
  static int output_count(const Node&) { return 3; }
  static Shapes shapes(const Node& node, const Shapes& in) {
    const Shape best = {in[0].at(0), static_cast<unsigned>(node.integer("count"))};
    return {best, best, {best[0], 1}};
  }
  static TopK result(const Tensors& t) { return {t.out(0), t.out_integers(1)}; }
};

struct TopKOp : TopKShapes {
  static void forward(const Tensors& t) { top_k(t.in("logits"), result(t), t.out(2).data); }
};

struct OutputTopKOp : TopKShapes {
  static void forward(const Tensors& t) {
    require(t.in("x").columns == t.in("weight").columns, "output layer: the input's width differs from the weight's");
    output_top_k({t.in("x"), t.in("weight"), t.in("bias")}, t.integer("eos_id"), result(t), t.out(2).data);
  }
};

float summed_loss(View scores) {
  double total = 0;
  for (int row = 0; row < scores.rows; ++row) total += scores[row][0];
  return total;
}

// Outputs: the summed loss, the scores and, in training, the wanted gradients, which the backward pass only scales.
// The weight's gradient goes into the input `weight_gradient` instead, if there is one.
struct OutputLossOp : Operator {
  static constexpr int kFirstGradient = 2;

  // Returns the inputs whose gradients are outputs, in their order.
  static std::vector<const char*> trained(const Node& node) {
    std::vector<const char*> names;
    for (const char* name : {"x", "weight", "bias"})
      if (node.integer("training") && node.wants_gradient(name)) names.push_back(name);
    return names;
  }
  static View gradient(const Tensors& t, std::string_view name) {
    const auto names = trained(t);
    const auto found = std::find(names.begin(), names.end(), name);
    return found == names.end() ? View() : t.out(kFirstGradient + (found - names.begin()));
  }
  static int output_count(const Node& node) { return kFirstGradient + trained(node).size(); }
  static Shapes shapes(const Node& node, const Shapes& in) {
    require(in[0].size() == 2 && in[0][1] == in[1].at(1), "output layer: the input's width differs from the weight's");
    Shapes out = {{1}, {in[0][0], 3}};
    for (const char* name : trained(node)) out.push_back(in[node.input(name)]);
    return out;
  }
  static void forward(const Tensors& t) {
    const View scores = t.out(1), weight = t.in("weight");
    const int32_t* labels = t.integers("labels");
    require(std::all_of(labels, labels + scores.rows, [&](int id) { return id >= 0 && id < weight.rows; }),
            "output layer: a label lies outside the vocabulary");
    const View dweight = t.in("weight_gradient") ? t.in("weight_gradient") : gradient(t, "weight");
    output_loss({t.in("x"), weight, t.in("bias"), precision(t)}, labels, t.in("rivals"), t.real("smoothing"), scores,
                {gradient(t, "x"), dweight, gradient(t, "bias")});
    *t.out(0).data = summed_loss(scores);
  }
  static void backward(const Tensors& t, const Tensors& d) {
    require(t.integer("training"), "output layer: built without gradients");
    for (const char* name : trained(t)) scale(gradient(t, name), *d.out(0).data, d.in(name));
  }
};

// The last two outputs are the trace.
struct LatticeOp : Operator {
  static int output_count(const Node&) { return 5; }
  static Lattice parts(const Tensors& t) {
    const auto* rows = reinterpret_cast<const LatticeRow*>(t.integers("rows"));
    return {t.in("logits"),  rows,     t.in("copyable"), t.integers("labels"), t.in("generable"),
            t.in("matches"), t.out(3), t.out(4)};
  }
};

// Its first outputs are the summed loss, the scores and the gradient, which the backward pass only scales.
struct LatticeLossOp : LatticeOp {
  static Shapes shapes(const Node& node, const Shapes& in) {
    const unsigned rows = in[node.input("rows")].at(0);
    return {{1}, {rows, 3}, in[0], {rows}, {rows}};
  }
  static void forward(const Tensors& t) {
    const View scores = t.out(1), gradient = t.integer("training") ? t.out(2) : View();
    lattice_loss(parts(t), spans(t, "spans"), t.in("spans").rows, t.real("smoothing"), scores, gradient);
    *t.out(0).data = summed_loss(scores);
  }
  static void backward(const Tensors& t, const Tensors& d) { scale(t.out(2), *d.out(0).data, d.in("logits")); }
};

struct LatticeStepOp : LatticeOp {
  static Shapes shapes(const Node& node, const Shapes& in) {
    const Shape& matches = in[node.input("matches")];
    const unsigned rows = matches.at(0), words = in[0].at(1) - kEditActions;
    return {{rows, matches.at(1), in[node.input("state")].at(2)}, {rows, words}, matches, {rows}, {rows}};
  }
  static void forward(const Tensors& t) {
    lattice_step(parts(t), t.in("state"), t.integers("parents"), t.out(0), t.out(1), t.out(2));
  }
};

// The twins of MXNet's operators that lie between ours. They run only within a fused operator.
struct AddOp : SameShape {
  static void forward(const Tensors& t) { add(t.at(0).view(), t.at(1).view(), t.out()); }
  static void backward(const Tensors&, const Tensors&) {}
};

struct ScaleOp : SameShape {
  static void forward(const Tensors& t) { scale(t.in("x"), t.real("scalar"), t.out()); }
  static void backward(const Tensors& t, const Tensors& d) { scale(d.out(), t.real("scalar"), d.in("x")); }
};

struct FlattenOp : Operator {
  static constexpr bool kKeepsValues = true;
  static Shapes shapes(const Node&, const Shapes& in) { return {{in[0].at(0), unsigned(Tensor(in[0]).columns)}}; }
  static void forward(const Tensors& t) { scale(t.in("x"), 1, t.out()); }
  static void backward(const Tensors&, const Tensors&) {}
};

struct TakeOp : Operator {
  static Shapes shapes(const Node&, const Shapes& in) {
    Shape out = in[1];
    out.insert(out.end(), in[0].begin() + 1, in[0].end());
    return {out};
  }
  // Returns the indices as MXNet reads them: of either type, and clipped.
  static std::vector<int32_t> rows(const Tensors& t) {
    const Tensor& given = t.at(1);
    const bool is_float = given.type == mxnet::ext::kFloat32;
    const int32_t* integers = is_float ? nullptr : t.integers("indices");
    std::vector<int32_t> rows(given.rows * given.columns);
    for (size_t i = 0; i < rows.size(); ++i)
      rows[i] = std::clamp<int32_t>(is_float ? given.view().data[i] : integers[i], 0, t.at(0).rows - 1);
    return rows;
  }
  static View taken(const Tensors& t, int count) { return {t.out().data, count, t.at(0).columns}; }
  static void forward(const Tensors& t) {
    const auto indices = rows(t);
    take_forward(t.in("x"), indices.data(), taken(t, indices.size()));
  }
  static void backward(const Tensors& t, const Tensors& d) {
    const auto indices = rows(t);
    take_backward(taken(d, indices.size()), indices.data(), d.in("x"));
  }
};

struct ConcatOp : Operator {
  static Shapes shapes(const Node& node, const Shapes& in) {
    const int axis = node.integer("dim");
    Shape out = in[0];
    for (size_t i = 1; i < in.size(); ++i) out.at(axis) += in[i].at(axis);
    return {out};
  }
  // Calls visit(input, its place in the output).
  template <class Visit>
  static void for_each_part(const Tensors& t, Visit visit) {
    const bool by_rows = t.integer("dim") == 0;
    for (int i = 0, first = 0, count = t.input_count(); i < count; ++i) {
      const View part = t.at(i).view();
      visit(part, by_rows ? t.out().row_slice(first, part.rows) : t.out().column_slice(first, part.columns));
      first += by_rows ? part.rows : part.columns;
    }
  }
  static void forward(const Tensors& t) {
    for_each_part(t, [](View part, View place) { scale(part, 1, place); });
  }
  static void backward(const Tensors&, const Tensors& d) {
    for_each_part(d, [](View part, View place) { scale(place, 1, part); });
  }
};

const bool kRegistered = [] {
  register_fused_operator("sl_fused");
  register_kernel<AddOp>("add");
  register_kernel<ScaleOp>("scale");
  register_kernel<FlattenOp>("flatten");
  register_kernel<TakeOp>("take");
  register_kernel<ConcatOp>("concat");
  register_operator<DropoutOp>("sl_dropout");
  register_operator<ActivationOp>("sl_activation");
  register_operator<GatedActivationOp>("sl_gated_activation");
  register_operator<LinearOp>("sl_linear");
  register_operator<NormOp>("sl_norm");
  register_operator<AttentionOp>("sl_attention");
  register_operator<AttentionStepOp>("sl_attention_step");
  register_operator<SingleQueryAttentionOp>("sl_single_query_attention");
  register_operator<BatchDotOp>("sl_batch_dot");
  register_operator<GluOp>("sl_glu");
  register_operator<CellOp>("sl_cell");
  register_operator<RecurrenceOp>("sl_recurrence");
  register_operator<TopKOp>("sl_top_k");
  register_operator<OutputTopKOp>("sl_output_top_k");
  register_operator<OutputLossOp>("sl_output_loss");
  register_operator<LatticeLossOp>("sl_lattice_loss");
  register_operator<LatticeStepOp>("sl_lattice_step");
  return true;
}();

}  // namespace
}  // namespace sl

mxnet::ext::MXReturnValue initialize(int mxnet_version) {
  return mxnet_version / 100 == 109 ? mxnet::ext::MX_SUCCESS : mxnet::ext::MX_FAIL;
}
