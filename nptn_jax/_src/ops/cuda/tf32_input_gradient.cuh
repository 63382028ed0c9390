// The gradient of the input on the tensor cores: first that of each window's taps, then their sum
// at each pixel. A plane is one input channel of one problem, and `by_tap` is
// (planes, taps, rows, columns, B) for the planes from `first_plane` on.
#pragma once

#include "tf32_layout.cuh"

namespace nptn::tf32 {

constexpr int kSpreadWarps = 4;
constexpr int kAlike = 2;  // warps of a block with the same weights; the others have the same dy
constexpr int kFoldThreads = 128;

// A warp takes eight packs and 8 * T taps of one plane. A is dy, masked for one filter: its rows
// are two images of each pack, and its columns two channels of each group.
template <typename Code, int W, int T>
__global__ void __launch_bounds__(kSpreadWarps * kWarp, T == 2 ? 4 : 3)
    Spread(const Layout l, int64_t first_plane, int planes, const Channels* __restrict__ weights,
           const Images* __restrict__ dy, const Winners<Code>* __restrict__ winners,
           Images* __restrict__ by_tap) {
  const Lane lane = Lane::Own();
  unsigned task = blockIdx.x * kSpreadWarps + lane.warp;
  const int neighbour = Peel(task, kAlike);
  const int first_tap = Peel(task, CeilDiv(l.taps, T * kSide)) * T * kSide;
  const int own = Peel(task, planes);
  const int first_pack = (task * kAlike + neighbour) * kSide, at = first_pack + lane.quad;
  if (first_pack >= l.out_packs) return;
  const int64_t plane = first_plane + own;
  const int pack = min(at, l.out_packs - 1);
  dy = Pinned(dy + l.OutPlane(unsigned(plane) / l.inputs, 0) + pack);
  if constexpr (W > 1) winners = Pinned(winners + plane * l.groups * l.out_packs + pack);
  weights += FirstRow(l, plane, 0) * kTileGroups;
  const int filter_size = (l.taps + 1) * kTileGroups;
  unsigned in_filter[T];
  NPTN_UNROLL for (int t = 0; t < T; ++t) {
    in_filter[t] = min(first_tap + t * kSide + lane.quad, l.taps - 1) * kTileGroups + lane.member;
  }

  Images sum[T][2] = {};
  for (int tile = 0; tile < l.tiles; ++tile, weights += l.transforms * filter_size) {
    const int group = tile * kTileGroups + lane.member;
    Images gradient[kGroup];
    NPTN_UNROLL for (int n = 0; n < kGroup; ++n) {
      gradient[n] = dy[int64_t(min(group * kGroup + n, l.outputs - 1)) * l.out_packs];
    }
    Winners<Code> won = {};
    if constexpr (W > 1) won = winners[int64_t(min(group, l.groups - 1)) * l.out_packs];
    const int end = sizeof(Code) == 1 ? 1 : l.transforms;
    for (int first = 0; first < end; first += W) {
      Channels weight[W][T];
      NPTN_UNROLL for (int w = 0; w < W; ++w) {
        const Channels* filter = Pinned(weights + min(first + w, l.transforms - 1) * filter_size);
        NPTN_UNROLL for (int t = 0; t < T; ++t) weight[w][t] = filter[in_filter[t]];
      }
      NPTN_UNROLL for (int w = 0; w < W; ++w) {
        NPTN_UNROLL for (int n = 0; n < kGroup; n += 2) {
          NPTN_UNROLL for (int p = 0; p < kImages; p += 2) {
            float a[4];
            NPTN_UNROLL for (int i = 0; i < 4; ++i) {
              a[i] = won.IfWon(first + w, n + i / 2, p + i % 2,
                               kRounding * gradient[n + i / 2].at[p + i % 2]);
            }
            NPTN_UNROLL for (int t = 0; t < T; ++t) {
              const float b[2] = {kRounding * weight[w][t].at[n],
                                  kRounding * weight[w][t].at[n + 1]};
              Images(&c)[2] = sum[t];
              MultiplyTiles(a, b, c[0].at[p], c[1].at[p], c[0].at[p + 1], c[1].at[p + 1]);
            }
          }
        }
      }
    }
  }
  NPTN_UNROLL for (int i = 0; i < 2 * T; ++i) {
    const int tap = first_tap + i / 2 * kSide + 2 * lane.member + i % 2;
    if (at < l.out_packs && tap < l.taps) {
      by_tap[(int64_t(own) * l.taps + tap) * l.out_packs + at] = sum[i / 2][i % 2];
    }
  }
}

// A thread adds up the taps that lie on one pack of one plane. `dx` starts at the first plane.
__global__ void __launch_bounds__(kFoldThreads, 8)
    Fold(const Layout l, int planes, const Images* __restrict__ by_tap, Images* __restrict__ dx) {
  unsigned own = blockIdx.x * kFoldThreads + threadIdx.x;
  const int at = Peel(own, l.in_packs);
  if (own >= planes) return;
  const Place place = Place::Of(at, l.columns.inputs, l.packs);
  const Cover rows = l.rows.Over(place.row), columns = l.columns.Over(place.column);
  const int window = (rows.output * l.columns.outputs + columns.output) * l.packs + place.pack;
  const int tap = rows.tap * l.columns.window + columns.tap;
  by_tap += (int64_t(own) * l.taps + tap) * l.out_packs + window;
  const int64_t across = int64_t(columns.tap_step) * l.out_packs - columns.output_step * l.packs;
  const int64_t down = int64_t(rows.tap_step) * l.columns.window * l.out_packs -
                       rows.output_step * l.columns.outputs * l.packs;

  constexpr int kAtOnce = 9;  // loads in flight
  Images sum = {};
  int64_t offset = 0;
  for (int left = rows.count * columns.count, column = 0; left > 0; left -= kAtOnce) {
    Images part[kAtOnce] = {};
    NPTN_UNROLL for (int i = 0; i < kAtOnce; ++i) {
      if (i < left) part[i] = by_tap[offset];
      offset += across;
      if (++column == columns.count) column = 0, offset += down - columns.count * across;
    }
    NPTN_UNROLL for (int i = 0; i < kAtOnce; ++i) sum += part[i];
  }
  dx[int64_t(own) * l.in_packs + at] = sum;
}

}  // namespace nptn::tf32
