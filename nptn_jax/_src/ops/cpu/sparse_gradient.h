// The weights' gradient at a cost that does not grow with G.
//
// Here the vector lanes hold a window's taps, not images. For each image, window and output
// channel, dy times the patch is added to the winner's sums alone.
#pragma once

#include "weights.h"

namespace nptn {

constexpr int kMostPatchVectors = 4;  // Larger windows take several passes.
constexpr int64_t kSumBytes = 16 * 1024;  // of one task, so that they stay in L1

// Adds one tile's share to the sums (channels, slots, V) of V vectors of rows, from `first_row` on.
template <int V>
void AddWinningPatches(const Layout& l, int64_t tile, int64_t m, int64_t first_word,
                       int64_t end_word, int64_t first_row, const Floats* x, const Floats* dy,
                       const Words* winners, bool with_bias, Floats* sums) {
  const int64_t rows = std::min<int64_t>(V * kLanes, l.Rows() - first_row);
  const int64_t taps = std::min(rows, l.taps - first_row), node = l.Slots() * V;
  const int64_t plane = l.out.plane * kLanes;
  const int lanes = std::min<int64_t>(kLanes, l.batch * l.strips - tile % l.tiles * kLanes);
  const uint32_t bits = l.bits, code_mask = l.CodeMask();
  Floats by_row[V * kLanes] = {}, by_lane[kLanes][V];
  if (taps < rows) by_row[taps] = Splat(with_bias);
  float* patches[kLanes];
  for (int lane = 0; lane < kLanes; ++lane) patches[lane] = (float*)by_lane[lane];

  for (int64_t at = 0; at < l.out.positions; ++at) {
    const Floats* window = x + Plane(l.in, tile, m) + l.window_corner[at];
    for (int64_t t = 0; t < taps; ++t) by_row[t] = window[l.tap_offset[first_row + t]];
    LanesToPixels<false>(by_row, 1, V * kLanes, patches);
    for (int64_t word = first_word; word < end_word; ++word) {
      const auto* codes = (const uint32_t*)(winners + l.Winners(tile, m, word) + at);
      const auto* gradients = (const float*)(dy + Plane(l.out, tile, word * l.per_word) + at);
      Floats* const begin = sums + (word - first_word) * l.per_word * node;
      Floats* const end = begin + l.ChannelsInWord(word) * node;
      for (int lane = 0; lane < lanes; ++lane) {
        Floats patch[V];
        NPTN_UNROLL for (int v = 0; v < V; ++v) patch[v] = by_lane[lane][v];
        uint32_t code = codes[lane];
        const float* gradient = gradients + lane;
#pragma GCC unroll 2
        for (Floats* sum = begin; sum < end; sum += node, gradient += plane, code >>= bits) {
          Floats* winner = sum + (code & code_mask) * V;
          const Floats value = Splat(*gradient);
          NPTN_UNROLL for (int v = 0; v < V; ++v) winner[v] += value * patch[v];
        }
      }
    }
  }
}

// A task is some words of output channels of one input channel, over the whole batch.
inline Stage SparseWeightGradient(const Layout& l, const Floats* x, const Floats* dy,
                                  const Words* winners, bool with_bias, float* dweights) {
  const int64_t vectors = CeilDiv(l.Rows(), kLanes), passes = CeilDiv(vectors, kMostPatchVectors);
  const int64_t each = CeilDiv(vectors, passes), node = l.Slots() * each;
  const int64_t fitting = kSumBytes / (l.per_word * node * sizeof(Floats));
  const int64_t blocks = CeilDiv(l.words, std::max<int64_t>(fitting, 1));
  const int64_t words = CeilDiv(l.words, blocks);
  return {l.problems * l.in.channels * blocks, [=](int64_t task) {
            const int64_t problem = task / blocks / l.in.channels, m = task / blocks % l.in.channels;
            const int64_t first = task % blocks * words, end = std::min(first + words, l.words);
            const int64_t channels = std::min(end * l.per_word, l.out.channels) - first * l.per_word;
            if (channels <= 0) return;
            thread_local std::vector<Sum> sums, totals;
            sums.assign(channels * node, Sum{}), totals.resize(sums.size());
            float* nodes = RoomForNodes(l, channels);
            for (int64_t row = 0; row < l.Rows(); row += each * kLanes) {
              // Tile by tile, so that rounding errors do not grow with the batch.
              for (int64_t tile = 0; tile < l.tiles; ++tile) {
                auto add = [&](auto size) {
                  AddWinningPatches<decltype(size)::value>(l, problem * l.tiles + tile, m, first, end,
                                                           row, x, dy, winners, with_bias,
                                                           &sums[0].lanes);
                };
                WithConstant<kMostPatchVectors>(each, add);
                for (size_t i = 0; i < sums.size(); ++i) {
                  totals[i].lanes = tile ? totals[i].lanes + sums[i].lanes : sums[i].lanes;
                  sums[i] = Sum{};
                }
              }
              const int64_t rows = std::min(each * kLanes, l.Rows() - row);
              float* to = nodes + row * l.width;
              for (int64_t i = 0; i < channels * l.chunks; ++i, to += l.Rows() * l.width) {
                const Sum* chunk = &totals[i / l.chunks * node + i % l.chunks * 4 * each];
                for (int64_t f = 0; f < l.width; ++f) {
                  const float* total = (const float*)(chunk + f * each);
                  for (int64_t r = 0; r < rows; ++r) to[r * l.width + f] = total[r];
                }
              }
            }
            ScatterNodes(l, nodes, problem, m, first * l.per_word, channels, dweights);
          }};
}

}  // namespace nptn
