// Adapts plain operator classes to MXNet's extension interface.
// An operator's inputs are found by name: the attribute `inputs` lists those that a node has, in order.
// MXNet never tells an extension which gradients are wanted, so the attribute `frozen` lists the inputs that get none.
#pragma once

#include <mxnet/lib_api.h>

#include <clocale>
#include <cstring>
#include <map>
#include <numeric>
#include <sstream>
#include <stdexcept>
#include <string_view>

#include "kernels.h"
#include "runtime.h"

namespace sl {

using mxnet::ext::MXReturnValue;
using mxnet::ext::MXTensor;
using Attributes = std::unordered_map<std::string, std::string>;
using Shape = std::vector<unsigned>;
using Shapes = std::vector<Shape>;

class Node {
 public:
  explicit Node(const Attributes& attributes) : attributes_(attributes), names_(text("inputs")) {}

  // A scan of the few attributes is faster than `at`, which would allocate its key.
  const std::string& text(std::string_view name) const {
    for (const auto& [key, value] : attributes_)
      if (key == name) return value;
    throw std::out_of_range("an operator lacks the attribute " + std::string(name));
  }

  int integer(const char* name) const { return std::stoi(text(name)); }

  float real(const char* name) const {
    static const locale_t plain = newlocale(LC_ALL_MASK, "C", nullptr);  // the user's may write a decimal comma
    return strtof_l(text(name).c_str(), nullptr, plain);
  }

  int input_count() const { return std::count(names_.begin(), names_.end(), ' ') + 1; }

  // Returns the input's index, or -1 if this node lacks it.
  int input(std::string_view name) const { return find_word(names_, name); }

  // Returns whether the node has this input, and does not list it as frozen.
  bool wants_gradient(std::string_view name) const { return input(name) >= 0 && find_word(text("frozen"), name) < 0; }

 private:
  static int find_word(std::string_view words, std::string_view word) {
    for (int place = 0;; ++place) {
      const size_t end = words.find(' ');
      if (words.substr(0, end) == word) return place;
      if (end == words.npos) return -1;
      words.remove_prefix(end + 1);
    }
  }

  const Attributes& attributes_;
  std::string_view names_;  // of the inputs
};

// Any array, as a matrix of its first axis by all the others. It is absent if it has no data.
struct Tensor {
  void* data = nullptr;
  int rows = 0, columns = 0;
  mxnet::ext::MXDType type = mxnet::ext::kFloat32;

  Tensor() = default;
  template <class Length>
  explicit Tensor(const std::vector<Length>& shape)
      : rows(shape[0]), columns(std::accumulate(shape.begin() + 1, shape.end(), 1, std::multiplies<int>())) {}
  explicit Tensor(const MXTensor& tensor) : Tensor(tensor.shape) { data = tensor.data_ptr, type = tensor.dtype; }

  View view() const { return {static_cast<float*>(data), rows, columns}; }
};

inline std::vector<Tensor> tensors_of(const std::vector<MXTensor>& list) {
  return std::vector<Tensor>(list.begin(), list.end());
}

// A node's inputs and outputs, or their gradients.
class Tensors : public Node {
 public:
  Tensors(const Attributes& attributes, const Tensor* inputs, const Tensor* outputs)
      : Node(attributes), inputs_(inputs), outputs_(outputs) {}

  const Tensor& at(int place) const { return inputs_[place]; }
  View in(const char* name) const {
    const int place = input(name);
    return place < 0 ? View() : inputs_[place].view();
  }

  // Like `in`, for a matrix that may be held in float16.
  View in_any_precision(const char* name) const {
    const Tensor& tensor = inputs_[input(name)];
    if (tensor.type != mxnet::ext::kFloat16) return in(name);
    return widened(static_cast<const uint16_t*>(tensor.data), tensor.rows, tensor.columns);
  }

  // Like `in`, for the gradient of a parameter. It is absent if the parameter is frozen.
  View unless_frozen(const char* name) const { return wants_gradient(name) ? in(name) : View(); }

  View out(int place = 0) const { return outputs_[place].view(); }
  int32_t* out_integers(int place) const { return static_cast<int32_t*>(outputs_[place].data); }

  int32_t* integers(const char* name) const {
    const Tensor& tensor = inputs_[input(name)];
    if (tensor.type != mxnet::ext::kInt32) throw std::invalid_argument(std::string(name) + " must be int32");
    return static_cast<int32_t*>(tensor.data);
  }

  // Returns the node's dropout. The input `noise` is (seed, first row); `site` tells the places in a model apart.
  Dropout dropout() const {
    if (input("noise") < 0) return {};
    const auto* noise = reinterpret_cast<const uint32_t*>(integers("noise"));
    return {real("dropout"), noise[0] + 0x632be5abu * static_cast<uint32_t>(integer("site")), noise[1]};
  }

 private:
  const Tensor *inputs_, *outputs_;
};

// The defaults of an operator class, which adds `shapes` and `forward`.
struct Operator {
  static constexpr int kIntegerOutput = -1;
  static constexpr int kHeads = 1;             // the first so many outputs have gradients
  static constexpr bool kKeepsValues = false;  // its output is its input in another shape
  static int output_count(const Node&) { return 1; }
  static void backward(const Tensors&, const Tensors&) { throw std::logic_error("this operator has no gradient"); }
};

// An operator class as the steps of a fused operator call it.
struct Kernel {
  int (*output_count)(const Node&);
  Shapes (*shapes)(const Node&, const Shapes&);
  void (*forward)(const Tensors&);
  void (*backward)(const Tensors&, const Tensors&);
  int heads;
  bool keeps_values;
};

// Hidden, or the loader would give one table to all the builds that a process loads.
[[gnu::visibility("hidden")]] inline std::map<std::string, Kernel>& kernels() {
  static std::map<std::string, Kernel> all;
  return all;
}

template <class Op>
void register_kernel(const std::string& name) {
  kernels()[name] = {Op::output_count, Op::shapes, Op::forward, Op::backward, Op::kHeads, Op::kKeepsValues};
}

// Runs `body` with subnormals flushed, and reports its exceptions to MXNet.
template <class Body>
MXReturnValue guarded(Body body) {
  try {
    [[maybe_unused]] FlushSubnormals flush;
    body();
    return mxnet::ext::MX_SUCCESS;
  } catch (const std::exception& error) {
    MX_ERROR_MSG << error.what();
    return mxnet::ext::MX_FAIL;
  }
}

template <class Op>
void register_operator(const char* name) {
  using List = std::vector<MXTensor>;
  using mxnet::ext::OpResource;
  register_kernel<Op>(name + std::strlen("sl_"));
  mxnet::ext::Registry<mxnet::ext::CustomOp>::get()
      ->add(name)
      .setParseAttrs([](const Attributes& attributes, int* inputs, int* outputs) {
        return guarded([&] {
          *inputs = Node(attributes).input_count();
          *outputs = Op::output_count(Node(attributes));
        });
      })
      .setInferType([](const Attributes&, std::vector<int>*, std::vector<int>* outputs) {
        for (int place = 0; place < static_cast<int>(outputs->size()); ++place)
          (*outputs)[place] = place == Op::kIntegerOutput ? mxnet::ext::kInt32 : mxnet::ext::kFloat32;
        return mxnet::ext::MX_SUCCESS;
      })
      .setInferShape([](const Attributes& attributes, Shapes* inputs, Shapes* outputs) {
        return guarded([&] { *outputs = Op::shapes(Node(attributes), *inputs); });
      })
      .setForward(
          [](const Attributes& attributes, List* inputs, List* outputs, const OpResource&) {
            return guarded([&] { Op::forward({attributes, tensors_of(*inputs).data(), tensors_of(*outputs).data()}); });
          },
          "cpu")
      .setBackward(
          [](const Attributes& attributes, List* given, List* input_gradients, const OpResource&) {
            // `given` is the outputs' gradients, then the inputs, then the outputs.
            return guarded([&] {
              const std::vector<Tensor> all = tensors_of(*given), gradients = tensors_of(*input_gradients);
              const Tensor* inputs = all.data() + Op::output_count(Node(attributes));
              Op::backward({attributes, inputs, inputs + gradients.size()}, {attributes, gradients.data(), all.data()});
            });
          },
          "cpu");
}

}  // namespace sl
