// The packed matrix in float32. Line k of a panel holds each output's weight for input k.
#include "panels.h"

namespace sl::decoding {
namespace {

constexpr int kTileRows = 6;  // their sums, a line and one element of x fill the vector registers

class Float32Matrix : public Matrix {
 public:
  explicit Float32Matrix(View weight) : Matrix(weight), panels_(outputs, inputs) {
    for (int panel = 0; panel < panels_.count; ++panel) {
      const View rows = weight.row_slice(panel * kPanelColumns, kPanelColumns);
      for (int k = 0; k < inputs; ++k)
        for (int j = 0; j < rows.rows; ++j) panels_[panel][k * kPanelColumns + j] = rows[j][k];
    }
  }

  void multiply(View x, View y, const Epilogue& epilogue) const override {
    for_each_tile<kTileRows>(panels_, x.rows,
                             [&](auto rows, const Tile& tile) { multiply_tile<rows()>(tile, x, y, epilogue); });
  }

  void read_row(int row, float* to) const override {
    for (int k = 0; k < inputs; ++k) to[k] = panels_.column(row)[k * kPanelColumns];
  }

 private:
  template <int Rows>
  __attribute__((noinline)) void multiply_tile(const Tile& tile, const View& x, const View& y,
                                               const Epilogue& epilogue) const {
    const float* rows[Rows];
    for (int i = 0; i < Rows; ++i) rows[i] = x[tile.first_row + i];
    Vec sums[Rows][kPanelVectors] = {};
    for (int k = 0; k < inputs; ++k) {
      tile.prefetch(k);
#pragma GCC unroll 8
      for (int i = 0; i < Rows; ++i)
        for (int v = 0; v < kPanelVectors; ++v) add_scaled(sums[i][v], rows[i][k], tile.line(k, v));
    }
#pragma GCC unroll 4
    for (int v = 0; v < kPanelVectors; ++v) {
      const Vec bias = bias_of(tile, v, epilogue, outputs);
      for (int i = 0; i < Rows; ++i) sums[i][v] += bias;
    }
    finish(sums, tile, epilogue, y);
  }

  Panels panels_;
};

}  // namespace

std::unique_ptr<Matrix> pack_float32(View weight) { return std::make_unique<Float32Matrix>(weight); }

}  // namespace sl::decoding
