// Threads and scratch memory for the kernels.
#pragma once

#include <cstdlib>
#include <new>
#if defined(_OPENMP)
#include <omp.h>
#endif
#if defined(__SSE2__)
#include <xmmintrin.h>
#endif

#include "view.h"

namespace sl {

// Treats subnormal numbers as zero while it lives. They are a hundred times slower and too small to matter.
class FlushSubnormals {
#if defined(__SSE2__)
 public:
  FlushSubnormals() { _mm_setcsr(saved_ | 0x8040); }
  ~FlushSubnormals() { _mm_setcsr(saved_); }

 private:
  unsigned saved_ = _mm_getcsr();
#endif
};

// Runs task(0) to task(count - 1) in parallel. Tasks write to separate memory, so threads change no result.
template <class Task>
void parallel_for(int count, Task task) {
#if defined(_OPENMP)
  if (count > 1 && omp_get_max_threads() > 1 && !omp_in_parallel()) {
#pragma omp parallel
    {
      FlushSubnormals flush;
#pragma omp for schedule(static)
      for (int index = 0; index < count; ++index) task(index);
    }
    return;
  }
#endif
  for (int index = 0; index < count; ++index) task(index);
}

// A reusable buffer that only grows. Declared thread_local, it keeps contexts apart and page faults away.
class Scratch {
 public:
  Scratch() = default;
  Scratch(const Scratch&) = delete;
  ~Scratch() { std::free(data_); }

  float* floats(size_t count) {
    if (count > capacity_) {
      std::free(data_);
      data_ = nullptr;
      capacity_ = 0;
      if (posix_memalign(reinterpret_cast<void**>(&data_), 64, count * sizeof(float))) throw std::bad_alloc();
      capacity_ = count;
    }
    return data_;
  }

  // Returns a matrix whose rows are an odd number of cache lines apart, so that a column spreads over all cache sets.
  View matrix(int rows, int columns) {
    long row_step = round_up(columns, 16) | 16;
    return {floats(rows * row_step), rows, columns, row_step};
  }

 private:
  float* data_ = nullptr;
  size_t capacity_ = 0;
};

}  // namespace sl
