// The gradient of the input, given the winners.
#pragma once

#include "layout.cuh"

namespace nptn {

constexpr int kGatherThreads = 128;
constexpr int kGatherChannels = 2;  // that share each load of dy

// A thread gathers one pack of two input channels, so no sum crosses threads. It loads only each
// winner's weight: the losers cost nothing. With kPlain, G is 1 and there are no winners.
template <typename Code, int P, bool kPlain>
__global__ void __launch_bounds__(kGatherThreads, 4)
    InputGradient(const Layout l, const Channels* __restrict__ weights,
                  const Pack<float, P>* __restrict__ dy, const Pack<Code, P>* __restrict__ winners,
                  Pack<float, P>* __restrict__ dx) {
  // A block's warps take neighbouring channels of the same pixels, and so the same dy.
  int64_t problem = int64_t(blockIdx.x) * (kGatherThreads / kWarp) + threadIdx.x / kWarp;
  const int first = Peel(problem, CeilDiv(l.inputs, kGatherChannels)) * kGatherChannels;
  const int at = Peel(problem, CeilDiv(l.in_packs, kWarp)) * kWarp + threadIdx.x % kWarp;
  if (problem >= l.problems || at >= l.in_packs) return;
  const Place place = Place::Of(at, l.columns.inputs, l.packs);

  Pack<float, P> sum[kGatherChannels] = {};
  const Cover rows = l.rows.Over(place.row), columns = l.columns.Over(place.column);
  for (int i = 0; i < rows.count; ++i) {
    for (int j = 0; j < columns.count; ++j) {
      const int pixel = rows.Output(i) * l.columns.outputs + columns.Output(j);
      const int window = pixel * l.packs + place.pack;
      const int tap = rows.Tap(i) * l.columns.window + columns.Tap(j);
      const Pack<float, P>* gradients = dy + l.OutPlane(problem, 0) + window;
      const Channels* filters[kGatherChannels];
      const Pack<Code, P>* codes[kGatherChannels];
      NPTN_UNROLL for (int c = 0; c < kGatherChannels; ++c) {
        const int m = first + c < l.inputs ? first + c : first;
        filters[c] = weights + l.Filters(problem, m, 0) + tap * l.transforms;
        codes[c] = kPlain ? nullptr : winners + l.Winners(problem, m, 0) + window;
      }
#pragma unroll 2
      for (int left = l.outputs; left > 0; left -= kGroup) {
        Pack<float, P> gradient[kGroup] = {};
        NPTN_UNROLL for (int n = 0; n < kGroup; ++n, gradients += l.out_packs) {
          if (n < left) gradient[n] = *gradients;
        }
        NPTN_UNROLL for (int c = 0; c < kGatherChannels; ++c) {
          Pack<Code, P> code = {};
          if constexpr (!kPlain) code = *codes[c], codes[c] += l.out_packs;
          NPTN_UNROLL for (int n = 0; n < kGroup; ++n) {
            NPTN_UNROLL for (int p = 0; p < P; ++p) {
              const float weight = filters[c][WinnerOf<Code>(code.at[p], n)].at[n];
              sum[c].at[p] = fmaf(gradient[n].at[p], weight, sum[c].at[p]);
            }
          }
          filters[c] += (l.taps + 1) * l.transforms;
        }
      }
    }
  }
  NPTN_UNROLL for (int c = 0; c < kGatherChannels; ++c) {
    if (first + c < l.inputs) dx[l.InPlane(problem, first + c) + at] = sum[c];
  }
}

}  // namespace nptn
