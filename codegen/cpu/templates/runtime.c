// Runs a plan's launches on a pool of threads. How tasks are shared out never changes a result.
// The pool is not OpenMP's, because that one hangs in a child after fork.

#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdint.h>
#include <stdlib.h>
#include <time.h>

enum { MAX_THREADS = 256, SLICES_PER_THREAD = 8, MOST_SCRATCH_KEPT = 16 << 20 };
static const double SPIN_SECONDS = 200e-6;

// The bytes in a vector register, and how many there are.
#if defined(__AVX512F__)
const int vector_bytes = 64, vector_registers = 32;
#elif defined(__AVX__)
const int vector_bytes = 32, vector_registers = 16;
#elif defined(__aarch64__)
const int vector_bytes = 16, vector_registers = 32;
#else
const int vector_bytes = 16, vector_registers = 16;
#endif

typedef void Kernel(const void *args, char *const *buffers, int64_t first, int64_t last,
                    int64_t phase, char *scratch);

// One phase of a run of tasks. `slices` is the most parts that the work is worth cutting into.
typedef struct {
  Kernel *kernel;
  const void *args;
  int64_t tasks, slices, phase, scratch_bytes, first_task;
} Launch;

typedef struct {
  const Launch *launch;
  char *const *buffers;
  int64_t slices, threads;
} Job;

static struct {
  pthread_mutex_t in_use, sleep;
  pthread_cond_t wake;
  int workers;
  Job job;
  _Alignas(64) atomic_long generation, sleepers, threads;
  _Alignas(64) atomic_long finished, failed;
  // The slices that each thread has left. It starts on its own, whose data it may still have in
  // cache, and then helps the others.
  struct {
    _Alignas(64) atomic_long count;
  } left[MAX_THREADS];
} pool;

static void reset_pool(void) {
  pool = (__typeof__(pool)){.in_use = PTHREAD_MUTEX_INITIALIZER,
                            .sleep = PTHREAD_MUTEX_INITIALIZER,
                            .wake = PTHREAD_COND_INITIALIZER};
}

static pthread_key_t freed_at_exit;

__attribute__((constructor)) static void set_up(void) {
  pthread_key_create(&freed_at_exit, free);
  reset_pool();
  pthread_atfork(NULL, NULL, reset_pool);
}

static double now(void) {
  struct timespec time;
  clock_gettime(CLOCK_MONOTONIC, &time);
  return time.tv_sec + time.tv_nsec * 1e-9;
}

// Rounding and flush-to-zero are settings of each thread, which PyTorch or any library built with
// -ffast-math may have changed. Writing the register is slow, so it is written only if it differs.
#if defined(__x86_64__)
// MXCSR, less the exception flags in its low six bits.
enum { IEEE_MODE = 0x1f80 };
static uint64_t float_mode(void) { return __builtin_ia32_stmxcsr() & ~0x3fu; }
static void set_float_mode(uint64_t mode) { __builtin_ia32_ldmxcsr(mode); }
#elif defined(__aarch64__)
enum { IEEE_MODE = 0 };
static uint64_t float_mode(void) {
  uint64_t mode;
  __asm__ volatile("mrs %0, fpcr" : "=r"(mode));
  return mode;
}
static void set_float_mode(uint64_t mode) { __asm__ volatile("msr fpcr, %0" ::"r"(mode)); }
#else
enum { IEEE_MODE = 0 };
static uint64_t float_mode(void) { return IEEE_MODE; }
static void set_float_mode(uint64_t mode) {}
#endif

// A thread keeps its scratch space, because fresh pages cost more than most kernels do.
static _Thread_local struct {
  char *memory;
  int64_t bytes;
} scratch;

static int resize_scratch(int64_t bytes) {
  free(scratch.memory);
  scratch.memory = bytes ? malloc(bytes + 64) : NULL;
  scratch.bytes = scratch.memory ? bytes : 0;
  pthread_setspecific(freed_at_exit, scratch.memory);
  return scratch.bytes == bytes;
}

static int run_slice(const Job *job, int64_t slice) {
  const Launch *launch = job->launch;
  if (launch->scratch_bytes > scratch.bytes && !resize_scratch(launch->scratch_bytes)) return 1;
  const uint64_t mode = float_mode();
  if (mode != IEEE_MODE) set_float_mode(IEEE_MODE);
  launch->kernel(launch->args, job->buffers,
                 launch->first_task + launch->tasks * slice / job->slices,
                 launch->first_task + launch->tasks * (slice + 1) / job->slices, launch->phase,
                 (char *)(((uintptr_t)scratch.memory + 63) & ~(uintptr_t)63));
  if (mode != IEEE_MODE) set_float_mode(mode);
  if (scratch.bytes > MOST_SCRATCH_KEPT) resize_scratch(0);
  return 0;
}

static int64_t first_slice(const Job *job, int64_t thread) {
  return job->slices * thread / job->threads;
}

// The job is read only after a slice is claimed, and it cannot change until that slice is done.
static void work(long self) {
  const long threads = pool.threads;
  for (long i = 0; i < threads; i++) {
    const long owner = (self + i) % threads;
    while (pool.left[owner].count > 0) {
      const long left = atomic_fetch_sub(&pool.left[owner].count, 1);
      if (left <= 0) break;
      if (run_slice(&pool.job, first_slice(&pool.job, owner + 1) - left)) pool.failed = 1;
      pool.finished++;
    }
  }
}

static void *worker(void *self) {
  for (long seen = 0;;) {
    const double patience = now() + SPIN_SECONDS;
    while (pool.generation == seen && now() < patience) {
    }
    if (pool.generation == seen) {
      pthread_mutex_lock(&pool.sleep);
      pool.sleepers++;
      while (pool.generation == seen) pthread_cond_wait(&pool.wake, &pool.sleep);
      pool.sleepers--;
      pthread_mutex_unlock(&pool.sleep);
    }
    seen = pool.generation;
    if ((long)self < pool.threads) work((long)self);
  }
  return NULL;
}

// Kernels keep tiles on the stack, and some systems give a new thread very little of it.
static int start_worker(long number) {
  pthread_t thread;
  pthread_attr_t attributes;
  pthread_attr_init(&attributes);
  pthread_attr_setstacksize(&attributes, 8 << 20);
  pthread_attr_setdetachstate(&attributes, PTHREAD_CREATE_DETACHED);
  const int started = pthread_create(&thread, &attributes, worker, (void *)number) == 0;
  pthread_attr_destroy(&attributes);
  return started;
}

static int run_on_pool(Job job) {
  while (pool.workers + 1 < job.threads && start_worker(pool.workers + 1)) pool.workers++;
  pool.job = job;
  pool.finished = pool.failed = 0;
  pool.threads = job.threads;
  for (long t = 0; t < job.threads; t++) {
    pool.left[t].count = first_slice(&job, t + 1) - first_slice(&job, t);
  }
  pool.generation++;
  if (pool.sleepers) {
    pthread_mutex_lock(&pool.sleep);
    pthread_cond_broadcast(&pool.wake);
    pthread_mutex_unlock(&pool.sleep);
  }
  work(0);
  for (long spins = 0; pool.finished < job.slices; spins++) {
    if (spins > 20000) sched_yield();
  }
  return pool.failed;
}

static int64_t smaller(int64_t a, int64_t b) { return a < b ? a : b; }

static int run_launch(const Launch *launch, char *const *buffers, int64_t threads) {
  threads = smaller(smaller(threads, MAX_THREADS), launch->slices);
  // While another caller has the pool, this one works alone.
  if (threads < 2 || pthread_mutex_trylock(&pool.in_use)) {
    return run_slice(&(Job){launch, buffers, 1, 1}, 0);
  }
  const int64_t slices = smaller(launch->slices / threads, SLICES_PER_THREAD) * threads;
  const int failed = run_on_pool((Job){launch, buffers, slices, threads});
  pthread_mutex_unlock(&pool.in_use);
  return failed;
}

// `arrays` holds the addresses of NumPy arrays, whose data pointer lies `header` bytes in, and is
// overwritten with those pointers. After `patience` seconds it stops early, so that the caller can
// handle signals. Returns how many launches are left, or -1 if scratch memory ran out.
int64_t run(const Launch *launches, int64_t count, char **arrays, int64_t array_count,
            int64_t header, int64_t threads, double *seconds, double patience) {
  for (int64_t i = 0; i < array_count; i++) arrays[i] = *(char **)(arrays[i] + header);
  const double start = count > 1 || seconds ? now() : 0;
  double elapsed = 0;
  for (int64_t i = 0; i < count; i++) {
    if (elapsed > patience) return count - i;
    if (run_launch(&launches[i], arrays, threads)) return -1;
    const double before = elapsed;
    if (i + 1 < count || seconds) elapsed = now() - start;
    if (seconds) seconds[i] = elapsed - before;
  }
  return 0;
}
