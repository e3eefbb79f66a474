// Runs a sequence of operators as one node of MXNet's, forward and backward. ops/fusion.py writes its program.
// Values are numbered: first the node's inputs, then the outputs of each step.
#pragma once
#include <cstring>
#include <iterator>
#include <map>
#include <memory>
#include <mutex>

#include "binding.h"

namespace sl {

struct Step {
  const Kernel* kernel;
  Attributes attributes;
  std::vector<int> reads;
  std::string gradients;  // for each of those: the step writes its gradient (w), passes its own on (p), or neither (n)
  int writes, outputs;    // its first value, and how many it has
};

class Program {
 public:
  // A program is parsed once, and kept by each build.
  [[gnu::visibility("hidden")]] static const Program& of(const Attributes& attributes) {
    static std::mutex mutex;
    static std::map<std::string, Program> programs;
    const std::lock_guard lock(mutex);
    const Node node(attributes);
    return programs.try_emplace(node.text("results") + node.text("inputs") + node.text("program"), node).first->second;
  }

  explicit Program(const Node& node) : results(split<int>(node.text("results"))), values(node.input_count()) {
    for (const std::string& kind : split<std::string>(node.text("inputs"))) has_gradient.push_back(kind != "variable");
    std::istringstream lines(node.text("program"));
    for (std::string line, field; std::getline(lines, line);) {
      std::istringstream fields(line);
      std::getline(fields, field, '\t');
      Step step{&kernels().at(field)};
      while (std::getline(fields, field, '\t'))
        step.attributes[field.substr(0, field.find('='))] = field.substr(field.find('=') + 1);
      const Node own(step.attributes);
      step.reads = split<int>(own.text("reads")), step.gradients = own.text("gradients");
      step.writes = own.integer("writes"), step.outputs = step.kernel->output_count(own);
      for (size_t i = 0; i < step.reads.size(); ++i)
        if (step.reads[i] < inputs() && step.gradients[i] != 'n') has_gradient[step.reads[i]] = true;
      values = step.writes + step.outputs;
      steps.push_back(std::move(step));
    }
  }

  int inputs() const { return has_gradient.size(); }

  // Returns the shapes of all values, given those of the inputs.
  Shapes shapes(Shapes all) const {
    all.resize(values);
    Shapes read;
    for (const Step& step : steps) {
      read.resize(step.reads.size());
      for (size_t i = 0; i < read.size(); ++i) read[i] = all[step.reads[i]];
      Shapes written = step.kernel->shapes(Node(step.attributes), read);
      std::move(written.begin(), written.end(), all.begin() + step.writes);
    }
    return all;
  }

  std::vector<Step> steps;
  std::vector<int> results;
  std::vector<bool> has_gradient;  // of each input. A constant or frozen variable's is left unwritten
  int values;

 private:
  template <class Item>
  static std::vector<Item> split(const std::string& text) {
    std::istringstream words(text);
    return {std::istream_iterator<Item>(words), {}};
  }
};

// One pass through a program. It holds the values between the forward and the backward pass.
class Fused : public mxnet::ext::CustomStatefulOp {
  using List = std::vector<MXTensor>;

  // A tensor, with a share in its memory unless that is MXNet's.
  struct Buffer {
    Tensor tensor;
    std::shared_ptr<void> memory;

    static Buffer like(Tensor tensor) {
      const size_t bytes = sizeof(float) * tensor.rows * tensor.columns;
      // Aligning by hand keeps glibc from splitting off a chunk before each buffer.
      std::shared_ptr<void> memory(std::malloc(bytes + 64), std::free);
      if (!memory) throw std::bad_alloc();
      tensor.data = reinterpret_cast<void*>((reinterpret_cast<uintptr_t>(memory.get()) + 63) & ~uintptr_t{63});
      return {tensor, memory};
    }
    explicit operator bool() const { return tensor.data; }
    View view() const { return tensor.view(); }
  };

 public:
  Fused(const Attributes& attributes, const Shapes& inputs)
      : program_(Program::of(attributes)), shapes_(program_.shapes(inputs)) {}

  MXReturnValue Forward(List* inputs, List* outputs, const mxnet::ext::OpResource&) override {
    return guarded([&] {
      values_.assign(program_.values, {});
      for (int i = 0; i < program_.inputs(); ++i) values_[i] = {Tensor((*inputs)[i])};
      for (size_t i = 0; i < outputs->size(); ++i) values_[program_.results[i]] = {Tensor((*outputs)[i])};
      for (const Step& step : program_.steps) forward(step);
    });
  }

  // `given` is the outputs' gradients, then the inputs, then the outputs.
  MXReturnValue Backward(List* given, List* input_gradients, const mxnet::ext::OpResource&) override {
    return guarded([&] {
      if (values_.empty()) throw std::logic_error("a fused operator has only one backward pass");
      gradients_.assign(program_.values, {});
      destinations_ = tensors_of(*input_gradients);
      for (size_t i = 0; i < program_.results.size(); ++i) gradients_[program_.results[i]] = {Tensor((*given)[i])};
      for (auto step = program_.steps.rbegin(); step != program_.steps.rend(); ++step) {
        backward(*step);
        for (int value = step->writes; value < step->writes + step->outputs; ++value)
          values_[value] = gradients_[value] = {};
      }
      for (int i = 0; i < program_.inputs(); ++i)
        if (program_.has_gradient[i] && !gradients_[i]) clear(destinations_[i].view());
      values_.clear(), gradients_.clear();
    });
  }

 private:
  static void clear(View view) { std::memset(view.data, 0, sizeof(float) * view.rows * view.columns); }

  // Returns the step's inputs and then its outputs, among `buffers`.
  static std::vector<Tensor> tensors(const Step& step, const std::vector<Buffer>& buffers) {
    std::vector<Tensor> all;
    all.reserve(step.reads.size() + step.outputs);
    for (int value : step.reads) all.push_back(buffers[value].tensor);
    for (int i = 0; i < step.outputs; ++i) all.push_back(buffers[step.writes + i].tensor);
    return all;
  }

  void forward(const Step& step) {
    if (step.kernel->keeps_values && !values_[step.writes]) {
      values_[step.writes] = values_[step.reads[0]];
      return;
    }
    for (int value = step.writes; value < step.writes + step.outputs; ++value)
      if (!values_[value]) values_[value] = Buffer::like(Tensor(shapes_[value]));
    const std::vector<Tensor> all = tensors(step, values_);
    step.kernel->forward({step.attributes, all.data(), all.data() + step.reads.size()});
  }

  void backward(const Step& step) {
    const int reads = step.reads.size();
    const auto first = gradients_.begin() + step.writes, last = first + std::min(step.outputs, step.kernel->heads);
    if (step.gradients.find_first_not_of('n') == std::string::npos) return;
    if (std::none_of(first, last, [](const Buffer& each) { return bool(each); })) return;
    for (int value = step.writes; value < step.writes + (last - first); ++value)
      if (!gradients_[value]) clear((gradients_[value] = Buffer::like(values_[value].tensor)).view());

    std::vector<Buffer> written(reads);
    std::vector<Tensor> gradients = tensors(step, gradients_);
    for (int i = 0; i < reads; ++i) {
      const int value = step.reads[i];
      const bool is_first = value < program_.inputs() && !gradients_[value];
      if (step.gradients[i] == 'w')
        written[i] = is_first ? Buffer{destinations_[value]} : Buffer::like(values_[value].tensor);
      if (step.gradients[i] == 'w' && is_first) gradients_[value] = written[i];
      gradients[i] = written[i].tensor;
    }
    const std::vector<Tensor> all = tensors(step, values_);
    step.kernel->backward({step.attributes, all.data(), all.data() + reads},
                          {step.attributes, gradients.data(), gradients.data() + reads});
    for (int i = 0; i < reads; ++i) {
      if (step.gradients[i] == 'p') accumulate(step.reads[i], *first);
      if (written[i].memory) accumulate(step.reads[i], std::move(written[i]));
    }
  }

  // Adds `term` to a value's gradient. It shares or reuses memory where it can.
  void accumulate(int value, Buffer term) {
    Buffer& total = gradients_[value];
    if (value < program_.inputs()) {
      const Buffer destination{destinations_[value]};
      total ? add(total.view(), term.view(), destination.view()) : scale(term.view(), 1, destination.view());
      total = destination;
    } else if (!total) {
      total = std::move(term);
    } else {
      const Buffer sum = term.memory.use_count() == 1    ? term
                         : total.memory.use_count() == 1 ? total
                                                         : Buffer::like(term.tensor);
      add(total.view(), term.view(), sum.view());
      total = sum;
    }
  }

  const Program& program_;
  const Shapes shapes_;
  std::vector<Buffer> values_, gradients_;
  std::vector<Tensor> destinations_;  // MXNet's arrays for the gradients of the inputs
};

inline void register_fused_operator(const char* name) {
  using mxnet::ext::CustomStatefulOp;
  mxnet::ext::Registry<mxnet::ext::CustomOp>::get()
      ->add(name)
      .setParseAttrs([](const Attributes& attributes, int* inputs, int* outputs) {
        return guarded([&] {
          const Program& program = Program::of(attributes);
          *inputs = program.inputs(), *outputs = program.results.size();
        });
      })
      .setInferType([](const Attributes&, std::vector<int>*, std::vector<int>* outputs) {
        std::fill(outputs->begin(), outputs->end(), mxnet::ext::kFloat32);
        return mxnet::ext::MX_SUCCESS;
      })
      .setInferShape([](const Attributes& attributes, Shapes* inputs, Shapes* outputs) {
        return guarded([&] {
          const Program& program = Program::of(attributes);
          const Shapes all = program.shapes(*inputs);
          for (size_t i = 0; i < outputs->size(); ++i) (*outputs)[i] = all[program.results[i]];
        });
      })
      .setCreateOpState(
          [](const Attributes& attributes, const mxnet::ext::MXContext&, const Shapes& inputs, const std::vector<int>,
             CustomStatefulOp** state) {
            return guarded([&] { *state = CustomStatefulOp::create<Fused>(attributes, inputs); });
          },
          "cpu");
}

}  // namespace sl
