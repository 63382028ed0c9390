// Stands in for CUDA's header, so that a C++ compiler runs the kernel's own source on the CPU.
//
// Blocks run one after another, last first. Under a sanitizer a block's threads are real threads,
// which only __syncthreads and a warp's products order. Otherwise they are coroutines, which is far
// quicker.
#pragma once

#undef _FORTIFY_SOURCE  // It forbids a longjmp to another stack.

#include <pthread.h>
#include <setjmp.h>
#include <ucontext.h>

#include <cmath>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <functional>
#include <mutex>
#include <thread>
#include <vector>

#define __global__
#define __host__
#define __device__
#define __forceinline__ inline
#define __launch_bounds__(...)
#define __shared__ static

struct dim3 {
  unsigned x;
  dim3(unsigned x = 0) : x(x) {}
};
using cudaStream_t = struct EmulatedStream*;
enum cudaError_t { cudaSuccess, cudaErrorInvalidConfiguration };
struct cudaLaunchConfig_t {
  dim3 gridDim, blockDim;
  cudaStream_t stream;
};
inline const char* cudaGetErrorString(cudaError_t) { return "invalid configuration"; }

static thread_local dim3 threadIdx, blockIdx;

namespace emulator {

constexpr unsigned kMostThreads = 1024, kLanes = 32;
static std::mutex one_launch;  // Shared memory is static.

#if defined(__SANITIZE_THREAD__) || defined(__SANITIZE_ADDRESS__)

// They take turns. With one, ThreadSanitizer would order a thread that is late to leave it after
// those that have already come to it again, and so miss races between them.
static pthread_barrier_t barriers[2];
static thread_local unsigned barriers_passed;

static void Synchronize() { pthread_barrier_wait(&barriers[barriers_passed++ % 2]); }

static pthread_barrier_t warp_barriers[kMostThreads / kLanes];

static void SynchronizeWarp() { pthread_barrier_wait(&warp_barriers[threadIdx.x / kLanes]); }

static void RunGrid(unsigned blocks, unsigned threads, const std::function<void()>& kernel) {
  for (pthread_barrier_t& barrier : barriers) pthread_barrier_init(&barrier, nullptr, threads);
  for (pthread_barrier_t& barrier : warp_barriers) pthread_barrier_init(&barrier, nullptr, kLanes);
  std::vector<std::thread> running;
  for (unsigned thread = 0; thread < threads; ++thread) {
    running.emplace_back([=, &kernel] {
      for (unsigned block = blocks; block-- > 0; Synchronize()) {
        threadIdx = thread, blockIdx = block;
        kernel();
      }
    });
  }
  for (std::thread& thread : running) thread.join();
  for (pthread_barrier_t& barrier : barriers) pthread_barrier_destroy(&barrier);
  for (pthread_barrier_t& barrier : warp_barriers) pthread_barrier_destroy(&barrier);
}

#else

struct Coroutine {
  jmp_buf resume;
  std::vector<char> stack;
  bool finished, in_product;
};
static Coroutine coroutines[kMostThreads];
static jmp_buf scheduler;
static const std::function<void()>* current_kernel;

static void Synchronize() {
  if (!_setjmp(coroutines[threadIdx.x].resume)) _longjmp(scheduler, 1);
}

static void SynchronizeWarp() {
  coroutines[threadIdx.x].in_product = true;
  Synchronize();
}

static void RunKernelForever() {
  for (;; Synchronize()) {
    (*current_kernel)();
    coroutines[threadIdx.x].finished = true;
  }
}

// Runs the thread until its next barrier or its end.
__attribute__((noinline)) static void Resume(Coroutine& coroutine) {
  if (_setjmp(scheduler)) return;
  if (!coroutine.stack.empty()) _longjmp(coroutine.resume, 1);
  coroutine.stack.resize(1 << 16);
  ucontext_t start;
  getcontext(&start);
  start.uc_stack = {coroutine.stack.data(), 0, coroutine.stack.size()};
  makecontext(&start, RunKernelForever, 0);
  setcontext(&start);
}

// Runs a warp until its block's next barrier, and returns how many of its threads have ended.
static unsigned RunWarp(unsigned first_thread) {
  for (;;) {
    unsigned finished = 0, in_product = 0;
    for (unsigned thread = first_thread; thread < first_thread + kLanes; ++thread) {
      Coroutine& coroutine = coroutines[thread];
      threadIdx = thread, coroutine.finished = coroutine.in_product = false;
      Resume(coroutine);
      finished += coroutine.finished, in_product += coroutine.in_product;
    }
    if (!in_product) return finished;
    if (in_product < kLanes) fputs("some lanes of a warp missed a product\n", stderr), abort();
  }
}

static void RunGrid(unsigned blocks, unsigned threads, const std::function<void()>& kernel) {
  current_kernel = &kernel;
  for (unsigned block = blocks; block-- > 0;) {
    blockIdx = block;
    for (unsigned finished = 0; finished < threads;) {
      if (finished) fputs("some threads of a block missed a barrier\n", stderr), abort();
      for (unsigned thread = 0; thread < threads; thread += kLanes) finished += RunWarp(thread);
    }
  }
}

#endif

// A warp's operands. Products take the two sets in turns, so that each needs only one barrier.
static struct Operands {
  float a[16][8], b[8][8];
} operands[kMostThreads / kLanes][2];
static unsigned products_made[kMostThreads];

inline float CutToTf32(float value) {
  unsigned bits;
  memcpy(&bits, &value, sizeof bits);
  bits &= ~0u << 13;
  memcpy(&value, &bits, sizeof bits);
  return value;
}

}  // namespace emulator

inline int min(int a, int b) { return a < b ? a : b; }

// These stand in for instructions.cuh.
template <typename T>
const T* Pinned(const T* pointer) {
  return pointer;
}

inline unsigned Opaque(unsigned word) { return word; }

inline float MaxOrNan(float a, float b) { return a > b || a != a ? a : b; }

inline void MultiplyTiles(const float (&a)[4], const float (&b)[2], float& c0, float& c1, float& c2,
                          float& c3) {
  using namespace emulator;
  const unsigned thread = threadIdx.x, quad = thread % kLanes / 4, member = thread % 4;
  Operands& all = operands[thread / kLanes][products_made[thread]++ % 2];
  for (int i = 0; i < 4; ++i) all.a[quad + i % 2 * 8][member + i / 2 * 4] = CutToTf32(a[i]);
  for (int i = 0; i < 2; ++i) all.b[member + i * 4][quad] = CutToTf32(b[i]);
  SynchronizeWarp();
  float* const c[] = {&c0, &c1, &c2, &c3};
  for (int i = 0; i < 4; ++i) {
    for (int k = 0; k < 8; ++k) *c[i] += all.a[quad + i / 2 * 8][k] * all.b[k][2 * member + i % 2];
  }
}

inline void MultiplyHalfTiles(const float (&a)[2], float b, float& c0, float& c1, float& c2,
                              float& c3) {
  MultiplyTiles({a[0], a[1], 0, 0}, {b, 0}, c0, c1, c2, c3);
}

#define __syncthreads() emulator::Synchronize()

template <typename... Parameters, typename... Arguments>
cudaError_t cudaLaunchKernelEx(const cudaLaunchConfig_t* config, void (*kernel)(Parameters...),
                               Arguments... arguments) {
  const unsigned blocks = config->gridDim.x, threads = config->blockDim.x;
  if (!blocks || !threads || threads % emulator::kLanes || threads > emulator::kMostThreads) {
    return cudaErrorInvalidConfiguration;
  }
  const std::lock_guard<std::mutex> lock(emulator::one_launch);
  emulator::RunGrid(blocks, threads, [&] { kernel(arguments...); });
  return cudaSuccess;
}

// XLA's CPU back end has no stream to give to a handler.
#if __has_include("xla/ffi/api/ffi.h")
#include "xla/ffi/api/ffi.h"

template <>
struct xla::ffi::CtxDecoding<xla::ffi::PlatformStream<cudaStream_t>> {
  using Type = cudaStream_t;

  template <typename... Ignored>
  static std::optional<Type> Decode(Ignored&&...) {
    return Type{};
  }
};
#endif
