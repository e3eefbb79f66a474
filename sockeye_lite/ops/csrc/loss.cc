// The output layer, label-smoothed cross-entropy and their gradients in one operator.
// The logits are never all stored: a chunk of rows goes through the vocabulary in blocks that fit the cache,
// once to compute the softmax and once more to compute the gradients.
#include <cmath>

#include "gemm.h"
#include "runtime.h"

namespace sl {
namespace {

constexpr int kChunkRows = 256;
constexpr int kBlockWords = 128;

class Chunk {
 public:
  Chunk(const OutputLayer& layer, const int32_t* labels, View rivals, float smoothing)
      : layer_(layer),
        labels_(labels),
        rivals_(rivals),
        rows_(layer.x.rows),
        words_(layer.weight.rows),
        blocks_(divide_up(words_, kBlockWords)),
        smoothing_probability_(smoothing / (words_ - 1)),
        label_probability_(1 - smoothing - smoothing_probability_) {
    thread_local Scratch exponentials, statistics;
    // Room for the largest chunk at once, because growing later would leave a hole of this size in the heap.
    exponentials_ = exponentials.matrix(blocks_ * kChunkRows, kBlockWords).row_slice(0, blocks_ * rows_);
    const View all = statistics.matrix(3 * blocks_ + 3, rows_);
    largest_ = all.row_slice(0, blocks_);
    totals_ = all.row_slice(blocks_, blocks_);
    logit_sums_ = all.row_slice(2 * blocks_, blocks_);
    label_logits_ = all[3 * blocks_];
    normalizers_ = all[3 * blocks_ + 1];
    yielded_ = all[3 * blocks_ + 2];
  }

  void score(View scores) {
    thread_local Scratch scratch;
    const LeftFactor x(layer_.x, layer_.precision, scratch);
    parallel_for(blocks_, [&](int block) { exponentiate(x, block); });
    for_each_vector(rows_, [&](int first, int lanes) {
      Vec largest = splat(kMasked), total{}, logit_sum{};
      for (int block = 0; block < blocks_; ++block) largest = max(largest, load(largest_[block] + first, lanes));
      for (int block = 0; block < blocks_; ++block) {
        total += load(totals_[block] + first, lanes) * exp(load(largest_[block] + first, lanes) - largest);
        logit_sum += load(logit_sums_[block] + first, lanes);
      }
      for (int lane = 0; lane < lanes; ++lane) {
        const int i = first + lane;
        normalizers_[i] = largest[lane] + std::log(total[lane]);
        scores[i][0] =
            normalizers_[i] - label_probability_ * label_logits_[i] - smoothing_probability_ * logit_sum[lane];
        scores[i][1] = normalizers_[i] - label_logits_[i];
        scores[i][2] = label_logits_[i] >= largest[lane];
        yielded_[i] = rivals_ ? label_probability_ / (1 + std::exp(-rivals_[i][0] - scores[i][1])) : 0;
      }
    });
  }

  void backpropagate(const OutputLayer& gradient, bool accumulate) {
    thread_local Scratch scratch, for_x;
    const RightFactor x(layer_.x, gradient.weight ? layer_.precision : Precision::kFloat32, for_x);
    // Several blocks at once change no sum's order. They make a span of integers, or spare a wide x its packing.
    const bool is_wide = layer_.precision == Precision::kInt16 || (kLanes == 8 && layer_.x.columns > 128);
    const int blocks = (is_wide ? Quantized::kSpanDepth / kBlockWords : 1) * available_threads();
    const int words = blocks * kBlockWords;
    for (int block = 0; block < blocks_; block += blocks) {
      const int first = block * kBlockWords;
      const View weight = layer_.weight.row_slice(first, words), dlogits = scratch.matrix(rows_, weight.rows);
      const View dbias = gradient.bias.row_slice(first, words);
      if (dbias && !accumulate) std::fill_n(dbias.data, weight.rows, 0.f);
      parallel_for(divide_up(weight.rows, kBlockWords), [&](int number) {
        logit_gradients(block + number, dlogits.column_slice(number * kBlockWords, kBlockWords),
                        dbias.row_slice(number * kBlockWords, kBlockWords).data);
      });
      prefetch_next({layer_.weight.row_slice(first + words, kBlockWords),
                     exponentials_.row_slice((block + blocks) * rows_, rows_),
                     gradient.weight.row_slice(first, kBlockWords)});
      Epilogue over_blocks = accumulate_if(block > 0);
      over_blocks.next_b = layer_.weight.row_slice(first + words, words);
      multiply(dlogits, weight, gradient.x, over_blocks, layer_.precision);
      if (gradient.weight)
        multiply(dlogits.transposed(), x, gradient.weight.row_slice(first, words), accumulate_if(accumulate));
    }
  }

 private:
  // Keeps exp(logit - the block's largest logit) for one block of the vocabulary.
  void exponentiate(const LeftFactor& x, int block) {
    const int first = block * kBlockWords;
    const View weight = layer_.weight.row_slice(first, kBlockWords);
    const View logits = exponentials_.row_slice(block * rows_, rows_).column_slice(0, weight.rows);
    prefetch_next({exponentials_.row_slice((block + 1) * rows_, rows_),
                   layer_.weight.row_slice(first + kBlockWords, kBlockWords)});
    Epilogue epilogue;
    epilogue.bias = layer_.bias.row_slice(first, kBlockWords).data;
    epilogue.next_b = layer_.weight.row_slice(first + kBlockWords, kBlockWords).transposed();
    multiply(x, weight.transposed(), logits, epilogue);
    float* const largest = largest_[block];
    for (int i = 0; i < rows_; ++i) {
      const float* row = logits[i];
      Vec top = splat(kMasked);
      RowSum sum;
      for_each_vector(logits.columns, [&](int j, int lanes) {
        Vec logit = load(row + j, lanes);
        top = max(top, fill_after(lanes, logit, kMasked));
        sum += logit;
      });
      largest[i] = max_lane(top);
      logit_sums_[block][i] = sum.value();
      if (labels_[i] / kBlockWords == block) label_logits_[i] = row[labels_[i] - first];
    }
    for (int i = 0; i < rows_; ++i) {
      float* row = logits[i];
      const float top = largest[i];
      RowSum total;
      for_each_vector(logits.columns, [&](int j, int lanes) {
        Vec exponential = fill_after(lanes, exp(load(row + j, lanes) - top), 0);
        store(row + j, exponential);
        total += exponential;
      });
      totals_[block][i] = total.value();
    }
  }

  // Computes the gradient of one block's logits: the softmax minus the smoothed target distribution.
  void logit_gradients(int block, View dlogits, float* dbias) const {
    float factors[kChunkRows];
    for_each_vector(rows_, [&](int i, int lanes) {
      store(factors + i, exp(load(largest_[block] + i, lanes) - load(normalizers_ + i, lanes)), lanes);
    });
    const float smoothing_probability = smoothing_probability_;
    for (int i = 0; i < rows_; ++i) {
      const float *from = exponentials_[block * rows_ + i], factor = factors[i] * (1 - yielded_[i]);
      float* to = dlogits[i];
      for_each_vector(dlogits.columns, [&](int j, int lanes) {
        Vec value = load(from + j) * factor - smoothing_probability;
        store(to + j, value);
        if (dbias) store(dbias + j, load(dbias + j, lanes) + value, lanes);
      });
      if (labels_[i] / kBlockWords == block) {
        to[labels_[i] % kBlockWords] -= label_probability_ - yielded_[i];
        if (dbias) dbias[labels_[i] % kBlockWords] -= label_probability_ - yielded_[i];
      }
    }
  }

  const OutputLayer layer_;
  const int32_t* labels_;
  const View rivals_;
  const int rows_, words_, blocks_;
  const float smoothing_probability_;  // what the target distribution gives every word
  const float label_probability_;      // what it gives the label in addition
  View exponentials_;
  View largest_, totals_, logit_sums_;  // (blocks, rows)
  float *label_logits_, *normalizers_;
  float* yielded_;  // how much of `label_probability_` each row leaves to its rival
};

}  // namespace

void output_loss(const OutputLayer& layer, const int32_t* labels, View rivals, float smoothing, View scores,
                 const OutputLayer& gradient) {
  // Chunks of equal size, because a small last one would still stream all the weights.
  const int size = divide_up(layer.x.rows, divide_up(layer.x.rows, kChunkRows));
  const Precision precision = precision_for(layer.precision, layer.x.rows, layer.weight);
  for (int row = 0; row < layer.x.rows; row += size) {
    Chunk chunk({layer.x.row_slice(row, size), layer.weight, layer.bias, precision}, labels + row,
                rivals.row_slice(row, size), smoothing);
    chunk.score(scores.row_slice(row, size));
    if (gradient.x) chunk.backpropagate({gradient.x.row_slice(row, size), gradient.weight, gradient.bias}, row > 0);
  }
}

}  // namespace sl
