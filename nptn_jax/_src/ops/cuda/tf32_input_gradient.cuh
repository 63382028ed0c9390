// The gradient of the input on the tensor cores: first that of each window's taps, then their sum
// at each pixel. Input channels come in bundles, which share each load of dy. `by_tap` is
// (bundles, kBundle, taps, rows, columns, B), for the bundles from `first_bundle` on.
#pragma once

#include "tf32_layout.cuh"

namespace nptn::tf32 {

constexpr int kSpreadWarps = 4;
constexpr int kFoldThreads = 128;

// A warp takes eight packs and 8 * T taps of one bundle. A is dy, masked for one
// filter: its rows are two images of each pack, and its columns two channels of each group.
template <typename Code, int W, int T>
__global__ void __launch_bounds__(kSpreadWarps * kWarp, W * T <= 6 && sizeof(Code) == 1 ? 3 : 2)
    Spread(const Layout l, int first_bundle, int bundles, const Channels* __restrict__ weights,
           const Images* __restrict__ dy, const Winners<Code>* __restrict__ winners,
           Images* __restrict__ by_tap) {
  const Lane lane = Lane::Own();
  unsigned own = blockIdx.x * kSpreadWarps + lane.warp;
  const int at = Peel(own, CeilDiv(l.out_packs, kSide)) * kSide + lane.quad;
  const int first_tap = Peel(own, CeilDiv(l.taps, T * kSide)) * T * kSide;
  if (own >= bundles) return;
  unsigned problem = first_bundle + own;
  const int first = Peel(problem, CeilDiv(l.inputs, kBundle)) * kBundle, count = l.inputs - first;
  const int pack = min(at, l.out_packs - 1);
  const auto rows = Rows<Code, W>::Of(l);
  dy = Pinned(dy + l.OutPlane(problem, 0) + pack);
  if constexpr (W > 1) winners = Pinned(winners + l.Winners(problem, first, 0) + pack);
  weights += rows.Tile(l, int64_t(problem) * l.inputs + first, 0) * kTileGroups;
  const Channels* chunk[T];
  NPTN_UNROLL for (int t = 0; t < T; ++t) {
    const int row = 1 + min(first_tap + t * kSide + lane.quad, l.taps - 1);
    chunk[t] = weights + rows.InChunk(row, 0) * kTileGroups + lane.member;
  }
  const int64_t plane_size = rows.Tile(l, 1, 0) * kTileGroups;

  // Each tile's dy and winners are loaded while the tile before is multiplied.
  Images next_gradient[kGroup];
  Winners<Code> next_won[kBundle] = {};
  const auto load = [&](int tile) {
    const int group = min(tile * kTileGroups + lane.member, l.groups - 1);
    NPTN_UNROLL for (int n = 0; n < kGroup; ++n) {
      next_gradient[n] = dy[int64_t(min(group * kGroup + n, l.outputs - 1)) * l.out_packs];
    }
    NPTN_UNROLL for (int c = 0; W > 1 && c < kBundle; ++c) {
      next_won[c] = winners[int64_t(min(c, count - 1) * l.groups + group) * l.out_packs];
    }
  };
  load(0);

  Images sum[kBundle][T][2] = {};
#pragma unroll 1
  for (int tile = 0; tile < l.tiles; ++tile) {
    Images gradient[kGroup];
    NPTN_UNROLL for (int n = 0; n < kGroup; ++n) {
      NPTN_UNROLL for (int p = 0; p < kImages; ++p) {
        gradient[n].at[p] = kRounding * next_gradient[n].at[p];
      }
    }
    Winners<Code> won[kBundle];
    NPTN_UNROLL for (int c = 0; c < kBundle; ++c) won[c] = next_won[c];
    if (tile + 1 < l.tiles) load(tile + 1);
#pragma unroll 1
    for (int number = 0; number < rows.chunks; ++number) {
      NPTN_UNROLL for (int c = 0; c < kBundle; ++c) {
        if (c >= count) break;
        Channels weight[W][T];
        NPTN_UNROLL for (int t = 0; t < T; ++t) {
          const Channels* filters = Pinned(chunk[t] + c * plane_size);
          NPTN_UNROLL for (int w = 0; w < W; ++w) weight[w][t] = filters[w * kSlab * kTileGroups];
        }
        const Winners<Code> own_won = won[c].In(number);
        NPTN_UNROLL for (int p = 0; p < kImages; p += 2) {
          float dealt[2][kGroup][W];
          NPTN_UNROLL for (int i = 0; i < 2 * kGroup; ++i) {
            const int n = i % kGroup, image = p + i / kGroup;
            own_won.Deal(n, image, gradient[n].at[image], dealt[i / kGroup][n]);
          }
          NPTN_UNROLL for (int i = 0; i < 2 * W; ++i) {
            const int n = i / W * 2, w = i % W;
            const float a[4] = {dealt[0][n][w], dealt[1][n][w], dealt[0][n + 1][w],
                                dealt[1][n + 1][w]};
            NPTN_UNROLL for (int t = 0; t < T; ++t) {
              Images(&s)[2] = sum[c][t];
              MultiplyTiles(a, {weight[w][t].at[n], weight[w][t].at[n + 1]}, s[0].at[p], s[1].at[p],
                            s[0].at[p + 1], s[1].at[p + 1]);
            }
          }
        }
      }
      NPTN_UNROLL for (int t = 0; t < T; ++t) chunk[t] += rows.in_chunk * kTileGroups;
    }
  }
  NPTN_UNROLL for (int i = 0; i < 2 * T; ++i) {
    const int tap = first_tap + i / 2 * kSide + 2 * lane.member + i % 2;
    if (at >= l.out_packs || tap >= l.taps) continue;
    Images* target = by_tap + (int64_t(own) * kBundle * l.taps + tap) * l.out_packs + at;
    NPTN_UNROLL for (int c = 0; c < kBundle; ++c, target += int64_t(l.taps) * l.out_packs) {
      if (c < count) *target = sum[c][i / 2][i % 2];
    }
  }
}

// A thread adds up the taps that lie on one pack of one channel.
__global__ void __launch_bounds__(kFoldThreads, 8)
    Fold(const Layout l, int first_bundle, int bundles, const Images* __restrict__ by_tap,
         Images* __restrict__ dx) {
  unsigned own = blockIdx.x * kFoldThreads + threadIdx.x;
  const int at = Peel(own, l.in_packs);
  unsigned problem = first_bundle + own / kBundle;
  const int m = Peel(problem, CeilDiv(l.inputs, kBundle)) * kBundle + own % kBundle;
  if (own / kBundle >= bundles || m >= l.inputs) return;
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
  dx[l.InPlane(problem, m) + at] = sum;
}

}  // namespace nptn::tf32
