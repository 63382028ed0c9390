// The gradients of the input and of the weights, given the winners.
#pragma once

#include "sparse_gradient.h"

namespace nptn {

// Spreads dy of one word of output channels back over T taps of every window. Each lane picks
// its winner's weight by a shuffle, so the losers among four filters cost nothing.
// A shuffle loads four weights even where F is less; the bias row keeps that inside the array.
template <int T, int F, bool kChunked>
void SpreadTaps(const Layout& l, int64_t first_tap, const float* filters, int64_t count,
                const Floats* dy, const Words* winners, Floats* dx) {
  const int64_t chunks = kChunked ? l.chunks : 1, filter_stride = F * l.Rows();
  const int64_t plane = l.out.plane, positions = l.out.positions;
  const uint32_t bits = kChunked ? l.bits : 2, code_mask = l.CodeMask();
  const int32_t *tap_offset = l.tap_offset + first_tap, *window_corner = l.window_corner;
  for (int64_t at = 0; at < positions; ++at) {
    Floats sum[T];
    NPTN_UNROLL for (int t = 0; t < T; ++t) sum[t] = Floats{};
    Words codes = winners[at];
    const float* filter = filters + F * first_tap;
    for (int64_t n = 0; n < count; ++n, codes >>= bits) {
      for (uint32_t chunk = 0; chunk < chunks; ++chunk, filter += filter_stride) {
        Floats gradient = dy[n * plane + at];
        if constexpr (kChunked) gradient = Keep((codes & code_mask) >> 2 == chunk, gradient);
        NPTN_UNROLL for (int t = 0; t < T; ++t) sum[t] += gradient * Pick(filter + F * t, codes);
      }
    }
    Floats* window = dx + window_corner[at];
    NPTN_UNROLL for (int t = 0; t < T; ++t) window[tap_offset[t]] += sum[t];
  }
}

// The same for G = 1, where two windows share each weight.
template <int T>
void SpreadPlainTaps(const Layout& l, int64_t first_tap, const float* filters, int64_t count,
                     const Floats* dy, Floats* dx) {
  const int64_t plane = l.out.plane, positions = l.out.positions, rows = l.Rows();
  const int32_t *tap_offset = l.tap_offset + first_tap, *window_corner = l.window_corner;
  for (int64_t at = 0; at < positions; at += 2) {
    const int64_t next = at + 1 < positions;
    Floats sum[T][2] = {};
    const float* filter = filters + first_tap;
    const Floats* gradient = dy + at;
    for (int64_t n = 0; n < count; ++n, filter += rows, gradient += plane) {
      AddOuterProduct(
          sum, [&](int t) { return Splat(filter[t]); }, [&](int p) { return gradient[p * next]; });
    }
    NPTN_UNROLL for (int p = 0; p < 2; ++p) {
      if (p > next) break;
      Floats* window = dx + window_corner[at + p];
      NPTN_UNROLL for (int t = 0; t < T; ++t) window[tap_offset[t]] += sum[t][p];
    }
  }
}

// A task is one input channel of one tile.
inline Stage InputGradient(const Layout& l, const float* weights, const Floats* dy,
                           const Words* winners, Floats* dx) {
  return {l.AllTiles() * l.in.channels, [=](int64_t task) {
            const int64_t tile = task / l.in.channels, m = task % l.in.channels;
            Floats* plane = dx + Plane(l.in, tile, m);
            for (int64_t at = 0; at < l.in.positions; ++at) plane[at] = Floats{};
            for (int64_t word = 0; word < l.words; ++word) {
              const int64_t first = word * l.per_word, count = l.ChannelsInWord(word);
              float* filters = RoomForNodes(l, count);
              GatherNodes(l, weights, tile / l.tiles, m, first, count, count, filters);
              const Floats* gradient = dy + Plane(l.out, tile, first);
              if (l.width == 1) {
                ForGroups<kManyRegisters ? 9 : 6>(l.taps, [&](auto size, int64_t tap) {
                  SpreadPlainTaps<decltype(size)::value>(l, tap, filters, count, gradient, plane);
                });
                continue;
              }
              ForGroups<kManyRegisters ? 13 : 9>(l.taps, [&](auto size, int64_t tap) {
                constexpr int T = decltype(size)::value;
                const auto spread =
                    l.chunks > 1   ? (l.width == 3 ? SpreadTaps<T, 3, true> : SpreadTaps<T, 4, true>)
                    : l.width == 2 ? SpreadTaps<T, 2, false>
                    : l.width == 3 ? SpreadTaps<T, 3, false>
                                   : SpreadTaps<T, 4, false>;
                spread(l, tap, filters, count, gradient, winners + l.Winners(tile, m, word), plane);
              });
            }
          }};
}

// A run of windows of one node, each with dy masked for each of F filters. It fits in L1.
template <int F>
struct MaskedWindows {
  static constexpr int kCapacity = kLanes == 16 ? 48 : 96;
  Floats dy[kCapacity][F];
  const Floats* window[kCapacity];
};

// Adds the run's share to the sums (T, F) of T taps.
template <int F, int T>
__attribute__((noinline)) void Correlate(const MaskedWindows<F>& run, int64_t size,
                                         const int32_t* tap_offset, Sum* sums) {
  Floats sum[T][F];
  int64_t offset[T];
  NPTN_UNROLL for (int t = 0; t < T; ++t) {
    offset[t] = tap_offset[t];
    NPTN_UNROLL for (int f = 0; f < F; ++f) sum[t][f] = sums[t * F + f].lanes;
  }
  for (int64_t i = 0; i < size; ++i) {
    const Floats* window = run.window[i];
    AddOuterProduct(
        sum, [&](int t) { return window[offset[t]]; }, [&](int f) { return run.dy[i][f]; });
  }
  NPTN_UNROLL for (int t = 0; t < T; ++t) {
    NPTN_UNROLL for (int f = 0; f < F; ++f) sums[t * F + f].lanes = sum[t][f];
  }
}

// The sums (rows, F), lane by lane, for one chunk of the filters of node (m, n), or if kPlain for
// the only filters of F nodes from there on. A window of one tap uses each masked value once, so
// it skips the run.
template <int F, bool kPlain, bool kOneTap>
void SumOverWindows(const Layout& l, int64_t problem, int64_t m, int64_t n, uint32_t chunk,
                    const Floats* x, const Floats* dy, const Words* winners, Sum* sums) {
  MaskedWindows<F> run;
  int64_t size = 0;
  const auto flush = [&] {
    ForGroups<Partners(F)>(l.taps, [&](auto taps, int64_t first) {
      Correlate<F, decltype(taps)::value>(run, size, l.tap_offset + first, sums + first * F);
    });
    size = 0;
  };
  const uint32_t shift = n % l.per_word * l.bits, code_mask = l.CodeMask();
  int64_t node[F];  // from dy of channel n; channels past the last repeat it
  for (int f = 0; f < F; ++f) node[f] = std::min<int64_t>(f, l.out.channels - 1 - n) * l.out.plane;
  for (int64_t tile = problem * l.tiles; tile < (problem + 1) * l.tiles; ++tile) {
    const Floats *input = x + Plane(l.in, tile, m), *gradient = dy + Plane(l.out, tile, n);
    const Words* codes = kPlain ? nullptr : winners + l.Winners(tile, m, n / l.per_word);
    const int32_t* window_corner = l.window_corner;
    for (int64_t at = 0; at < l.out.positions;) {
      const int64_t start = size, count = std::min(l.out.positions - at, run.kCapacity - size);
      Floats bias[F] = {}, product[F] = {};
      for (int64_t i = start; i < start + count; ++i, ++at) {
        const Floats* window = input + window_corner[at];
        if constexpr (!kOneTap) run.window[i] = window;
        const Floats value = gradient[at];
        const Words code = kPlain ? Words{} : codes[at] >> shift & code_mask;
        NPTN_UNROLL for (int f = 0; f < F; ++f) {
          const Floats masked = kPlain ? gradient[node[f] + at] : Keep(code == 4 * chunk + f, value);
          bias[f] += masked;
          if constexpr (kOneTap) {
            product[f] += masked * *window;
          } else {
            run.dy[i][f] = masked;
          }
        }
      }
      NPTN_UNROLL for (int f = 0; f < F; ++f) sums[l.taps * F + f].lanes += bias[f];
      if constexpr (kOneTap) {
        NPTN_UNROLL for (int f = 0; f < F; ++f) sums[f].lanes += product[f];
      } else if ((size += count) == run.kCapacity) {
        flush();
      }
    }
  }
  if (size > 0) flush();
}

// A task is a few nodes of one input channel, over the whole batch, so no sum crosses threads.
template <int F, bool kPlain = false>
Stage WeightGradientOf(const Layout& l, const Floats* x, const Floats* dy, const Words* winners,
                       bool with_bias, float* dweights) {
  constexpr int64_t kStep = kPlain ? F : 1;
  const int64_t nodes = kStep * std::clamp<int64_t>(l.in.channels * l.out.channels / kStep / 64, 1, 16);
  const int64_t blocks = CeilDiv(l.out.channels, nodes);
  const auto sum_over_windows =
      l.taps == 1 ? SumOverWindows<F, kPlain, true> : SumOverWindows<F, kPlain, false>;
  return {l.problems * l.in.channels * blocks, [=](int64_t task) {
            const int64_t problem = task / blocks / l.in.channels, m = task / blocks % l.in.channels;
            const int64_t begin = task % blocks * nodes;
            const int64_t end = std::min(begin + nodes, l.out.channels);
            float *const nodes_of_task = RoomForNodes(l, end - begin), *to = nodes_of_task;
            thread_local std::vector<Sum> sums;
            sums.resize(l.Rows() * F);
            for (int64_t n = begin; n < end; n += kStep) {
              for (int64_t chunk = 0; chunk < l.chunks; ++chunk) {
                std::fill(sums.begin(), sums.end(), Sum{});
                sum_over_windows(l, problem, m, n, chunk, x, dy, winners, sums.data());
                if (!with_bias) std::fill(sums.end() - F, sums.end(), Sum{});
                for (int64_t node = 0; node < std::min(kStep, end - n); ++node) {
                  for (size_t i = node; i < sums.size(); i += kStep) *to++ = SumLanes(sums[i].lanes);
                }
              }
            }
            ScatterNodes(l, nodes_of_task, problem, m, begin, end - begin, dweights);
          }};
}

inline Stage WeightGradient(const Layout& l, const Floats* x, const Floats* dy,
                            const Words* winners, bool with_bias, float* dweights) {
  // The dense way costs G products a tap, and ends each sum by adding up its lanes.
  const bool many_filters = l.chunks > 1 && l.taps >= 8;
  const bool few_windows = l.width > 1 && l.tiles * l.out.positions <= 32;
  if (many_filters || few_windows) {
    return SparseWeightGradient(l, x, dy, winners, with_bias, dweights);
  }
  const auto stage = l.width == 1   ? WeightGradientOf<kPlainChannels, true>
                     : l.width == 2 ? WeightGradientOf<2>
                     : l.width == 3 ? WeightGradientOf<3>
                                    : WeightGradientOf<4>;
  return stage(l, x, dy, winners, with_bias, dweights);
}

}  // namespace nptn
