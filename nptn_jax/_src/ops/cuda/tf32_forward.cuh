// The layer's output on the tensor cores: for each input channel, windows times filters.
#pragma once

#include "contest.cuh"
#include "tf32_layout.cuh"

namespace nptn::tf32 {

constexpr int kForwardWarps = 4;
constexpr int kForwardThreads = kForwardWarps * kWarp;
constexpr int kPadding = -1;

// The pack of x under a tap of the window at `place`, or kPadding.
NPTN_DEVICE int SourceOf(const Layout& l, Place place, int tap_row, int tap_column) {
  const int row = l.rows.Source(place.row, tap_row);
  const int column = l.columns.Source(place.column, tap_column);
  const bool inside = l.rows.Holds(row) && l.columns.Holds(column);
  return inside ? (row * l.columns.inputs + column) * l.packs + place.pack : kPadding;
}

NPTN_DEVICE Images Read(const Images* plane, int source) {
  Images value = {};
  if (source != kPadding) value = plane[source];
  return value;
}

// The responses of W filters from `first` on, in the lane's group and pack. Filters past the last
// repeat it. An odd square is one more than a multiple of eight, so the last tap is multiplied
// apart, with the bias. `sources` has those of the lane's other taps: every fourth.
template <int W>
NPTN_DEVICE void Respond(const Layout& l, Lane lane, const Images* plane,
                         const int (*sources)[kForwardThreads], int last_source,
                         const Pair* weights, int first, bool with_bias,
                         float (&response)[W][kGroup][kImages]) {
  constexpr int kPairs = kTile / 2;
  const int last = l.taps - 1;
  const Pair* filter[W];
  NPTN_UNROLL for (int w = 0; w < W; ++w) {
    filter[w] = Pinned(weights + min(first + w, l.transforms - 1) * (l.taps + 1) * kPairs);
  }
  Images next_value[2];
  Pair next_weight[W][2];
  const auto load = [&](unsigned first_tap) {
    NPTN_UNROLL for (int k = 0; k < 2; ++k) {
      next_value[k] = Read(plane, sources[first_tap / 4 + k][threadIdx.x]);
      const unsigned pair = min(int(first_tap) + 4 * k + lane.member, last) * kPairs + lane.quad;
      NPTN_UNROLL for (int w = 0; w < W; ++w) next_weight[w][k] = filter[w][pair];
    }
  };
  if (last > 0) load(0);

  const Images last_value = Read(plane, last_source);
  NPTN_UNROLL for (int w = 0; w < W; ++w) {
    const Channels* rows =
        reinterpret_cast<const Channels*>(filter[w]) + unsigned(last * kTileGroups + lane.member);
    const Channels weight = rows[0], bias = with_bias ? rows[kTileGroups] : Channels{};
    NPTN_UNROLL for (int n = 0; n < kGroup; ++n) {
      NPTN_UNROLL for (int p = 0; p < kImages; ++p) {
        response[w][n][p] = fmaf(last_value.at[p], weight.at[n], bias.at[n]);
      }
    }
  }

  // A's rows are two images of each pack, and B's columns the even or the odd channels.
#pragma unroll 1
  for (int tap = 0; tap < last; tap += kSide) {
    float a[2][4], b[W][2][2];
    NPTN_UNROLL for (int k = 0; k < 2; ++k) {
      NPTN_UNROLL for (int p = 0; p < kImages; ++p) {
        a[p / 2][2 * k + p % 2] = kRounding * next_value[k].at[p];
      }
      NPTN_UNROLL for (int i = 0; i < 2 * W; ++i) {
        b[i / 2][i % 2][k] = kRounding * next_weight[i / 2][k].at[i % 2];
      }
    }
    if (tap + kSide < last) load(tap + kSide);
    NPTN_UNROLL for (int w = 0; w < W; ++w) {
      NPTN_UNROLL for (int n = 0; n < 2; ++n) {
        NPTN_UNROLL for (int p = 0; p < kImages; p += 2) {
          auto& r = response[w];
          MultiplyTiles(a[p / 2], b[w][n], r[n][p], r[n + 2][p], r[n][p + 1], r[n + 2][p + 1]);
        }
      }
    }
  }
}

// A warp takes eight packs of one tile of outputs, and one slice of the input channels. A lane
// keeps one pack of one group. The slices of an output are in one block, and are added in order.
// `winners` is null where none are kept.
template <typename Code, int W, bool kReplay>
__global__ void __launch_bounds__(kForwardThreads, W < 4 && sizeof(Code) == 1 ? 3 : 2)
    Forward(const Layout l, const Images* __restrict__ x, const Pair* __restrict__ weights,
            Pack<Code, kImages>* __restrict__ winners, bool with_bias, Images* __restrict__ y) {
  const Lane lane = Lane::Own();
  const int slice = lane.warp % l.slices;
  unsigned problem = blockIdx.x * (kForwardWarps / l.slices) + lane.warp / l.slices;
  const int at = Peel(problem, CeilDiv(l.out_packs, kSide)) * kSide + lane.quad;
  const int tile = Peel(problem, l.tiles), group = tile * kTileGroups + lane.member;
  const bool active = problem < l.problems, kept = active && at < l.out_packs && group < l.groups;

  const Place place = Place::Of(at, l.columns.outputs, l.packs);
  const int width = l.columns.window, last = l.taps - 1;
  const int last_source = SourceOf(l, place, l.rows.window - 1, width - 1);
  __shared__ int sources[CeilDiv(kMostTaps - 1, kSide) * 2][kForwardThreads];
#pragma unroll 1
  for (int i = 0, tap = lane.member; i < CeilDiv(last, kSide) * 2; ++i, tap += 4) {
    sources[i][threadIdx.x] = tap < last ? SourceOf(l, place, tap / width, tap % width) : kPadding;
  }

  Images sum[kGroup] = {};
  for (int m = slice; active && m < l.inputs; m += l.slices) {
    const int64_t plane = int64_t(problem) * l.inputs + m;
    const int64_t slot = l.Winners(problem, m, group) + at;
    Pack<Code, kImages> codes = {};
    if (kReplay && winners && kept) codes = winners[slot];
    Contest<Code, kImages> contest = {};
    NPTN_UNROLL for (int p = 0; p < kImages; ++p) contest.code[p] = codes.at[p];

    const int end = sizeof(Code) == 1 ? 1 : l.transforms;
    for (int first = 0; first < end; first += W) {
      float response[W][kGroup][kImages];
      Respond(l, lane, Pinned(x + plane * l.in_packs), sources, last_source,
              weights + FirstRow(l, plane, tile) * (kTile / 2), first, !kReplay || with_bias,
              response);
      contest.template Enter<kReplay>(response, first);
    }
    NPTN_UNROLL for (int p = 0; p < kImages; ++p) {
      codes.at[p] = Code(contest.code[p]);
      NPTN_UNROLL for (int n = 0; n < kGroup; ++n) sum[n].at[p] += contest.best[n][p];
    }
    if (!kReplay && winners && kept) winners[slot] = codes;
  }

  __shared__ Images sums[kGroup][kForwardThreads];
  NPTN_UNROLL for (int n = 0; n < kGroup; ++n) sums[n][threadIdx.x] = sum[n];
  __syncthreads();
  for (int n = slice; kept && n < kGroup && group * kGroup + n < l.outputs; n += l.slices) {
    Images total = {};
#pragma unroll 1
    for (int other = 0; other < l.slices; ++other) {
      total += sums[n][threadIdx.x + (other - slice) * kWarp];
    }
    y[l.OutPlane(problem, group * kGroup + n) + at] = total;
  }
}

}  // namespace nptn::tf32
