// The gradient of the weights, given the winners. Sums are added in a fixed order, with no atomics.
#pragma once

#include "layout.cuh"

namespace nptn {

constexpr int kCorrelateWarps = 4;

// Taps that a warp takes. With the bias, 1x1 has 2 taps, 3x3 has 10 and 7x7 has 50.
__host__ __device__ constexpr int TapsAtOnce(int taps) { return taps == 1 ? 2 : 5; }

// A warp takes T taps of W filters of one group of nodes, over one split of the pixels. Each lane
// multiplies x by dy, masked for each filter, and at the end the lanes are added.
// `sums` is (splits, *weights).
template <typename Code, int P, int W, int T>
__global__ void __launch_bounds__(kCorrelateWarps * kWarp, W < 4 ? 3 : 2)
    WeightGradient(const Layout l, const Pack<float, P>* __restrict__ x,
                   const Pack<float, P>* __restrict__ dy, const Pack<Code, P>* __restrict__ winners,
                   bool with_bias, float* __restrict__ sums) {
  const int warp = threadIdx.x / kWarp, lane = threadIdx.x % kWarp;
  int64_t problem = int64_t(blockIdx.x) * kCorrelateWarps + warp;
  const int first_tap = Peel(problem, CeilDiv(l.taps + 1, T)) * T;
  const int first_filter = Peel(problem, CeilDiv(l.transforms, W)) * W;
  const int group = Peel(problem, l.groups), m = Peel(problem, l.inputs);
  const int split = Peel(problem, l.splits);
  const bool active = problem < l.problems;

  // The bias is a tap that lies outside every image, where it finds ones.
  int down[T], across[T];
  float outside[T];
  NPTN_UNROLL for (int t = 0; t < T; ++t) {
    const int tap = first_tap + t;
    down[t] = tap < l.taps ? l.rows.Source(0, tap / l.columns.window) : l.rows.inputs;
    across[t] = l.columns.Source(0, tap % l.columns.window);
    outside[t] = tap == l.taps && with_bias;
  }

  float sum[T][W][kGroup] = {};
  const int share = CeilDiv(CeilDiv(l.out_packs, kWarp), l.splits) * kWarp;
  const int begin = split * share + lane;
  const int end = !active ? 0 : (split + 1) * share < l.out_packs ? (split + 1) * share : l.out_packs;
  const int64_t plane = l.InPlane(problem, m), codes = l.Winners(problem, m, group);
  const int64_t gradients = l.OutPlane(problem, group * kGroup);
  const Place step = Place::Of(kWarp, l.columns.outputs, l.packs);
  Place place = Place::Of(begin, l.columns.outputs, l.packs);
  for (int at = begin; at < end; at += kWarp, place.Advance(step, l.columns.outputs, l.packs)) {
    Pack<float, P> value[T], gradient[kGroup] = {};
    NPTN_UNROLL for (int t = 0; t < T; ++t) {
      const int row = place.row * l.rows.stride + down[t];
      const int column = place.column * l.columns.stride + across[t];
      NPTN_UNROLL for (int p = 0; p < P; ++p) value[t].at[p] = outside[t];
      if (l.rows.Holds(row) && l.columns.Holds(column)) {
        value[t] = x[plane + (row * l.columns.inputs + column) * l.packs + place.pack];
      }
    }
    NPTN_UNROLL for (int n = 0; n < kGroup; ++n) {
      if (group * kGroup + n < l.outputs) gradient[n] = dy[gradients + int64_t(n) * l.out_packs + at];
    }
    Pack<Code, P> code = {};
    if constexpr (W > 1) code = winners[codes + at];
    NPTN_UNROLL for (int p = 0; p < P; ++p) {
      NPTN_UNROLL for (int n = 0; n < kGroup; ++n) {
        const unsigned winner = WinnerOf<Code>(code.at[p], n) - (sizeof(Code) > 1) * first_filter;
        NPTN_UNROLL for (int w = 0; w < W; ++w) {
          const float masked = winner == w ? gradient[n].at[p] : 0.0f;
          NPTN_UNROLL for (int t = 0; t < T; ++t) {
            sum[t][w][n] = fmaf(value[t].at[p], masked, sum[t][w][n]);
          }
        }
      }
    }
  }

  // Two taps at a time, each lane adds up one sum of all lanes. The spare column spreads the banks.
  constexpr int kEach = W * kGroup;
  __shared__ float by_lane[kCorrelateWarps][2 * kEach][kWarp + 1];
  const int64_t filters = l.Filters(split * int64_t(l.problems) + problem, m, group);
  NPTN_UNROLL for (int pair = 0; pair < T; pair += 2) {
    if (pair > 0) __syncthreads();
    NPTN_UNROLL for (int i = 0; i < 2 * kEach; ++i) {
      const int t = pair + i / kEach;
      if (t < T) by_lane[warp][i][lane] = sum[t][i % kEach / kGroup][i % kGroup];
    }
    __syncthreads();
    const int t = pair + lane / kEach, g = first_filter + lane % kEach / kGroup;
    if (active && lane < 2 * kEach && t < T && first_tap + t <= l.taps && g < l.transforms) {
      float total = 0;
      NPTN_UNROLL for (int other = 0; other < kWarp; ++other) total += by_lane[warp][lane][other];
      sums[(filters + (first_tap + t) * l.transforms + g) * kGroup + lane % kGroup] = total;
    }
  }
}

}  // namespace nptn
