// Stands in for CUDA's header, so that a C++ compiler runs the kernel's own source on the CPU.
//
// Blocks run one after another, last first. Under a sanitizer a block's threads are real threads,
// which only __syncthreads orders. Otherwise they are coroutines, which is far quicker.
#pragma once

#undef _FORTIFY_SOURCE  // It forbids a longjmp to another stack.

#include <pthread.h>
#include <setjmp.h>
#include <ucontext.h>

#include <cmath>
#include <cstdio>
#include <cstdlib>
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

constexpr unsigned kMostThreads = 1024;
static std::mutex one_launch;  // Shared memory is static.

#if defined(__SANITIZE_THREAD__) || defined(__SANITIZE_ADDRESS__)

// They take turns. With one, ThreadSanitizer would order a thread that is late to leave it after
// those that have already come to it again, and so miss races between them.
static pthread_barrier_t barriers[2];
static thread_local unsigned barriers_passed;

static void Synchronize() { pthread_barrier_wait(&barriers[barriers_passed++ % 2]); }

static void RunGrid(unsigned blocks, unsigned threads, const std::function<void()>& kernel) {
  for (pthread_barrier_t& barrier : barriers) pthread_barrier_init(&barrier, nullptr, threads);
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
}

#else

struct Coroutine {
  jmp_buf resume;
  std::vector<char> stack;
  bool finished;
};
static Coroutine coroutines[kMostThreads];
static jmp_buf scheduler;
static const std::function<void()>* current_kernel;

static void Synchronize() {
  if (!_setjmp(coroutines[threadIdx.x].resume)) _longjmp(scheduler, 1);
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

static void RunGrid(unsigned blocks, unsigned threads, const std::function<void()>& kernel) {
  current_kernel = &kernel;
  for (unsigned block = blocks; block-- > 0;) {
    for (unsigned finished = 0; finished < threads;) {
      if (finished) fputs("some threads of a block missed a barrier\n", stderr), abort();
      for (unsigned thread = 0; thread < threads; ++thread) {
        threadIdx = thread, blockIdx = block;
        coroutines[thread].finished = false;
        Resume(coroutines[thread]);
        finished += coroutines[thread].finished;
      }
    }
  }
}

#endif

}  // namespace emulator

#define __syncthreads() emulator::Synchronize()

template <typename... Parameters, typename... Arguments>
cudaError_t cudaLaunchKernelEx(const cudaLaunchConfig_t* config, void (*kernel)(Parameters...),
                               Arguments... arguments) {
  const unsigned blocks = config->gridDim.x, threads = config->blockDim.x;
  if (!blocks || !threads || threads > emulator::kMostThreads) return cudaErrorInvalidConfiguration;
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
