// Picks each call's kernel on the tensor cores for its G and its window, and launches it.
#pragma once

#include <algorithm>

#include "launch.cuh"
#include "tf32_forward.cuh"
#include "tf32_input_gradient.cuh"
#include "tf32_weight_gradient.cuh"

namespace nptn::tf32 {

// Calls launch(Code(), Constant<W>()). G is up to 16, and is taken W filters at a time.
template <typename Body>
cudaError_t WithFilters(const Layout& l, Body launch) {
  switch (l.transforms) {
    case 1: return launch(uint8_t(), Constant<1>());
    case 2: return launch(uint8_t(), Constant<2>());
    case 3: return launch(uint8_t(), Constant<3>());
    case 4: return launch(uint8_t(), Constant<4>());
    case 5: case 6: case 9: return launch(uint16_t(), Constant<3>());
    default: return launch(uint16_t(), Constant<4>());
  }
}

// Calls launch(Code(), Constant<W>(), Constant<T>()), where a warp takes 8 * T rows.
template <typename Body>
cudaError_t WithFiltersAndTaps(const Layout& l, Body launch) {
  return WithFilters(l, [&](auto code, auto width) {
    return RowsOf(l.taps) <= 2 * kSide ? launch(code, width, Constant<2>())
                                       : launch(code, width, Constant<4>());
  });
}

template <bool kReplay>
cudaError_t LaunchForward(const Layout& l, cudaStream_t stream, Buffer x, Buffer weights,
                          Buffer winners, bool with_bias, Buffer y) {
  const int64_t tasks = int64_t(l.problems) * CeilDiv(l.out_packs, kSide) * l.tiles;
  return WithFilters(l, [&](auto code, auto width) {
    return Launch(Forward<decltype(code), decltype(width)::value, kReplay>, tasks,
                  kForwardWarps / l.slices, kForwardThreads, stream, l, x, weights, winners,
                  with_bias, y);
  });
}

// `by_tap` is scratch space for `l.planes_at_once` planes.
inline cudaError_t LaunchInputGradient(const Layout& l, cudaStream_t stream, Buffer weights,
                                       Buffer dy, Buffer winners, Buffer dx, Buffer by_tap) {
  return WithFiltersAndTaps(l, [&](auto code, auto width, auto taps) {
    constexpr int W = decltype(width)::value, T = decltype(taps)::value;
    const int all_bundles = l.problems * CeilDiv(l.inputs, kBundle);
    const int at_once = l.planes_at_once / kBundle;
    const int64_t tasks = int64_t(CeilDiv(l.out_packs, kSide)) * CeilDiv(l.taps, T * kSide);
    for (int first = 0; first < all_bundles; first += at_once) {
      const int64_t bundles = std::min(at_once, all_bundles - first);
      cudaError_t status =
          Launch(Spread<decltype(code), W, T>, bundles * tasks, kSpreadWarps, kSpreadWarps * kWarp,
                 stream, l, first, bundles, weights, dy, winners, by_tap);
      if (status != cudaSuccess) return status;
      status = Launch(Fold, bundles * kBundle * l.in_packs, kFoldThreads, kFoldThreads, stream, l,
                      first, bundles, by_tap, dx);
      if (status != cudaSuccess) return status;
    }
    return cudaSuccess;
  });
}

inline cudaError_t LaunchWeightGradient(const Layout& l, cudaStream_t stream, Buffer x, Buffer dy,
                                        Buffer winners, bool with_bias, Buffer sums) {
  return WithFiltersAndTaps(l, [&](auto code, auto width, auto taps) {
    constexpr int W = decltype(width)::value, T = decltype(taps)::value;
    constexpr int C = T == 2 ? kBundle : 1;  // The registers hold no bundle of large filters.
    const int64_t tasks = int64_t(l.problems) * l.splits * CeilDiv(l.inputs, C) * l.tiles *
                          CeilDiv(l.transforms, W) * CeilDiv(RowsOf(l.taps), T * kSide);
    return Launch(WeightGradient<decltype(code), W, T, C>, tasks, kCorrelateWarps / l.sharers,
                  kCorrelateThreads, stream, l, x, dy, winners, with_bias, sums);
  });
}

}  // namespace nptn::tf32
