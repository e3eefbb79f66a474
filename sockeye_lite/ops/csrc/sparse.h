// Products that skip zeros. A trained ReLU layer leaves few units active: about 4% in T5.
// Sums keep the order that `multiply` gives them, so in floats the choice between sparse and dense changes no bit.
// Beside integer products, these stay in float32.
#pragma once

#include <vector>

#include "gemm.h"

namespace sl {

// Returns whether a sample of the rows has so few nonzero values that the products below are faster.
bool is_sparse(View, Precision);

// The nonzero values of a matrix, as compressed sparse rows. Its products have the precision that it was made with.
class SparseMatrix {
 public:
  struct Entry {
    int column;
    float value;
  };

  SparseMatrix(View dense, Precision);
  SparseMatrix transposed() const;

  // Rounds values of a factor in place.
  void round(float* values, long count) const;

  const Entry* begin(int row) const { return entries_.data() + starts_[row]; }
  const Entry* end(int row) const { return begin(row + 1); }

 private:
  SparseMatrix(int rows, int columns, Precision precision)
      : rows_(rows), columns_(columns), precision_(precision), starts_(rows + 1) {}

  int rows_, columns_;
  Precision precision_;
  std::vector<int> starts_;
  std::vector<Entry> entries_;
};

// Computes c = a b. `b` may be a transposed view, and so may `c` if the epilogue only accumulates.
void multiply(const SparseMatrix& a, View b, View c, const Epilogue& = {});

// Computes c = a b where `pattern` is nonzero, and sets the rest of c to zero.
void multiply_at(const SparseMatrix& pattern, View a, View b, View c);

}  // namespace sl
