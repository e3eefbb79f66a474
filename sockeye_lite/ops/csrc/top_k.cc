// Finds each hypothesis's most probable next tokens.
#include <cmath>

#include "gemm.h"
#include "runtime.h"

namespace sl {
namespace {

constexpr int kChunkRows = 64;
constexpr int kBlockWords = 48;
constexpr float kNoBias[kBlockWords] = {};

// One row's largest logits so far, in falling order. Of equal ones the first stays ahead.
struct RowTopK {
  float* values;
  int32_t* ids;
  int count;

  RowTopK(const TopK& result, long row)
      : values(result.best[row]), ids(result.ids + row * result.best.columns), count(result.best.columns) {}

  void clear() const {
    std::fill_n(values, count, -INFINITY);
    std::fill_n(ids, count, 0);
  }

  float lowest() const { return values[count - 1]; }

  void insert(float value, int id) const {
    if (!(value > lowest())) return;
    int place = count - 1;
    for (; place > 0 && values[place - 1] < value; --place) {
      values[place] = values[place - 1];
      ids[place] = ids[place - 1];
    }
    values[place] = value;
    ids[place] = id;
  }

  void normalize(float log_sum_exp) const {
    for (int place = 0; place < count; ++place) values[place] -= log_sum_exp;
  }
};

// The top k and the log-sum-exp of kLanes rows at once. With a row in each lane, no step works across lanes.
class LaneTopK {
 public:
  // `memory` holds 2 x `count` vectors.
  void start(int count, float* memory) {
    count_ = count;
    values_ = reinterpret_cast<Vec*>(memory);
    ids_ = reinterpret_cast<IntVec*>(values_ + count);
    std::fill_n(values_, count, splat(-INFINITY));
    std::fill_n(ids_, count, IntVec{});
  }

  // Adds one block of the vocabulary. `products` is (words of this block, lanes), still without `bias`.
  void add(View products, const float* bias, int first_word, int eos_id) {
    Vec to_beat = values_[count_ - 1];
    for (int i = 0; i < products.rows; ++i) {
      const Vec logits = load(products[i]) + bias[i];
      if (first_word + i == eos_id) eos_logits_ = logits;
      if (any_above(logits, to_beat)) to_beat = insert(logits, first_word + i);
    }
    const Vec top = max(largest_, values_[0]);
    Vec sum{};
    for (int i = 0; i < products.rows; ++i) sum += exp(load(products[i]) + bias[i] - top);
    total_ = total_ * exp(largest_ - top) + sum;
    largest_ = top;
  }

  // Writes the top k of one lane to `row_best`, and returns the log-probability of the end-of-sentence id.
  float finish(int lane, const RowTopK& row_best) const {
    const float normalizer = largest_[lane] + std::log(total_[lane]);
    for (int place = 0; place < count_; ++place) {
      row_best.values[place] = values_[place][lane] - normalizer;
      row_best.ids[place] = ids_[place][lane];
    }
    return eos_logits_[lane] - normalizer;
  }

 private:
  // Does `RowTopK::insert` in all lanes at once. Returns the new lowest values.
  Vec insert(Vec logits, int word) {
    Vec value = logits;
    IntVec id = IntVec{} + word;
    for (int place = 0; place < count_; ++place) {
      const Vec old_value = values_[place];
      const IntVec old_id = ids_[place], moves = logits > old_value;
      values_[place] = moves ? value : old_value;
      ids_[place] = moves ? id : old_id;
      value = moves ? old_value : value;
      id = moves ? old_id : id;
    }
    return values_[count_ - 1];
  }

  Vec largest_ = splat(kMasked), total_{}, eos_logits_{};
  Vec* values_;
  IntVec* ids_;
  int count_;
};

}  // namespace

void top_k(View logits, const TopK& result, float* normalizers) {
  parallel_for(logits.rows, [&](int i) {
    const float* row = logits[i];
    const RowTopK row_best(result, i);
    row_best.clear();
    for_each_vector(logits.columns, [&](int first, int lanes) {
      if (any_above(load(row + first, lanes), splat(row_best.lowest())))
        for (int id = first; id < first + lanes; ++id) row_best.insert(row[id], id);
    });
    const float largest = row_best.values[0];
    RowSum total;
    for_each_vector(logits.columns,
                    [&](int j, int lanes) { total += fill_after(lanes, exp(load(row + j, lanes) - largest), 0); });
    normalizers[i] = largest + std::log(total.value());
    row_best.normalize(normalizers[i]);
  });
}

// Multiplies weight by x^T rather than x by weight^T: so only the few rows of x are copied, and no weight is.
void output_top_k(const OutputLayer& layer, int eos_id, const TopK& result, float* eos_log_probabilities) {
  parallel_for(divide_up(layer.x.rows, kChunkRows), [&](int chunk) {
    thread_local Scratch for_columns, for_products, for_best;
    const int first_row = chunk * kChunkRows, rows = std::min(kChunkRows, layer.x.rows - first_row);
    const int width = round_up(rows, kLanes), depth = layer.x.columns;
    const View columns(for_columns.floats(depth * width), depth, width);
    for (int k = 0; k < depth; ++k)
      for (int i = 0; i < width; ++i) columns[k][i] = i < rows ? layer.x[first_row + i][k] : 0;

    LaneTopK groups[kChunkRows / kLanes];
    const int count = result.best.columns;
    float* const best = for_best.floats(2L * count * width);
    for (int i = 0; i < rows; i += kLanes) groups[i / kLanes].start(count, best + 2L * count * i);
    for (int word = 0; word < layer.weight.rows; word += kBlockWords) {
      const View weight = layer.weight.row_slice(word, kBlockWords);
      const View products(for_products.floats(kBlockWords * width), weight.rows, width);
      prefetch_next({layer.weight.row_slice(word + kBlockWords, kBlockWords)});
      multiply(weight, columns, products);
      for (int i = 0; i < rows; i += kLanes)
        groups[i / kLanes].add(products.column_slice(i, kLanes), layer.bias ? layer.bias.data + word : kNoBias, word,
                               eos_id);
    }
    for (int i = 0; i < rows; ++i)
      eos_log_probabilities[first_row + i] = groups[i / kLanes].finish(i % kLanes, RowTopK(result, first_row + i));
  });
}

}  // namespace sl
