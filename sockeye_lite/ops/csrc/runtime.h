// Threads and scratch memory for the kernels.
#pragma once

#include <sys/mman.h>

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
 public:
  FlushSubnormals() { set_mode(saved_ | kFlush); }
  ~FlushSubnormals() { set_mode(saved_); }

 private:
#if defined(__SSE2__)
  static constexpr unsigned long kFlush = 0x8040;
  static unsigned long mode() { return _mm_getcsr(); }
  static void set_mode(unsigned long bits) { _mm_setcsr(bits); }
#else
  static constexpr unsigned long kFlush = 1 << 24;
  static unsigned long mode() {
    unsigned long bits;
    asm volatile("mrs %0, fpcr" : "=r"(bits));
    return bits;
  }
  static void set_mode(unsigned long bits) { asm volatile("msr fpcr, %0" : : "r"(bits) : "memory"); }
#endif
  const unsigned long saved_ = mode();
};

// How many threads serve the kernels that this thread runs. At 0 they are OpenMP's own, which MXNet's operators get
// too.
inline thread_local int kernel_threads = 0;

inline int available_threads() {
#if defined(_OPENMP)
  if (!omp_in_parallel()) return kernel_threads ? kernel_threads : omp_get_max_threads();
#endif
  return 1;
}

// Runs task(0) to task(count - 1) in parallel. Tasks write to separate memory, so threads change no result.
template <class Task>
void parallel_for(int count, Task task) {
#if defined(_OPENMP)
  if (const int threads = count > 1 ? available_threads() : 1; threads > 1) {
#pragma omp parallel num_threads(threads)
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
// It is mapped by itself, because amid the heap it would keep the freed activations around it from merging.
class Scratch {
 public:
  Scratch() = default;
  Scratch(const Scratch&) = delete;
  ~Scratch() { release(); }

  float* floats(size_t count) {
    if (count > capacity_) {
      release();
      const size_t capacity = count + count / 4 + 1024;  // pages that are never touched take no memory
      void* const pages =
          mmap(nullptr, capacity * sizeof(float), PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANON, -1, 0);
      if (pages == MAP_FAILED) throw std::bad_alloc();
      data_ = static_cast<float*>(pages), capacity_ = capacity;
    }
    return data_;
  }

  // Returns a matrix whose rows are an odd number of cache lines apart, so that a column spreads over all cache sets.
  View matrix(int rows, int columns) {
    long row_step = round_up(columns, 16) | 16;
    return {floats(rows * row_step), rows, columns, row_step};
  }

 private:
  void release() {
    if (data_) munmap(data_, capacity_ * sizeof(float));
    data_ = nullptr, capacity_ = 0;
  }

  float* data_ = nullptr;
  size_t capacity_ = 0;
};

}  // namespace sl
