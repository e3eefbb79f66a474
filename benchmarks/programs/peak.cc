// Prints one core's peak rate of float32 operations. The best of many short rounds leaves out other tenants.

#include <cstdio>
#include <ctime>

typedef float Vec __attribute__((vector_size(__BIGGEST_ALIGNMENT__)));

constexpr int kSums = 12;  // so many independent ones keep every multiply-add unit busy
constexpr int kSteps = 500000;

static double now() {
  timespec time;
  clock_gettime(CLOCK_MONOTONIC, &time);
  return time.tv_sec + 1e-9 * time.tv_nsec;
}

int main(int count, char**) {
  double best = 0;
  Vec sums[kSums], factor = Vec{} + 0.5f * count;
  for (int i = 0; i < kSums; ++i) sums[i] = factor * float(i);
  for (int round = 0; round < 200; ++round) {
    const double start = now();
    for (int step = 0; step < kSteps; ++step)
#pragma GCC unroll 12
      for (Vec& sum : sums) sum = sum * factor + factor;
    const double rate = 2.0 * kSteps * (sizeof sums / sizeof(float)) / (now() - start);
    if (rate > best) best = rate;
  }
  for (Vec sum : sums) factor += sum;
  std::printf("%f %f\n", best, factor[0]);  // the second number keeps the compiler from dropping the work
}
