// Gated units: GLU, and the LSTM and GRU cells.
#include "kernels.h"
#include "runtime.h"
#include "simd.h"

namespace sl {
namespace {

// One vector's worth of the units in one row. A view may hold several gates for each unit, side by side.
struct Units {
  int row, column, lanes, width;

  ALWAYS_INLINE Vec get(View view, int gate = 0) const { return load(view[row] + gate * width + column, lanes); }
  ALWAYS_INLINE void set(View view, int gate, Vec value) const {
    store(view[row] + gate * width + column, value, lanes);
  }
};

template <class Visit>
void for_each_unit(View output, Visit visit) {
  parallel_for(output.rows, [&](int row) {
    for_each_vector(output.columns, [&](int column, int lanes) { visit(Units{row, column, lanes, output.columns}); });
  });
}

struct Lstm {
  Vec input, forget, candidate, output, carry, squashed;

  ALWAYS_INLINE Lstm(const Cell& cell, Units at) {
    auto sum = [&](int gate) { return at.get(cell.inputs, gate) + at.get(cell.recurrent, gate); };
    input = sigmoid(sum(0)), forget = sigmoid(sum(1)), candidate = tanh(sum(2)), output = sigmoid(sum(3));
    carry = forget * at.get(cell.carry) + input * candidate;
    squashed = tanh(carry);
  }
};

struct Gru {
  Vec reset, update, candidate;

  ALWAYS_INLINE Gru(const Cell& cell, Units at) {
    reset = sigmoid(at.get(cell.inputs, 0) + at.get(cell.recurrent, 0));
    update = sigmoid(at.get(cell.inputs, 1) + at.get(cell.recurrent, 1));
    candidate = tanh(at.get(cell.inputs, 2) + reset * at.get(cell.recurrent, 2));
  }
};

ALWAYS_INLINE void set_both(const Cell& gradient, Units at, int gate, Vec value) {
  at.set(gradient.inputs, gate, value);
  at.set(gradient.recurrent, gate, value);
}

void lstm_backward(const Cell& cell, const Cell& gradient) {
  for_each_unit(cell.output, [&](Units at) {
    const Lstm g(cell, at);
    const Vec dy = at.get(gradient.output);
    const Vec dcarry = at.get(gradient.new_carry) + dy * g.output * (1.f - g.squashed * g.squashed);
    set_both(gradient, at, 0, dcarry * g.candidate * g.input * (1.f - g.input));
    set_both(gradient, at, 1, dcarry * at.get(cell.carry) * g.forget * (1.f - g.forget));
    set_both(gradient, at, 2, dcarry * g.input * (1.f - g.candidate * g.candidate));
    set_both(gradient, at, 3, dy * g.squashed * g.output * (1.f - g.output));
    at.set(gradient.carry, 0, dcarry * g.forget);
  });
}

void gru_backward(const Cell& cell, const Cell& gradient) {
  for_each_unit(cell.output, [&](Units at) {
    const Gru g(cell, at);
    const Vec dy = at.get(gradient.output);
    const Vec dcandidate = dy * (1.f - g.update) * (1.f - g.candidate * g.candidate);
    set_both(gradient, at, 0, dcandidate * at.get(cell.recurrent, 2) * g.reset * (1.f - g.reset));
    set_both(gradient, at, 1, dy * (at.get(cell.carry) - g.candidate) * g.update * (1.f - g.update));
    at.set(gradient.inputs, 2, dcandidate);
    at.set(gradient.recurrent, 2, dcandidate * g.reset);
    at.set(gradient.carry, 0, dy * g.update);
  });
}

}  // namespace

void glu_forward(View x, View y) {
  for_each_unit(y, [&](Units at) { at.set(y, 0, at.get(x, 0) * sigmoid(at.get(x, 1))); });
}

void glu_backward(View x, View dy, View dx) {
  for_each_unit(dy, [&](Units at) {
    const Vec gate = sigmoid(at.get(x, 1)), passed = at.get(dy) * gate;
    at.set(dx, 0, passed);
    at.set(dx, 1, passed * at.get(x, 0) * (1.f - gate));
  });
}

void cell_forward(CellKind kind, const Cell& cell) {
  for_each_unit(cell.output, [&](Units at) {
    if (kind == CellKind::kLstm) {
      const Lstm g(cell, at);
      at.set(cell.new_carry, 0, g.carry);
      at.set(cell.output, 0, g.output * g.squashed);
    } else {
      const Gru g(cell, at);
      at.set(cell.output, 0, g.candidate + g.update * (at.get(cell.carry) - g.candidate));
    }
  });
}

void cell_backward(CellKind kind, const Cell& cell, const Cell& gradient) {
  (kind == CellKind::kLstm ? lstm_backward : gru_backward)(cell, gradient);
}

}  // namespace sl
