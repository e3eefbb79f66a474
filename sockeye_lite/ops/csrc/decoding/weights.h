// A model's weights under the names that they have in Python.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "kernels/matrix.h"

namespace sl::decoding {

class Weights {
 public:
  enum class Form { kPlain, kFloat32, kInt8, kInt8Output };

  // Copies a weight in. The packed forms are for matrices and tables of tokens. Only kInt8Output has `smoothing`.
  void add(const std::string& name, View values, Form form, const float* smoothing) {
    if (form == Form::kPlain) {
      plain_[name] = {{values[0], values[values.rows]}, values.rows, values.columns};
    } else if (form == Form::kFloat32) {
      packed_[name] = pack_float32(values);
    } else {
      packed_[name] = form == Form::kInt8 ? pack_int8(values) : pack_int8_output(values, smoothing);
    }
  }

  // Copies a weight out again.
  void read(const std::string& name, float* to) const {
    if (const View values = plain(name)) {
      std::copy(values[0], values[values.rows], to);
    } else {
      const Matrix& matrix = packed(name);
      for (int row = 0; row < matrix.outputs; ++row) matrix.read_row(row, to + long(row) * matrix.inputs);
    }
  }

  const Matrix& packed(const std::string& name) const { return *packed_.at(name); }

  // Returns an absent view if the model has no such weight.
  View plain(const std::string& name) const {
    const auto found = plain_.find(name);
    if (found == plain_.end()) return {};
    return {const_cast<float*>(found->second.values.data()), found->second.rows, found->second.columns};
  }

 private:
  struct Plain {
    std::vector<float> values;
    int rows, columns;
  };

  std::map<std::string, Plain> plain_;
  std::map<std::string, std::unique_ptr<Matrix>> packed_;
};

// A name prefix for weights, such as `encoder.layers.0.`. `scope / "ffn"` is a scope within it.
struct Scope {
  const Weights& weights;
  std::string prefix;

  Scope operator/(const std::string& name) const { return {weights, prefix + name + "."}; }
  const Matrix& packed(const std::string& name) const { return weights.packed(prefix + name); }
  View plain(const std::string& name) const { return weights.plain(prefix + name); }
};

}  // namespace sl::decoding
