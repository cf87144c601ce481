// Prints, as JSON, what all cores together can do at best: float32 operations a second in a loop
// of fused multiply-adds on registers, and bytes a second over each of several amounts of memory.
#include <omp.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#if defined(__AVX512F__)
enum { BYTES = 64, CHAINS = 24 };
#elif defined(__AVX__)
enum { BYTES = 32, CHAINS = 12 };
#elif defined(__aarch64__)
enum { BYTES = 16, CHAINS = 24 };
#else
enum { BYTES = 16, CHAINS = 12 };
#endif
enum { STEPS = 200000, STREAMS = 4, LARGEST = 1 << 28 };
typedef float vector __attribute__((vector_size(BYTES)));

static volatile float one = 1, sink;
static char *memory;

static void multiply_and_add(char *unused, long steps) {
  vector sums[CHAINS], a = one - (vector){0}, b = one / 2 - (vector){0};
  for (int i = 0; i < CHAINS; i++) sums[i] = one * i - (vector){0};
  for (long step = 0; step < steps; step++) {
#pragma GCC unroll 24
    for (int i = 0; i < CHAINS; i++) sums[i] = sums[i] * b + a;
  }
  for (int i = 0; i < CHAINS; i++) sink = sums[i][0] + sums[i][BYTES / 4 - 1];
}

// Several streams keep more loads in flight than one.
static void read_all(char *start, long bytes) {
  vector sums[STREAMS] = {0}, *x = (vector *)start;
  long count = bytes / BYTES / STREAMS;
  for (long i = 0; i < count; i++) {
#pragma GCC unroll 4
    for (int j = 0; j < STREAMS; j++) sums[j] += x[j * count + i];
  }
  for (int j = 0; j < STREAMS; j++) sink = sums[j][0] + sums[j][BYTES / 4 - 1];
}

static void copy_half(char *start, long bytes) { memcpy(start + bytes / 2, start, bytes / 2); }

// The least time in which every thread does `work` on its own `each` bytes.
static double best(void (*work)(char *, long), long each, long repeats, double seconds) {
  double least = 1e9, end = omp_get_wtime() + seconds, start;
  for (int i = 0; (start = omp_get_wtime()) < end || i < 3; i++) {
#pragma omp parallel
    for (long j = 0; j < repeats; j++) work(memory + omp_get_thread_num() * each, each);
    double taken = (omp_get_wtime() - start) / repeats;
    if (taken < least) least = taken;
  }
  return least;
}

int main(void) {
  int threads = omp_get_max_threads();
  if (!(memory = aligned_alloc(4096, LARGEST))) return 1;
  memset(memory, 1, LARGEST);
  double flops = 2.0 * threads * STEPS * CHAINS * BYTES / 4;
  printf("{\"flops\": %g, \"bandwidths\": [", flops / best(multiply_and_add, STEPS, 1, 0.3));
  for (long bytes = 1 << 20; bytes <= LARGEST; bytes *= 2) {
    long each = bytes / threads / 4096 * 4096, repeats = (1 << 24) / bytes + 1;
    double read = best(read_all, each, repeats, 0.02), copy = best(copy_half, each, repeats, 0.02);
    double rate = each * threads / (read < copy ? read : copy);
    printf("[%ld, %g]%s", bytes, rate, bytes < LARGEST ? ", " : "]}\n");
  }
}
