// The gradient of the weights on the tensor cores. Sums are added in a fixed order.
#pragma once

#include "tf32_layout.cuh"

namespace nptn::tf32 {

constexpr int kCorrelateWarps = 4;
constexpr int kCorrelateThreads = kCorrelateWarps * kWarp;
constexpr int kStep = 4;  // packs that a warp multiplies at once

// A warp takes 8 * T taps of W filters of one tile of nodes, over its share of one split of the
// pixels. A is dy, masked for one filter: its rows are the even and then the odd channels, and its
// columns two images of each pack. `sums` is (splits, *weights).
template <typename Code, int W, int T>
__global__ void __launch_bounds__(kCorrelateThreads, W * T <= 12 ? 3 : 2)
    WeightGradient(const Layout l, const Images* __restrict__ x, const Images* __restrict__ dy,
                   const Winners<Code>* __restrict__ winners, bool with_bias,
                   Pair* __restrict__ sums) {
  const Lane lane = Lane::Own();
  const int sharer = lane.warp % l.sharers;
  unsigned problem = blockIdx.x * (kCorrelateWarps / l.sharers) + lane.warp / l.sharers;
  const int first_tap = Peel(problem, CeilDiv(l.taps + 1, T * kSide)) * T * kSide;
  const int first = sizeof(Code) == 1 ? 0 : Peel(problem, CeilDiv(l.transforms, W)) * W;
  const int m = Peel(problem, l.inputs), tile = Peel(problem, l.tiles);
  const int split = Peel(problem, l.splits);
  const bool active = problem < l.problems;

  // The bias is a tap that lies outside every image, where it finds ones.
  int down[T], across[T];
  float outside[T];
  NPTN_UNROLL for (int t = 0; t < T; ++t) {
    const int tap = first_tap + t * kSide + lane.quad;
    down[t] = tap < l.taps ? l.rows.Source(0, tap / l.columns.window) : l.rows.inputs;
    across[t] = l.columns.Source(0, tap % l.columns.window);
    outside[t] = tap == l.taps && with_bias;
  }

  const int stride = kStep * l.sharers, channel = tile * kTile + 2 * lane.quad;
  const int share = CeilDiv(CeilDiv(l.out_packs, stride), l.splits) * stride;
  const int begin = split * share + sharer * kStep;
  const int end = active ? min((split + 1) * share, l.out_packs) : 0;
  x = Pinned(x + l.InPlane(problem, m));
  const Images* gradients[2];
  NPTN_UNROLL for (int n = 0; n < 2; ++n) {
    gradients[n] = Pinned(dy + l.OutPlane(problem, min(channel + n, l.outputs - 1)));
  }
  if constexpr (W > 1) {
    winners = Pinned(winners + l.Winners(problem, m, min(channel / kGroup, l.groups - 1)));
  }
  const Place step = Place::Of(stride, l.columns.outputs, l.packs);
  Place place = Place::Of(begin + lane.member, l.columns.outputs, l.packs);

  // Each step's operands are loaded while the step before is multiplied.
  Images next_value[T], next_gradient[2];
  Winners<Code> next_won = {};
  const auto load = [&](int at) {
    NPTN_UNROLL for (int t = 0; t < T; ++t) {
      const int row = place.row * l.rows.stride + down[t];
      const int column = place.column * l.columns.stride + across[t];
      next_value[t] = {};
      if (at < end && l.rows.Holds(row) && l.columns.Holds(column)) {
        next_value[t] = x[(row * l.columns.inputs + column) * l.packs + place.pack];
      }
    }
    at = min(at, end - 1);
    NPTN_UNROLL for (int n = 0; n < 2; ++n) next_gradient[n] = gradients[n][at];
    if constexpr (W > 1) next_won = winners[at];
    place.Advance(step, l.columns.outputs, l.packs);
  };

  Pack<float, 4> sum[W][T] = {};
  if (begin < end) load(begin + lane.member);
#pragma unroll 1
  for (int at = begin; at < end; at += stride) {
    Images value[T], gradient[2];
    const float scale = at + lane.member < end ? kRounding : 0.0f;
    NPTN_UNROLL for (int p = 0; p < kImages; ++p) {
      NPTN_UNROLL for (int t = 0; t < T; ++t) {
        value[t].at[p] = fmaf(kRounding, next_value[t].at[p], outside[t]);
      }
      NPTN_UNROLL for (int n = 0; n < 2; ++n) gradient[n].at[p] = scale * next_gradient[n].at[p];
    }
    Winners<Code> won = next_won;  // The lane's two channels become the first two.
    NPTN_UNROLL for (unsigned& word : won.words.at) word >>= channel % kGroup * kCodeBits<Code>;
    load(at + stride + lane.member);
    NPTN_UNROLL for (int p = 0; p < kImages; p += 2) {
      NPTN_UNROLL for (int w = 0; w < W; ++w) {
        float a[4];
        NPTN_UNROLL for (int i = 0; i < 4; ++i) {
          a[i] = won.IfWon(first + w, i % 2, p + i / 2, gradient[i % 2].at[p + i / 2]);
        }
        NPTN_UNROLL for (int t = 0; t < T; ++t) {
          float(&c)[4] = sum[w][t].at;
          MultiplyTiles(a, {value[t].at[p], value[t].at[p + 1]}, c[0], c[1], c[2], c[3]);
        }
      }
    }
  }

  __shared__ Pack<float, 4> by_warp[T][kCorrelateThreads];
  const int64_t plane = (int64_t(split) * l.problems + problem) * l.inputs + m;
  NPTN_UNROLL for (int w = 0; w < W; ++w) {
    if (w > 0) __syncthreads();
    NPTN_UNROLL for (int t = 0; t < T; ++t) by_warp[t][threadIdx.x] = sum[w][t];
    __syncthreads();
    const int64_t filter = FirstRow(l, plane, tile) + (first + w) * (l.taps + 1);
    for (int t = sharer; active && first + w < l.transforms && t < T; t += l.sharers) {
      Pack<float, 4> total = {};
#pragma unroll 1
      for (int other = 0; other < l.sharers; ++other) {
        total += by_warp[t][threadIdx.x + (other - sharer) * kWarp];
      }
      NPTN_UNROLL for (int i = 0; i < 2; ++i) {
        const int tap = first_tap + t * kSide + 2 * lane.member + i;
        if (tap > l.taps) continue;
        sums[(filter + tap) * (kTile / 2) + lane.quad] = {total.at[i], total.at[i + 2]};
      }
    }
  }
}

}  // namespace nptn::tf32
