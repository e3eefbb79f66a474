// Matrix products in 16-bit integers, which x86 multiplies at twice the rate of float32.
//
// Each row of the left factor and each column of the right one is cut into spans of at most kSpanDepth steps. A span is
// scaled to a Euclidean norm just under 2^15 and rounded. By Cauchy-Schwarz, the sum of two spans' products then fits
// 32 bits. It is exact, so it depends neither on its order nor on the instruction set. A value that is not finite
// spoils the norm, and with it every result that it takes part in.
#pragma once
#include "epilogue.h"
#include "runtime.h"

namespace sl {

// A matrix of (lines, depth) in integers. Two steps of the depth share a 32-bit word.
class Quantized {
 public:
  enum class Side { kLeft, kRight };
  static constexpr int kSpanDepth = 512;

  Quantized() = default;
  // `lines` are the rows of a left factor, or the columns of a right one. The result lies in `scratch`.
  Quantized(View lines, Side, Scratch& scratch);

  int lines() const { return lines_; }
  int spans() const { return spans_; }
  int words(int span) const;
  // Returns the first word of a line in a span. Its next word lies `word_step` on, and the next line's `line_step`.
  float* at(int span, int line) const {
    return data_ + (long{line / width_} * spans_ + span) * span_words_ * width_ + line % width_ * line_step_;
  }
  long line_step() const { return line_step_; }
  long word_step() const { return line_step_ == 1 ? width_ : 1; }
  float* scales(int span) const { return scales_ + long{span} * round_up(lines_, width_); }

 private:
  void quantize_along(View lines, int first, int span) const;
  void quantize_across(View lines, int first, int count, int span) const;

  int lines_ = 0, depth_ = 0, spans_ = 0, span_words_ = 0;
  int width_ = 1;  // the lines of a panel, which lie together
  long line_step_ = 1;
  float *data_ = nullptr, *scales_ = nullptr;
};

// Computes c = a b. With `lower_triangle`, tiles above the diagonal are left out.
void multiply(const Quantized& a, const Quantized& b, View c, const Epilogue&, bool lower_triangle = false);

// Whether the products use VNNI. The variable SOCKEYE_LITE_VNNI=0 turns that off, for tests and benchmarks.
extern "C" bool sl_has_vnni();

}  // namespace sl
