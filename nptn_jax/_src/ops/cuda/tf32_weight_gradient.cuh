// The gradient of the weights on the tensor cores. Sums are added in a fixed order.
#pragma once

#include "tf32_layout.cuh"

namespace nptn::tf32 {

constexpr int kCorrelateWarps = 4;
constexpr int kCorrelateThreads = kCorrelateWarps * kWarp;
constexpr int kStep = 4;  // packs that a warp multiplies at once

// A warp takes 8 * T rows of one chunk of filters, for C input channels, over its share of one
// split of the pixels. A is dy, masked for one filter: its rows are the even and then the odd
// channels, and its columns two images of each pack. `sums` is (splits, *weights).
template <typename Code, int W, int T, int C>
__global__ void __launch_bounds__(kCorrelateThreads, W * T * C <= 12 ? 3 : 2)
    WeightGradient(const Layout l, const Images* __restrict__ x, const Images* __restrict__ dy,
                   const Winners<Code>* __restrict__ winners, bool with_bias,
                   Pair* __restrict__ sums) {
  const Lane lane = Lane::Own();
  const auto rows = Rows<Code, W>::Of(l);
  const int sharer = lane.warp % l.sharers;
  unsigned problem = blockIdx.x * (kCorrelateWarps / l.sharers) + lane.warp / l.sharers;
  const int first_row = Peel(problem, CeilDiv(RowsOf(l.taps), T * kSide)) * T * kSide;
  const int chunk = sizeof(Code) == 1 ? 0 : Peel(problem, rows.chunks);
  const int first = Peel(problem, CeilDiv(l.inputs, C)) * C, tile = Peel(problem, l.tiles);
  const int split = Peel(problem, l.splits);
  const bool active = problem < l.problems;

  // The rows that are no taps lie outside every image, where the bias finds ones.
  const Window window = Window::Of(l);
  int down[T], across[T];
  float outside[T];
  NPTN_UNROLL for (int t = 0; t < T; ++t) {
    const int tap = first_row + t * kSide + lane.quad - 1;
    down[t] = unsigned(tap) < l.taps ? l.rows.Source(0, window.Row(tap)) : l.rows.inputs;
    across[t] = l.columns.Source(0, window.Column(tap));
    outside[t] = t == 0 && tap < 0 && with_bias;
  }

  const int stride = kStep * l.sharers, channel = tile * kTile + 2 * lane.quad;
  const int share = CeilDiv(CeilDiv(l.out_packs, stride), l.splits) * stride;
  const int begin = split * share + sharer * kStep;
  const int end = active ? min((split + 1) * share, l.out_packs) : 0;
  const Images *planes[C], *gradients[2];
  const Winners<Code>* codes[C] = {};
  NPTN_UNROLL for (int c = 0; c < C; ++c) {
    const int m = min(first + c, l.inputs - 1), group = min(channel / kGroup, l.groups - 1);
    planes[c] = Pinned(x + l.InPlane(problem, m));
    if constexpr (W > 1) codes[c] = Pinned(winners + l.Winners(problem, m, group));
  }
  NPTN_UNROLL for (int n = 0; n < 2; ++n) {
    gradients[n] = Pinned(dy + l.OutPlane(problem, min(channel + n, l.outputs - 1)));
  }
  const Place step = Place::Of(stride, l.columns.outputs, l.packs);
  Place place = Place::Of(begin + lane.member, l.columns.outputs, l.packs);

  // Each step's operands are loaded while the step before is multiplied.
  Images next_value[C][T], next_gradient[2];
  Winners<Code> next_won[C] = {};
  const auto load = [&](int at) {
    NPTN_UNROLL for (int t = 0; t < T; ++t) {
      const int row = place.row * l.rows.stride + down[t];
      const int column = place.column * l.columns.stride + across[t];
      const bool inside = at < end && l.rows.Holds(row) && l.columns.Holds(column);
      const unsigned source = (unsigned(row) * l.columns.inputs + column) * l.packs + place.pack;
      NPTN_UNROLL for (int c = 0; c < C; ++c) {
        next_value[c][t] = {};
        if (inside) next_value[c][t] = planes[c][source];
      }
    }
    const unsigned pack = min(at, end - 1);
    NPTN_UNROLL for (int n = 0; n < 2; ++n) next_gradient[n] = gradients[n][pack];
    NPTN_UNROLL for (int c = 0; W > 1 && c < C; ++c) next_won[c] = codes[c][pack];
    place.Advance(step, l.columns.outputs, l.packs);
  };

  Pack<float, 4> sum[C][W][T] = {};
  if (begin < end) load(begin + lane.member);
#pragma unroll 1
  for (int at = begin; at < end; at += stride) {
    Images value[C][T], gradient[2];
    const float scale = at + lane.member < end ? kRounding : 0.0f;
    NPTN_UNROLL for (int p = 0; p < kImages; ++p) {
      NPTN_UNROLL for (int i = 0; i < C * T; ++i) {
        value[i / T][i % T].at[p] = fmaf(kRounding, next_value[i / T][i % T].at[p], outside[i % T]);
      }
      NPTN_UNROLL for (int n = 0; n < 2; ++n) gradient[n].at[p] = scale * next_gradient[n].at[p];
    }
    Winners<Code> won[C];
    NPTN_UNROLL for (int c = 0; c < C; ++c) {  // The lane's two channels become the first two.
      won[c] = next_won[c].In(chunk);
      const int shift = channel % kGroup * kCodeBits<Code>;
      NPTN_UNROLL for (unsigned& word : won[c].words.at) word >>= shift;
    }
    load(at + stride + lane.member);
    NPTN_UNROLL for (int p = 0; p < kImages; p += 2) {
      NPTN_UNROLL for (int c = 0; c < C; ++c) {
        float dealt[4][W];
        NPTN_UNROLL for (int i = 0; i < 4; ++i) {
          won[c].Deal(i % 2, p + i / 2, gradient[i % 2].at[p + i / 2], dealt[i]);
        }
        NPTN_UNROLL for (int w = 0; w < W; ++w) {
          const float a[4] = {dealt[0][w], dealt[1][w], dealt[2][w], dealt[3][w]};
          NPTN_UNROLL for (int t = 0; t < T; ++t) {
            float(&s)[4] = sum[c][w][t].at;
            MultiplyTiles(a, {value[c][t].at[p], value[c][t].at[p + 1]}, s[0], s[1], s[2], s[3]);
          }
        }
      }
    }
  }

  constexpr int kSums = C * W * T;
  __shared__ Pack<float, 4> by_warp[kSums][kCorrelateThreads];
  NPTN_UNROLL for (int i = 0; i < kSums; ++i) {
    by_warp[i][threadIdx.x] = sum[i / T / W][i / T % W][i % T];
  }
  __syncthreads();
  const int64_t plane = (int64_t(split) * l.problems + problem) * l.inputs + first;
  sums += (rows.Tile(l, plane, tile) + chunk * rows.in_chunk) * (kTile / 2) + lane.quad;
#pragma unroll 1
  for (int i = sharer; active && i < kSums; i += l.sharers) {
    const int c = i / T / W, row = first_row + i % T * kSide + 2 * lane.member;
    if (first + c >= l.inputs || row >= RowsOf(l.taps)) continue;
    Pack<float, 4> total = {};
#pragma unroll 1
    for (int other = 0; other < l.sharers; ++other) {
      total += by_warp[i][threadIdx.x + (other - sharer) * kWarp];
    }
    Pair* target = sums + (rows.Tile(l, c, 0) + rows.InChunk(row, i / T % W)) * (kTile / 2);
    target[0] = {total.at[0], total.at[2]};
    target[kTile / 2] = {total.at[1], total.at[3]};
  }
}

}  // namespace nptn::tf32
