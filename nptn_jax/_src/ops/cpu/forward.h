// The layer's output: choosing the winners, or replaying ones chosen before.
#pragma once

#include "contest.h"
#include "weights.h"

namespace nptn {

constexpr int kMaxPerWord = 16;

// The responses of F filters at P windows. weight(row, f) is a tap's weight, or last the bias.
template <int F, int P, typename Weight>
NPTN_INLINE void Respond(const Floats* const (&window)[P], const int32_t* tap_offset, int64_t taps,
                         Weight weight, Floats (&response)[F][P]) {
  NPTN_UNROLL for (int f = 0; f < F; ++f) {
    NPTN_UNROLL for (int p = 0; p < P; ++p) response[f][p] = Splat(weight(taps, f));
  }
  for (int64_t tap = 0; tap < taps; ++tap) {
    const int64_t offset = tap_offset[tap];
    AddOuterProduct(
        response, [&](int f) { return Splat(weight(tap, f)); },
        [&](int p) { return window[p][offset]; });
  }
}

// Adds one input channel's maxima to the sums of `count` output channels, and notes the winners.
// With kOneTap the loop over taps is compiled away; it would cost more than its one product.
template <int F, bool kChunked, bool kOneTap, int P>
NPTN_INLINE void AddMaxima(const Layout& l, const Floats* const (&window)[P], const float* filters,
                           int64_t count, Floats (*sum)[P], Words (&codes)[P]) {
  const int64_t taps = kOneTap ? 1 : l.taps, chunks = kChunked ? l.chunks : 1;
  const int32_t bits = kChunked ? l.bits : 2, corner = 0;
  const int32_t* tap_offset = kOneTap ? &corner : l.tap_offset;
  for (int64_t n = 0; n < count; ++n) {
    Floats best[P];
    Ints code[P];
    const auto compete = [&](auto size, int32_t chunk) NPTN_INLINE_LAMBDA {
      Floats response[decltype(size)::value][P];
      Respond(window, tap_offset, taps, [&](int64_t row, int f) { return filters[row * F + f]; },
              response);
      NPTN_UNROLL for (int p = 0; p < P; ++p) {
        Ints winner;
        Floats top = Compete(response, p, winner);
        if (chunk > 0) {
          winner = Select(top > best[p], winner + 4 * chunk, code[p]);
          top = (Floats)((Ints)Larger(top, best[p]) | EitherNan(top, top));
        }
        if (chunk + 1 < chunks) {
          best[p] = top, code[p] = winner;
        } else {
          sum[n][p] += top;
          codes[p] |= (Words)winner << uint32_t(n * bits);
        }
      }
      filters += F * (taps + 1);
    };
    ForChunks<F, kChunked>(l.transforms, compete);
  }
}

// The output of one word of channels, at P windows of one tile.
template <int P>
struct Block {
  int64_t tile, word, at;
  int valid;  // windows beyond this repeat the last one
  Floats sum[kMaxPerWord][P];
};

// Calls add(block, m, windows, filters) for each input channel of each block, and stores the
// sums. A task is one word of output channels over a span of one tile.
template <int P, typename Add>
Stage Output(const Layout& l, const Floats* x, const float* weights, float* y, Add add) {
  // Longer spans repay the gathering of the weights better, if enough tasks remain.
  const int64_t span = 48 * std::clamp<int64_t>(l.AllTiles() * l.words * l.out.positions / 1536, 1, 4);
  const int64_t spans = CeilDiv(l.out.positions, span);
  return {l.AllTiles() * l.words * spans, [=](int64_t task) {
            const int64_t tile = task / spans / l.words, word = task / spans % l.words;
            const int64_t begin = task % spans * span;
            const int64_t end = std::min(begin + span, l.out.positions);
            const int64_t first = word * l.per_word, count = l.ChannelsInWord(word);
            float* filters = RoomForNodes(l, l.in.channels * count);
            TilePixels pixels(l, l.out, tile, y);
            for (int64_t at = begin; at < end; at += P) {
              Block<P> block{tile, word, at, int(std::min<int64_t>(P, end - at)), {}};
              for (int64_t m = 0; m < l.in.channels; ++m) {
                const Floats* window[P];
                NPTN_UNROLL for (int p = 0; p < P; ++p) {
                  window[p] = x + Plane(l.in, tile, m) + l.window_corner[std::min(at + p, end - 1)];
                }
                float* nodes = filters + m * count * l.NodeSize();
                if (at == begin) {
                  GatherNodes(l, weights, tile / l.tiles, m, first, count, l.out.channels, nodes);
                }
                add(block, m, window, nodes);
              }
              for (int p = 0; p < block.valid; ++p) {
                LanesToPixels<false>(&block.sum[0][p], P, count, pixels.At(at + p, first));
              }
            }
          }};
}

// Writes `winners` too, unless it is null.
template <int F, bool kChunked, bool kOneTap = false>
Stage ForwardOf(const Layout& l, const Floats* x, const float* weights, Words* winners, float* y) {
  if (!kOneTap && l.taps == 1) return ForwardOf<F, kChunked, true>(l, x, weights, winners, y);
  constexpr int P = Partners(F);
  return Output<P>(l, x, weights, y, [=](auto& block, int64_t m, auto& window, const float* filters) {
    Words codes[P] = {};
    const int64_t count = l.ChannelsInWord(block.word);
    AddMaxima<F, kChunked, kOneTap>(l, window, filters, count, block.sum, codes);
    if (!winners) return;
    Words* stored = winners + l.Winners(block.tile, m, block.word) + block.at;
    NPTN_UNROLL for (int p = 0; p < P; ++p) {
      if (p < block.valid) stored[p] = codes[p];
    }
  });
}

inline Stage PlainForward(const Layout& l, const Floats* x, const float* weights, float* y) {
  constexpr int P = Partners(kPlainChannels);
  return Output<P>(l, x, weights, y, [=](auto& block, int64_t, auto& window, const float* filters) {
    const int64_t rows = l.Rows();
    ForGroups<kPlainChannels>(l.ChannelsInWord(block.word), [&](auto size, int64_t first) {
      constexpr int F = decltype(size)::value;
      const float* group = filters + first * rows;
      Floats response[F][P];
      Respond(window, l.tap_offset, l.taps,
              [&](int64_t row, int f) { return group[f * rows + row]; }, response);
      NPTN_UNROLL for (int f = 0; f < F; ++f) {
        NPTN_UNROLL for (int p = 0; p < P; ++p) block.sum[first + f][p] += response[f][p];
      }
    });
  });
}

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
  return Output<1>(l, x, weights, y, [=](auto& block, int64_t m, auto& window, const float* filters) {
    const Words codes = winners ? winners[l.Winners(block.tile, m, block.word) + block.at] : Words{};
    for (int64_t n = 0; n < l.ChannelsInWord(block.word); ++n) {
      const Words code = codes >> uint32_t(n * l.bits) & l.CodeMask();
      for (uint32_t chunk = 0; chunk < l.chunks; ++chunk, filters += l.width * l.Rows()) {
        float bias[4] = {};
        if (with_bias) std::copy_n(filters + l.width * l.taps, l.width, bias);
        Floats response = Pick(bias, code);
        for (int64_t tap = 0; tap < l.taps; ++tap) {
          const Floats weight = winners ? Pick(filters + l.width * tap, code) : Splat(filters[tap]);
          response += window[0][l.tap_offset[tap]] * weight;
        }
        block.sum[n][0] += Keep(code >> 2 == chunk, response);
      }
    }
  });
}

}  // namespace nptn
