// The layer's output on the tensor cores: for each input channel, windows times filters.
#pragma once

#include "contest.cuh"
#include "tf32_layout.cuh"

namespace nptn::tf32 {

constexpr int kForwardWarps = 4;
constexpr int kForwardThreads = kForwardWarps * kWarp;
constexpr int kPadding = -1;
constexpr int kHeadSlabs = 3;  // that are loaded during the contest before; all of a 3x3 filter
constexpr int kSlabPairs = kSlab * kTile / 2;

// The pack of x that meets a filter's row in the window at `place`, or kPadding.
NPTN_DEVICE int SourceOf(const Layout& l, Window window, Place place, int filter_row) {
  const int tap = filter_row - 1;
  const int row = l.rows.Source(place.row, window.Row(tap));
  const int column = l.columns.Source(place.column, window.Column(tap));
  const bool inside = unsigned(tap) < l.taps && l.rows.Holds(row) && l.columns.Holds(column);
  return inside ? (row * l.columns.inputs + column) * l.packs + place.pack : kPadding;
}

// A lane's operands from one slab: a pack of x, and two channels of each filter.
template <int W>
struct Slab {
  Images value;
  Pair weight[W];

  // `value` stays as it is in the padding.
  NPTN_DEVICE void Load(const Images* plane, int source, const Pair* weights) {
    if (source != kPadding) value = plane[unsigned(source)];
    NPTN_UNROLL for (int w = 0; w < W; ++w) weight[w] = weights[w * kSlabPairs];
  }
};

// The rounded operands of one or two slabs. A's rows are two images of each pack, and B's columns
// the even or the odd channels.
template <int W, int kSlabs>
struct Product {
  float a[2][2 * kSlabs], b[W][2][kSlabs];

  NPTN_DEVICE explicit Product(const Slab<W>* slabs) {
    NPTN_UNROLL for (int k = 0; k < kSlabs; ++k) {
      NPTN_UNROLL for (int p = 0; p < kImages; ++p) {
        a[p / 2][2 * k + p % 2] = kRounding * slabs[k].value.at[p];
      }
      // The weights are rounded already. With a plain copy, nvcc would pair them for each product.
      NPTN_UNROLL for (int i = 0; i < 2 * W; ++i) {
        b[i / 2][i % 2][k] = (kSlabs > 1 ? kRounding : 1) * slabs[k].weight[i / 2].at[i % 2];
      }
    }
  }

  NPTN_DEVICE void AddTo(float (&response)[W][kGroup][kImages]) const {
    NPTN_UNROLL for (int w = 0; w < W; ++w) {
      NPTN_UNROLL for (int n = 0; n < 2; ++n) {
        NPTN_UNROLL for (int p = 0; p < kImages; p += 2) {
          float *even = &response[w][n][p], *odd = &response[w][n + 2][p];
          if constexpr (kSlabs == 1) {
            MultiplyHalfTiles(a[p / 2], b[w][n][0], even[0], odd[0], even[1], odd[1]);
          } else {
            MultiplyTiles(a[p / 2], b[w][n], even[0], odd[0], even[1], odd[1]);
          }
        }
      }
    }
  }
};

// A warp takes eight packs of one tile of outputs, and one slice of the input channels. A lane
// keeps one pack of one group. The slices of an output are in one block, and are added in order.
// `winners` is null where none are kept.
template <typename Code, int W, bool kReplay>
__global__ void __launch_bounds__(kForwardThreads,
                                  W < 4 && sizeof(Code) == 1 && !kReplay ? 3 : 2)
    Forward(const Layout l, const Images* __restrict__ x, const Pair* __restrict__ weights,
            Pack<Code, kImages>* __restrict__ winners, bool with_bias, Images* __restrict__ y) {
  const Lane lane = Lane::Own();
  const int slice = lane.warp % l.slices;
  unsigned problem = blockIdx.x * (kForwardWarps / l.slices) + lane.warp / l.slices;
  const int at = Peel(problem, CeilDiv(l.out_packs, kSide)) * kSide + lane.quad;
  const int tile = Peel(problem, l.tiles), group = tile * kTileGroups + lane.member;
  const bool active = problem < l.problems, kept = active && at < l.out_packs && group < l.groups;

  const Place place = Place::Of(at, l.columns.outputs, l.packs);
  const Window window = Window::Of(l);
  const int slabs = RowsOf(l.taps) / kSlab;
  int head_sources[kHeadSlabs];
  NPTN_UNROLL for (int k = 0; k < kHeadSlabs; ++k) {
    head_sources[k] = SourceOf(l, window, place, k * kSlab + lane.member);
  }
  __shared__ int sources[(RowsOf(kMostTaps) / kSlab - kHeadSlabs) * kForwardThreads];
  int* own_sources = sources + Opaque(threadIdx.x);
#pragma unroll 1
  for (int k = kHeadSlabs; k < slabs; ++k) {
    const int row = k * kSlab + lane.member;
    own_sources[(k - kHeadSlabs) * kForwardThreads] = SourceOf(l, window, place, row);
  }

  const auto rows = Rows<Code, W>::Of(l);
  const int64_t first_plane = int64_t(problem) * l.inputs + slice;
  const Images* plane = x + first_plane * l.in_packs;
  const Pair* chunk = weights + rows.Tile(l, first_plane, tile) * (kTile / 2);
  chunk += lane.member * (kTile / 2) + lane.quad;
  const int64_t chunk_pairs = rows.in_chunk * (kTile / 2);
  const int64_t skipped_pairs = (int64_t(l.slices) * l.tiles - 1) * rows.chunks * chunk_pairs;
  const bool has_winners = winners && kept;
  if (has_winners) winners += l.Winners(problem, slice, group) + at;

  // The bias is the first row, and lies in the padding, where it finds ones.
  const bool has_bias = lane.member == 0;
  Slab<W> head[kHeadSlabs] = {};
  if (has_bias) head[0].value = {1, 1, 1, 1};
  const auto load_head = [&] {
    plane = Pinned(plane), chunk = Pinned(chunk);
    NPTN_UNROLL for (int k = 0; k < kHeadSlabs; ++k) {
      if (k == 0 || slabs > 1) head[k].Load(plane, head_sources[k], chunk + k * W * kSlabPairs);
    }
  };
  if (active && slice < l.inputs) load_head();

  Images sum[kGroup] = {};
#pragma unroll 1
  for (int left = active ? l.inputs - slice : 0; left > 0; left -= l.slices) {
    Pack<Code, kImages> codes = {};
    if (kReplay && has_winners) codes = *winners;
    Contest<Code, kImages> contest = {};
    NPTN_UNROLL for (int p = 0; p < kImages; ++p) contest.code[p] = codes.at[p];

#pragma unroll 1
    for (int c = 0; c < rows.chunks; ++c) {
      Slab<W> next[2];
      const auto load_next = [&](int slab) {
        NPTN_UNROLL for (int k = 0; k < 2; ++k) {
          next[k].value = {};
          next[k].Load(Pinned(plane), own_sources[(slab - kHeadSlabs + k) * kForwardThreads],
                       Pinned(chunk + unsigned(slab * W * kSlabPairs)) + k * W * kSlabPairs);
        }
      };
      if (slabs > kHeadSlabs) load_next(kHeadSlabs);
      if (kReplay && !with_bias && has_bias) {
        NPTN_UNROLL for (int w = 0; w < W; ++w) head[0].weight[w] = {};
      }
      float response[W][kGroup][kImages] = {};
      Product<W, 1>(head).AddTo(response);
      if (slabs > 1) Product<W, 2>(head + 1).AddTo(response);
#pragma unroll 1
      for (int slab = kHeadSlabs; slab < slabs; slab += 2) {
        const Product<W, 2> product(next);
        if (slab + 2 < slabs) load_next(slab + 2);
        product.AddTo(response);
      }

      const bool last = c == rows.chunks - 1;
      chunk += chunk_pairs;
      if (last) chunk += skipped_pairs, plane += int64_t(l.slices) * l.in_packs;
      if (!last || left > l.slices) load_head();
      contest.template Enter<kReplay>(response, c * kChunk);
    }
    NPTN_UNROLL for (int p = 0; p < kImages; ++p) {
      codes.at[p] = Code(contest.code[p]);
      NPTN_UNROLL for (int n = 0; n < kGroup; ++n) sum[n].at[p] += contest.best[n][p];
    }
    if (!kReplay && has_winners) *winners = codes;
    if (has_winners) winners += int64_t(l.slices) * l.groups * l.out_packs;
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
