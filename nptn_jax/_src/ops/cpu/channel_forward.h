// The layer's output, with output channels in the lanes.
#pragma once

#include "channel_layout.h"
#include "contest.h"

namespace nptn::channels {

// One input channel's share of a task: its pixels, for some blocks of output channels.
struct Share {
  int64_t problem, m;
  Range pixels, blocks;
  const float* x;          // the channel's plane
  const int32_t* corners;  // (pixels and some spare ones, which repeat the last)
  const Floats* filters;   // (blocks, G, rows)
  Floats* sums;            // (blocks, stride)
  int64_t stride;
};

// Calls add(share) for each input channel of each task, and stores the sums.
template <typename Add>
Stage Output(const Layout& l, const Floats* x, const float* weights, float* y, Add add) {
  constexpr int64_t kSpare = 8, kLeastTasks = 4;
  const int64_t spans = CeilDiv(Pixels(l), kSpan), stride = CeilDiv(Pixels(l), spans) + kSpare;
  // Few pixels leave room for many blocks, whose weights lie side by side.
  const int64_t fitting = std::max<int64_t>(4096 / kLanes / stride, l.transforms > 1 ? 2 : 4);
  const int64_t wanted = std::max(CeilDiv(Blocks(l), fitting), CeilDiv(kLeastTasks, spans));
  const int64_t parts = std::min(Blocks(l), wanted + (wanted > 1 && wanted * spans % 2));
  return {l.problems * spans * parts, [=](int64_t task) {
            const int64_t problem = task / parts / spans, channels = l.out.channels;
            const Range pixels(Pixels(l), spans, task / parts % spans),
                blocks(Blocks(l), parts, task % parts);
            int32_t corners[kSpan + kSpare];
            FindCorners(l, pixels.begin, pixels.size(), corners);
            std::fill_n(corners + pixels.size(), kSpare, corners[pixels.size() - 1]);
            Floats *filters = Room<0>(blocks.size() * BlockSize(l)),
                   *sums = Room<1>(blocks.size() * stride);
            memset(sums, 0, blocks.size() * stride * sizeof(Floats));
            for (int64_t m = 0; m < l.in.channels; ++m) {
              GatherBlocks(l, weights, problem, m, blocks, filters);
              const float* plane = (const float*)x + InputPlane(l, problem, m);
              add(Share{problem, m, pixels, blocks, plane, corners, filters, sums, stride});
            }
            for (int64_t at = 0; at < pixels.size(); ++at) {
              float* to = y + (problem * Pixels(l) + pixels.begin + at) * channels;
              for (int64_t i = 0, n = blocks.begin * kLanes; i < blocks.size(); ++i, n += kLanes) {
                StoreLanes(sums[i * stride + at], channels - n, to + n);
              }
            }
          }};
}

// Adds F filters' products with P windows to `response`.
template <int F, int P>
NPTN_INLINE void AddResponses(const Layout& l, const float* x, const int32_t* corners,
                              const Floats* const (&filter)[F], Floats (&response)[F][P]) {
  const float* window[P];
  NPTN_UNROLL for (int p = 0; p < P; ++p) window[p] = x + corners[p];
  const int32_t* tap_offset = l.tap_offset;
  const int64_t taps = l.taps;
  int64_t tap = 0;
  do {
    const int64_t offset = tap_offset[tap];
    AddOuterProduct(
        response, [&](int f) { return filter[f][tap]; },
        [&](int p) { return Splat(window[p][offset]); });
  } while (++tap < taps);
}

// Adds one block's maxima to its sums and, if kNoted, its winners to their words.
template <int F, bool kChunked, bool kNoted>
__attribute__((noinline)) void AddMaxima(const Layout l, const Share& share, const Floats* filters,
                                         Floats* sums, Words* winners) {
  constexpr int P = Partners(F);
  const int64_t count = share.pixels.size(), chunks = kChunked ? l.chunks : 1;
  const uint32_t shift = CodeShift(l, share.m);
  const float* const x = share.x;
  const int32_t* const corners = share.corners;
  for (int64_t at = 0; at < count; at += P) {
    Floats best[P];
    Ints code[P];
    const auto compete = [&](auto size, int32_t chunk) NPTN_INLINE_LAMBDA {
      constexpr int K = decltype(size)::value;
      const Floats* filter[K];
      Floats response[K][P];
      NPTN_UNROLL for (int f = 0; f < K; ++f) {  // A spare slot repeats the last filter, and loses.
        const int64_t g = kChunked ? std::min<int64_t>(chunk * F + f, l.transforms - 1) : f;
        filter[f] = filters + g * l.Rows();
        NPTN_UNROLL for (int p = 0; p < P; ++p) response[f][p] = filter[f][l.taps];
      }
      AddResponses(l, x, corners + at, filter, response);
      NPTN_UNROLL for (int p = 0; p < P; ++p) {
        Ints winner;
        Floats top = Compete(response, p, winner);
        if (chunk > 0) {
          winner = Select(top > best[p], winner + F * chunk, code[p]);
          top = (Floats)((Ints)Larger(top, best[p]) | EitherNan(top, top));
        }
        if (chunk + 1 < chunks) {
          best[p] = top, code[p] = winner;
        } else {
          sums[at + p] += top;
          if (kNoted && at + p < count) winners[at + p] |= (Words)winner << shift;
        }
      }
    };
    ForChunks<F, kChunked>(l.transforms, compete);
  }
}

template <int F, bool kChunked>
Stage ForwardOf(const Layout& l, const Floats* x, const float* weights, Words* winners, float* y) {
  return Output(l, x, weights, y, [=](const Share& s) {
    for (int64_t i = 0; i < s.blocks.size(); ++i) {
      const Floats* filters = s.filters + i * BlockSize(l);
      if (!winners) {
        AddMaxima<F, kChunked, false>(l, s, filters, s.sums + i * s.stride, nullptr);
        continue;
      }
      Words* words = winners + WinnerPlane(l, s.problem, s.m, s.blocks.begin + i) + s.pixels.begin;
      if (CodeShift(l, s.m) == 0) memset(words, 0, s.pixels.size() * sizeof(Words));
      AddMaxima<F, kChunked, true>(l, s, filters, s.sums + i * s.stride, words);
    }
  });
}

// With G = 1, several blocks take the place of a node's filters.
inline Stage PlainForward(const Layout& l, const Floats* x, const float* weights, float* y) {
  return Output(l, x, weights, y, [=](const Share s) {
    ForGroups<kPlainChannels>(s.blocks.size(), [&](auto size, int64_t first) {
      constexpr int F = decltype(size)::value, P = Partners(F);
      const Floats* filter[F];
      NPTN_UNROLL for (int f = 0; f < F; ++f) filter[f] = s.filters + (first + f) * l.Rows();
      for (int64_t at = 0; at < s.pixels.size(); at += P) {
        Floats response[F][P], *sums = s.sums + first * s.stride + at;
        NPTN_UNROLL for (int f = 0; f < F; ++f) {
          NPTN_UNROLL for (int p = 0; p < P; ++p) response[f][p] = filter[f][l.taps];
        }
        AddResponses(l, s.x, s.corners + at, filter, response);
        NPTN_UNROLL for (int f = 0; f < F; ++f) {
          NPTN_UNROLL for (int p = 0; p < P; ++p) sums[f * s.stride + p] += response[f][p];
        }
      }
    });
  });
}

// Writes `winners` too, unless it is null. A winner's code is the number of its filter.
inline Stage Forward(const Layout& l, const Floats* x, const float* weights, Words* winners,
                     float* y) {
  if (l.width == 1) return PlainForward(l, x, weights, y);
  const auto stage = l.chunks > 1   ? (l.width == 3 ? ForwardOf<3, true> : ForwardOf<4, true>)
                     : l.width == 2 ? ForwardOf<2, false>
                     : l.width == 3 ? ForwardOf<3, false>
                                    : ForwardOf<4, false>;
  return stage(l, x, weights, winners, y);
}

// Sums the responses of given winners. Only forward-mode derivatives need it, so it is untuned.
inline Stage Replay(const Layout& l, const Floats* x, const float* weights, const Words* winners,
                    bool with_bias, float* y) {
  return Output(l, x, weights, y, [=](const Share& s) {
    for (int64_t i = 0; i < s.blocks.size(); ++i) {
      const int64_t plane = WinnerPlane(l, s.problem, s.m, s.blocks.begin + i) + s.pixels.begin;
      for (int64_t at = 0; at < s.pixels.size(); ++at) {
        const Words code =
            winners ? winners[plane + at] >> CodeShift(l, s.m) & l.CodeMask() : Words{};
        for (uint32_t g = 0; g < l.transforms; ++g) {
          const Floats* const filter[1] = {s.filters + i * BlockSize(l) + g * l.Rows()};
          Floats response[1][1] = {{with_bias ? filter[0][l.taps] : Floats{}}};
          AddResponses(l, s.x, s.corners + at, filter, response);
          s.sums[i * s.stride + at] += Keep(code == g, response[0][0]);
        }
      }
    }
  });
}

}  // namespace nptn::channels
