// Picks each call's kernel for its pack and its G, and launches it.
#pragma once

#include "forward.cuh"
#include "input_gradient.cuh"
#include "weight_gradient.cuh"

namespace nptn {

// A device buffer, which becomes whichever pointer a kernel takes.
struct Buffer {
  void* data;

  template <typename T>
  operator T*() const {
    return static_cast<T*>(data);
  }
};

// Launches enough blocks of `threads` for `tasks`, of which a block takes `each`.
template <typename... Parameters, typename... Arguments>
cudaError_t Launch(void (*kernel)(Parameters...), int64_t tasks, int each, int threads,
                   cudaStream_t stream, Arguments... arguments) {
  const int64_t blocks = (tasks + each - 1) / each;
  if (blocks == 0) return cudaSuccess;
  if (blocks * each > INT32_MAX) return cudaErrorInvalidConfiguration;
  cudaLaunchConfig_t config = {};
  config.gridDim = dim3(unsigned(blocks)), config.blockDim = dim3(threads), config.stream = stream;
  return cudaLaunchKernelEx(&config, kernel, Parameters(arguments)...);
}

// Calls launch(Code(), Constant<P>()), with the smallest Code that holds a group's winners.
template <typename Body>
cudaError_t WithTypes(const Layout& l, Body launch) {
  const auto with_pack = [&](auto code) {
    return l.pack == 4 ? launch(code, Constant<4>()) : launch(code, Constant<1>());
  };
  if (l.transforms <= 4) return with_pack(uint8_t());
  return l.transforms <= 16 ? with_pack(uint16_t()) : with_pack(uint32_t());
}

template <bool kReplay>
cudaError_t LaunchForward(const Layout& l, cudaStream_t stream, Buffer x, Buffer weights,
                          Buffer winners, bool with_bias, Buffer y) {
  const int64_t tasks = int64_t(l.problems) * CeilDiv(l.out_packs, kWarp) * l.groups;
  return WithTypes(l, [&](auto code, auto pack) {
    return Launch(Forward<decltype(code), decltype(pack)::value, kReplay>, tasks,
                  kForwardWarps / l.slices, kForwardWarps * kWarp, stream, l, x, weights, winners,
                  with_bias, y);
  });
}

inline cudaError_t LaunchInputGradient(const Layout& l, cudaStream_t stream, Buffer weights,
                                       Buffer dy, Buffer winners, Buffer dx) {
  const int64_t tasks =
      int64_t(l.problems) * CeilDiv(l.in_packs, kWarp) * CeilDiv(l.inputs, kGatherChannels);
  return WithTypes(l, [&](auto code, auto pack) {
    constexpr int P = decltype(pack)::value;
    const auto launch = [&](auto kernel) {
      return Launch(kernel, tasks, kGatherThreads / kWarp, kGatherThreads, stream, l, weights, dy,
                    winners, dx);
    };
    return l.transforms == 1 ? launch(InputGradient<uint8_t, P, true>)
                             : launch(InputGradient<decltype(code), P, false>);
  });
}

template <typename Code, int P, int W>
cudaError_t LaunchCorrelation(const Layout& l, cudaStream_t stream, Buffer x, Buffer dy,
                              Buffer winners, bool with_bias, Buffer sums) {
  const int64_t tasks = int64_t(l.problems) * l.splits * l.inputs * l.groups *
                        CeilDiv(l.transforms, W) * CeilDiv(l.taps + 1, TapsAtOnce(l.taps));
  const auto kernel = l.taps == 1 ? WeightGradient<Code, P, W, TapsAtOnce(1)>
                                  : WeightGradient<Code, P, W, TapsAtOnce(2)>;
  return Launch(kernel, tasks, kCorrelateWarps, kCorrelateWarps * kWarp, stream, l, x, dy, winners,
                with_bias, sums);
}

inline cudaError_t LaunchWeightGradient(const Layout& l, cudaStream_t stream, Buffer x, Buffer dy,
                                        Buffer winners, bool with_bias, Buffer sums) {
  const int width = CeilDiv(l.transforms, CeilDiv(l.transforms, kChunk));
  return WithTypes(l, [&](auto code, auto pack) {
    using Code = decltype(code);
    constexpr int P = decltype(pack)::value;
    const auto launch = width == 1   ? LaunchCorrelation<uint8_t, P, 1>
                        : width == 2 ? LaunchCorrelation<uint8_t, P, 2>
                        : width == 3 ? LaunchCorrelation<Code, P, 3>
                                     : LaunchCorrelation<Code, P, 4>;
    return launch(l, stream, x, dy, winners, with_bias, sums);
  });
}

}  // namespace nptn
