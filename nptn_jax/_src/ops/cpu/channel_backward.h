// The gradients of the input and of the weights, with output channels in the lanes.
#pragma once

#include "channel_layout.h"

namespace nptn::channels {

constexpr int kMostTaps = kManyRegisters ? 13 : 10;  // whose sums stay in registers

// Spreads dy of `blocks` blocks over T taps of each window, lane by lane.
template <int T, bool kPlain>
__attribute__((noinline)) void SpreadTaps(const Layout l, int64_t first_tap, const Floats* filters,
                                          int64_t blocks, const int32_t* corners, int64_t count,
                                          const Floats* dy, const Words* winners, uint32_t shift,
                                          Floats* dx) {
  const int64_t rows = l.Rows(), end = blocks * l.out.plane;
  const uint32_t code_mask = l.CodeMask();
  const int32_t* tap_offset = l.tap_offset + first_tap;
  for (int64_t at = 0; at < count; ++at) {
    Floats sum[T];
    NPTN_UNROLL for (int t = 0; t < T; ++t) sum[t] = Floats{};
    const Floats* filter = filters + first_tap;
    for (int64_t i = at; i < at + end; i += l.out.plane) {
      const Floats gradient = dy[i];
      Words code = kPlain ? Words{} : winners[i] >> shift & code_mask;
      int64_t left = kPlain ? 1 : l.transforms;
      do {
        const Floats masked = kPlain ? gradient : Keep(code == 0, gradient);
        NPTN_UNROLL for (int t = 0; t < T; ++t) sum[t] += masked * filter[t];
        code -= 1, filter += rows;
      } while (--left);
    }
    Floats* window = dx + corners[at];
    NPTN_UNROLL for (int t = 0; t < T; ++t) window[tap_offset[t]] += sum[t];
  }
}

// A task is one input channel of some images. The lanes are added up last.
inline Stage InputGradient(const Layout& l, const float* weights, const Floats* dy,
                           const Words* winners, Floats* dx) {
  const int64_t parts = CeilDiv(l.batch, CeilDiv(2 * kSpan, l.out.size));
  const int64_t rounds = CeilDiv(Blocks(l), std::max<int64_t>(4096 / kLanes / BlockSize(l), 1));
  return {l.problems * parts * l.in.channels, [=](int64_t task) {
            const int64_t m = task % l.in.channels, problem = task / l.in.channels / parts;
            const Range images(l.batch, parts, task / l.in.channels % parts);
            const int64_t count = images.size() * l.out.size, first = images.begin * l.out.size;
            const int64_t positions = images.size() * l.in.positions;
            Floats* sums = Room<1>(positions);
            memset(sums, 0, positions * sizeof(Floats));
            auto* corners = (int32_t*)Room<2>(CeilDiv(count, kLanes));
            FindCorners(l, 0, count, corners);
            Floats* const filters = Room<0>(Blocks(l) * BlockSize(l));
            GatherBlocks(l, weights, problem, m, Range(Blocks(l), 1, 0), filters);
            for (int64_t round = 0; round < rounds; ++round) {  // Each one's weights fit in L1.
              const Range blocks(Blocks(l), rounds, round);
              const Words* words =
                  winners ? winners + WinnerPlane(l, problem, m, blocks.begin) + first : nullptr;
              ForGroups<kMostTaps>(l.taps, [&](auto size, int64_t tap) {
                constexpr int T = decltype(size)::value;
                (winners ? SpreadTaps<T, false>
                         : SpreadTaps<T, true>)(l, tap, filters + blocks.begin * BlockSize(l),
                                                blocks.size(), corners, count,
                                                dy + OutputPlane(l, problem, blocks.begin) + first,
                                                words, CodeShift(l, m), sums);
              });
            }
            float* plane = (float*)dx + InputPlane(l, problem, m) + images.begin * l.in.positions;
            for (int64_t at = 0; at < positions; ++at) plane[at] = SumLanes(sums[at]);
          }};
}

// Adds the products of F masked copies of dy with T taps of each window to their sums.
template <int F, int T>
__attribute__((noinline)) void Correlate(const float* x, const int32_t* tap_offset,
                                         const int32_t* corners, int64_t count,
                                         const Floats (*masked)[F], Floats* sums, int64_t rows) {
  Floats sum[T][F];
  const float* tap[T];
  NPTN_UNROLL for (int t = 0; t < T; ++t) {
    tap[t] = x + tap_offset[t];
    NPTN_UNROLL for (int f = 0; f < F; ++f) sum[t][f] = Floats{};
  }
  int64_t at = 0;
  do {
    const int64_t corner = corners[at];
    AddOuterProduct(
        sum, [&](int t) { return Splat(tap[t][corner]); }, [&](int f) { return masked[at][f]; });
  } while (++at < count);
  NPTN_UNROLL for (int t = 0; t < T; ++t) {
    NPTN_UNROLL for (int f = 0; f < F; ++f) sums[f * rows + t] += sum[t][f];
  }
}

// Adds some windows' share to the sums (F, rows) of F filters. dy(f, at) is filter f's part of dy.
template <int F, typename Gradient>
NPTN_INLINE void AddWindows(const Layout& l, const float* x, const int32_t* corners, int64_t count,
                            Gradient dy, bool with_bias, Floats* sums) {
  Floats masked[kSpan][F], bias[F] = {};
  for (int64_t at = 0; at < count; ++at) {
    NPTN_UNROLL for (int f = 0; f < F; ++f) bias[f] += masked[at][f] = dy(f, at);
  }
  for (int f = 0; f < F * with_bias; ++f) sums[f * l.Rows() + l.taps] += bias[f];
  ForGroups<Partners(F)>(l.taps, [&](auto size, int64_t tap) {
    Correlate<F, decltype(size)::value>(x, l.tap_offset + tap, corners, count, masked, sums + tap,
                                        l.Rows());
  });
}

// A task is some blocks of one input channel, over the whole batch, so no sum crosses threads.
inline Stage WeightGradient(const Layout& l, const Floats* x, const Floats* dy,
                            const Words* winners, bool with_bias, float* dweights) {
  const int64_t spans = CeilDiv(Pixels(l), kSpan);
  const int64_t wanted = std::max(CeilDiv(Blocks(l), 16), CeilDiv(16, l.problems * l.in.channels));
  const int64_t parts = std::min(Blocks(l), wanted);
  return {
      l.problems * parts * l.in.channels, [=](int64_t task) {
        const int64_t m = task % l.in.channels, problem = task / l.in.channels / parts;
        const Range blocks(Blocks(l), parts, task / l.in.channels % parts);
        const uint32_t shift = CodeShift(l, m), code_mask = l.CodeMask() << shift;
        const float* plane = (const float*)x + InputPlane(l, problem, m);
        Floats* const sums = Room<0>(blocks.size() * BlockSize(l));
        memset(sums, 0, blocks.size() * BlockSize(l) * sizeof(Floats));
        for (int64_t span = 0; span < spans; ++span) {
          const Range pixels(Pixels(l), spans, span);
          int32_t corners[kSpan];
          FindCorners(l, pixels.begin, pixels.size(), corners);
          const Floats* gradient = dy + OutputPlane(l, problem, blocks.begin) + pixels.begin;
          const int64_t stride = l.out.plane;
          if (!winners) {  // With G = 1, several blocks take the place of a node's filters.
            ForGroups<kPlainChannels>(blocks.size(), [&](auto size, int64_t first) {
              const auto part = [=](int f, int64_t at) {
                return gradient[(first + f) * stride + at];
              };
              AddWindows<decltype(size)::value>(l, plane, corners, pixels.size(), part, with_bias,
                                                sums + first * l.Rows());
            });
            continue;
          }
          const Words* words = winners + WinnerPlane(l, problem, m, blocks.begin) + pixels.begin;
          for (int64_t i = 0; i < blocks.size(); ++i, gradient += stride, words += stride) {
            ForGroups<4>(l.transforms, [&](auto size, uint32_t first) {
              const auto part = [=](int f, int64_t at) {
                return Keep((words[at] & code_mask) == (first + f) << shift, gradient[at]);
              };
              AddWindows<decltype(size)::value>(l, plane, corners, pixels.size(), part, with_bias,
                                                sums + i * BlockSize(l) + first * l.Rows());
            });
          }
        }
        ScatterBlocks(l, sums, problem, m, blocks, dweights);
      }};
}

}  // namespace nptn::channels
