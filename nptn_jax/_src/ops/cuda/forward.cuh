// The layer's output: choosing the winners, or replaying ones chosen before.
#pragma once

#include "contest.cuh"
#include "layout.cuh"

namespace nptn {

constexpr int kForwardWarps = 4;

// The responses of W filters of each of a group's nodes, to the window at `place`.
// Each tap's operands are loaded while the tap before is multiplied.
template <int W, int P>
NPTN_DEVICE void Respond(const Layout& l, const Pack<float, P>* __restrict__ x, Place place,
                         const Channels* __restrict__ filters, bool with_bias,
                         float (&response)[W][kGroup][P]) {
  const int left = l.columns.Source(place.column, 0);
  const int right = l.columns.Source(place.column, l.columns.window);
  int row = l.rows.Source(place.row, 0), column = left;
  Pack<float, P> next_value;
  Channels next_weight[W];
  const auto load = [&] {
    next_value = {};
    if (l.rows.Holds(row) && l.columns.Holds(column)) {
      next_value = x[(row * l.columns.inputs + column) * l.packs + place.pack];
    }
    NPTN_UNROLL for (int w = 0; w < W; ++w) next_weight[w] = filters[w];
    filters += l.transforms;
    column += l.columns.dilation;
    if (column == right) column = left, row += l.rows.dilation;
  };
  load();
#pragma unroll 2
  for (int tap = 0; tap < l.taps; ++tap) {
    const Pack<float, P> value = next_value;
    Channels weight[W];
    NPTN_UNROLL for (int w = 0; w < W; ++w) weight[w] = next_weight[w];
    load();
    NPTN_UNROLL for (int w = 0; w < W; ++w) {
      NPTN_UNROLL for (int n = 0; n < kGroup; ++n) {
        NPTN_UNROLL for (int p = 0; p < P; ++p) {
          response[w][n][p] = fmaf(value.at[p], weight[w].at[n], response[w][n][p]);
        }
      }
    }
  }
  if (!with_bias) return;
  NPTN_UNROLL for (int w = 0; w < W; ++w) {  // The last load brought the biases.
    NPTN_UNROLL for (int n = 0; n < kGroup; ++n) {
      NPTN_UNROLL for (int p = 0; p < P; ++p) response[w][n][p] += next_weight[w].at[n];
    }
  }
}

// A warp takes 32 packs of one group of outputs, and one slice of the input channels. The slices
// of an output are in one block, and are added in order. `winners` is null where none are kept.
template <typename Code, int P, bool kReplay>
__global__ void __launch_bounds__(kForwardWarps * kWarp, sizeof(Code) == 1 ? 3 : 2)
    Forward(const Layout l, const Pack<float, P>* __restrict__ x,
            const Channels* __restrict__ weights, Pack<Code, P>* __restrict__ winners,
            bool with_bias, Pack<float, P>* __restrict__ y) {
  const int warp = threadIdx.x / kWarp, lane = threadIdx.x % kWarp, slice = warp % l.slices;
  int64_t problem = int64_t(blockIdx.x) * (kForwardWarps / l.slices) + warp / l.slices;
  const int group = Peel(problem, l.groups);
  const int at = Peel(problem, CeilDiv(l.out_packs, kWarp)) * kWarp + lane;
  const bool active = problem < l.problems && at < l.out_packs;
  const Place place = Place::Of(at, l.columns.outputs, l.packs);

  Pack<float, P> sum[kGroup] = {};
  for (int m = slice; active && m < l.inputs; m += l.slices) {
    const Pack<float, P>* plane = x + l.InPlane(problem, m);
    const Channels* filters = weights + l.Filters(problem, m, group);
    const int64_t slot = l.Winners(problem, m, group) + at;
    Pack<Code, P> codes = {};
    if (kReplay && winners) codes = winners[slot];
    Contest<Code, P> contest = {};
    NPTN_UNROLL for (int p = 0; p < P; ++p) contest.code[p] = codes.at[p];

    // Where a Code has two bits a channel, there is one chunk.
    const int end = sizeof(Code) == 1 ? 1 : l.transforms;
    for (int g = 0; g < end; g += kChunk) {
      const auto enter = [&](auto width) {
        float response[decltype(width)::value][kGroup][P] = {};
        Respond(l, plane, place, filters + g, with_bias, response);
        contest.template Enter<kReplay>(response, g);
      };
      switch (l.transforms - g) {
        case 1: enter(Constant<1>()); break;
        case 2: enter(Constant<2>()); break;
        case 3: enter(Constant<3>()); break;
        default: enter(Constant<4>());
      }
    }
    NPTN_UNROLL for (int p = 0; p < P; ++p) {
      codes.at[p] = Code(contest.code[p]);
      NPTN_UNROLL for (int n = 0; n < kGroup; ++n) sum[n].at[p] += contest.best[n][p];
    }
    if (!kReplay && winners) winners[slot] = codes;
  }

  __shared__ Pack<float, P> sums[kForwardWarps][kGroup][kWarp];
  NPTN_UNROLL for (int n = 0; n < kGroup; ++n) sums[warp][n][lane] = sum[n];
  __syncthreads();
  for (int n = slice; active && n < kGroup && group * kGroup + n < l.outputs; n += l.slices) {
    Pack<float, P> total = {};
    for (int other = warp - slice; other < warp - slice + l.slices; ++other) {
      total += sums[other][n][lane];
    }
    y[l.OutPlane(problem, group * kGroup + n) + at] = total;
  }
}

}  // namespace nptn
