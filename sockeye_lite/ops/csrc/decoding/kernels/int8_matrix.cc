// The packed matrix in int8. Line k of a panel holds each output's weights for the inputs 4k to 4k + 3.
// Each row of the weight has a scale. Each row of x gets a scale and a zero point of its own, so that it depends on no
// other row.
#include <cmath>
#include <numeric>
#include <vector>

#include "byte_products.h"
#include "panels.h"

namespace sl::decoding {
namespace {

constexpr int kTileRows = 5;     // one fewer than in float32, since the products need registers too
constexpr float kTiny = 1e-30f;  // the range that a row of zeros is given

// A row is (its bytes - zero) x scale.
struct Quantization {
  float scale;
  int32_t zero;
};

// Writes round(x times `factor`) + `zero` as bytes, and zeros up to the end of the last line.
template <class Byte>
void write_bytes(const float* __restrict x, int count, float factor, int zero, Byte* __restrict bytes) {
  for (int k = 0; k < count; ++k) bytes[k] = int(std::rint(x[k] * factor)) + zero;
  std::fill(bytes + count, bytes + round_up(count, 4), 0);
}

// Spreads a row's range over all values of a byte. After a ReLU, that is twice as fine as a symmetric range.
Quantization quantize_input(const float* x, int count, uint8_t* bytes) {
  Vec lows{}, highs{};
  for_each_vector(count, [&](int k, int lanes) {
    lows = min(lows, load(x + k, lanes));
    highs = max(highs, load(x + k, lanes));
  });
  const float below = max_lane(-lows), range = std::max(below + max_lane(highs), kTiny), factor = 254 / range;
  const int zero = std::rint(below * factor) + kLowestByte;
  write_bytes(x, count, factor, zero, bytes);
  return {range / 254, zero};
}

// Returns the scale. It keeps each weight within 127 and, as ByteProducts needs, each pair's sum within 128.
float quantize_weights(const float* weights, int count, int8_t* bytes) {
  Vec largest = splat(kTiny);
  const IntVec partners = lane_numbers() ^ 1;
  for_each_vector(count, [&](int k, int lanes) {
    const Vec values = load(weights + k, lanes);
    Vec pairs = values;
    for (int lane = 0; lane < kLanes; ++lane) pairs[lane] += values[partners[lane]];
    largest = max(largest, max(max(values, -values), max(pairs, -pairs)));
  });
  write_bytes(weights, count, 127 / max_lane(largest), 0, bytes);
  return max_lane(largest) / 127;
}

class Int8Matrix : public Matrix {
 public:
  Int8Matrix(View weight, const float* factors)
      : Matrix(weight),
        panels_(outputs, divide_up(inputs, 4)),
        scales_(panels_.count * kPanelColumns),
        sums_(scales_.size()) {
    std::vector<int8_t> bytes(4 * panels_.depth);
    std::vector<float> values(inputs);
    for (int row = 0; row < outputs; ++row) {
      for (int k = 0; k < inputs; ++k) values[k] = weight[row][k] * (factors ? factors[k] : 1);
      scales_[row] = quantize_weights(values.data(), inputs, bytes.data());
      sums_[row] = std::accumulate(bytes.begin(), bytes.end(), 0);
      for (int k = 0; k < panels_.depth; ++k) std::memcpy(panels_.column(row) + k * kPanelColumns, &bytes[4 * k], 4);
    }
  }

  void multiply(View x, View y, const Epilogue& epilogue) const override {
    thread_local Scratch for_bytes;
    thread_local std::vector<Quantization> for_rows;
    for_rows.resize(x.rows);
    const Input input{for_bytes.matrix(x.rows, panels_.depth), for_rows.data()};
    for (int i = 0; i < x.rows; ++i) {
      uint8_t* bytes = reinterpret_cast<uint8_t*>(input.bytes[i]);
      for_rows[i] = quantize_input(x[i], inputs, bytes);
    }
    with_byte_products([&](auto products) {
      for_each_tile<kTileRows>(panels_, x.rows, [&](auto rows, const Tile& tile) {
        multiply_tile<decltype(products), rows()>(tile, input, y, epilogue);
      });
    });
  }

  void read_row(int row, float* to) const override {
    const int8_t* bytes = reinterpret_cast<const int8_t*>(panels_.column(row));
    for (int k = 0; k < inputs; ++k) to[k] = bytes[k / 4 * 4 * kPanelColumns + k % 4] * scales_[row];
  }

 private:
  struct Input {
    View bytes;  // four in each element
    const Quantization* rows;
  };

  template <class Products, int Rows>
  __attribute__((noinline)) void multiply_tile(const Tile& tile, const Input& x, const View& y,
                                               const Epilogue& epilogue) const {
    const float* rows[Rows];
    for (int i = 0; i < Rows; ++i) rows[i] = x.bytes[tile.first_row + i];
    IntVec sums[Rows][kPanelVectors] = {};
    for (int k = 0; k < panels_.depth; ++k) {
      tile.prefetch(k);
#pragma GCC unroll 8
      for (int i = 0; i < Rows; ++i) {
        int32_t four;
        std::memcpy(&four, rows[i] + k, 4);
        for (int v = 0; v < kPanelVectors; ++v)
          sums[i][v] = Products::add(sums[i][v], IntVec{} + four, (IntVec)tile.line(k, v));
      }
    }
    Vec values[Rows][kPanelVectors];
#pragma GCC unroll 4
    for (int v = 0; v < kPanelVectors; ++v) {
      const int column = tile.first_column + v * kLanes;
      const Vec bias = bias_of(tile, v, epilogue, outputs), scales = load(&scales_[column]);
      IntVec weight_sums;
      std::memcpy(&weight_sums, &sums_[column], sizeof weight_sums);
#pragma GCC unroll 8
      for (int i = 0; i < Rows; ++i) {
        const Quantization row = x.rows[tile.first_row + i];
        // One expression, so that it is rounded in the same way for any number of rows.
        values[i][v] = __builtin_convertvector(sums[i][v] - row.zero * weight_sums, Vec) * (row.scale * scales) + bias;
      }
    }
    finish(values, tile, epilogue, y);
  }

  Panels panels_;
  std::vector<float> scales_;
  std::vector<int32_t> sums_;  // of each output's bytes
};

}  // namespace

std::unique_ptr<Matrix> pack_int8(View weight, const float* factors) {
  return std::make_unique<Int8Matrix>(weight, factors);
}

}  // namespace sl::decoding
