// Tells the Transformer where each token stands, as model/layers.py and ops/rows.py do.
#pragma once

#include <cmath>
#include <vector>

#include "../view.h"

namespace sl::decoding {

// All the sines of a position, then all its cosines.
class Sinusoids {
 public:
  Sinusoids(int width, double base, bool endpoint) : width_(width), table_(kStoredPositions * width) {
    for (int j = 0; j < width / 2; ++j) divisors_.push_back(std::pow(base, 2. * j / (endpoint ? width - 2 : width)));
    for (int position = 0; position < kStoredPositions; ++position) compute(position, &table_[position * width]);
  }

  // The result is valid until this thread's next call.
  const float* at(int position) const {
    if (position < kStoredPositions) return &table_[position * width_];
    thread_local std::vector<float> computed;
    computed.resize(width_);
    compute(position, computed.data());
    return computed.data();
  }

 private:
  static constexpr int kStoredPositions = 128;

  void compute(int position, float* to) const {
    for (int j = 0; j < width_ / 2; ++j) {
      to[j] = std::sin(position / divisors_[j]);
      to[width_ / 2 + j] = std::cos(position / divisors_[j]);
    }
  }

  int width_;
  std::vector<double> divisors_;
  std::vector<float> table_;
};

// T5's bias on the self-attention scores.
struct RelativePositionBias {
  View table;  // (buckets, heads)
  int max_distance;
  bool causal;

  // Returns the biases of all heads for a query position minus a key position.
  const float* at(int distance) const {
    const int count = causal ? table.rows : table.rows / 2, exact = count / 2, size = std::abs(distance);
    const int first = distance < 0 ? count : 0;
    if (size < exact) return table[first + size];
    const double growth = std::log(double(size) / exact) / std::log(double(max_distance) / exact);
    return table[first + std::min(exact + int(growth * (count - exact) + 1e-9), count - 1)];
  }
};

}  // namespace sl::decoding
