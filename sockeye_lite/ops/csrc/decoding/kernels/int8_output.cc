// The output layer in int8. Rounding its weights and its input would cause most of a model's error, but only a few
// logits decide a step. So those are computed again, from a copy of the weights in 16 bits. A tied embedding reads that
// copy too.
//
// A few channels of the input can be fifty times as large as the rest, and would leave those only a few steps of the
// byte. So each channel is divided by a factor, and its weights are multiplied by it (Xiao et al., 2023, SmoothQuant).
#include <cmath>
#include <vector>

#include "../../runtime.h"
#include "../../simd.h"
#include "matrix.h"
#include "rows.h"

namespace sl::decoding {
namespace {

constexpr int kRecomputed = 8;  // of each row's logits

class Int8Output : public Matrix {
 public:
  Int8Output(View weight, const float* smoothing)
      : Matrix(weight),
        smoothing_(smoothing, smoothing + inputs),
        rough_(pack_int8(weight, smoothing)),
        shorts_(new int16_t[long(outputs) * inputs]),
        scales_(outputs) {
    for (int row = 0; row < outputs; ++row) {
      Vec largest = splat(1e-30f);
      for_each_vector(inputs, [&](int k, int lanes) {
        const Vec values = load(weight[row] + k, lanes);
        largest = max(largest, max(values, -values));
      });
      scales_[row] = max_lane(largest) / INT16_MAX;
      const float *from = weight[row], factor = INT16_MAX / max_lane(largest);
      int16_t* to = shorts(row);
      for (int k = 0; k < weight.columns; ++k) to[k] = int(std::rint(from[k] * factor));
    }
  }

  // Of the epilogue, an output layer has only the bias.
  void multiply(View x, View y, const Epilogue& epilogue) const override {
    thread_local Scratch scratch;
    const View smoothed = scratch.matrix(x.rows, inputs);
    for (int i = 0; i < x.rows; ++i)
      for (int k = 0; k < inputs; ++k) smoothed[i][k] = x[i][k] / smoothing_[k];
    rough_->multiply(smoothed, y, epilogue);
    float* weights = scratch.floats(inputs);
    for (int i = 0; i < x.rows; ++i) {
      Candidate best[kRecomputed];
      find_best(y[i], outputs, best, kRecomputed);
      for (const Candidate& each : best) {
        read_row(each.id, weights);
        RowSum sum;
        for_each_vector(inputs,
                        [&](int k, int lanes) { sum.add_products(load(x[i] + k, lanes), load(weights + k, lanes)); });
        y[i][each.id] = sum.value() + (epilogue.bias ? epilogue.bias[each.id] : 0);
      }
    }
  }

  void read_row(int row, float* to) const override {
    const int16_t* from = shorts(row);
    const float scale = scales_[row];
    for (int k = 0; k < inputs; ++k) to[k] = from[k] * scale;
  }

 private:
  int16_t* shorts(int row) const { return &shorts_[long(row) * inputs]; }

  std::vector<float> smoothing_;
  std::unique_ptr<Matrix> rough_;
  std::unique_ptr<int16_t[]> shorts_;  // (outputs, inputs)
  std::vector<float> scales_;
};

}  // namespace

std::unique_ptr<Matrix> pack_int8_output(View weight, const float* smoothing) {
  return std::make_unique<Int8Output>(weight, smoothing);
}

}  // namespace sl::decoding
