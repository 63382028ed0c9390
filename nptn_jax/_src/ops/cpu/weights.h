// Moves weights between the caller's array and the order in which the vector loops use them.
//
// The array is (problems, stored rows, M, N, G), as the layer holds it, so XLA need not copy it. A
// task gathers the nodes that it needs as (nodes, chunks, rows, width).
#pragma once

#include "layout.h"

namespace nptn {

// Calls move(index in the array, index among the gathered, whether it is a spare slot) for a row.
// Spare slots repeat the last filter, which wins the tie, so they are never chosen.
template <typename Move>
NPTN_INLINE void ForWeightsOfRow(const Layout& l, int64_t row, int64_t count, Move move) {
  auto with_width = [&](auto width) {
    constexpr int F = decltype(width)::value;
    const int64_t step = l.Rows() * F, transforms = l.transforms, chunks = l.chunks;
    if (chunks == 1) {
      for (int64_t n = 0; n < count; ++n) {
        NPTN_UNROLL for (int f = 0; f < F; ++f) move(n * F + f, n * step + row * F + f, false);
      }
      return;
    }
    for (int64_t n = 0, at = row * F; n < count; ++n) {
      for (int64_t g = 0; g < chunks * F; g += F, at += step) {
        NPTN_UNROLL for (int f = 0; f < F; ++f) {
          move(n * transforms + std::min(g + f, transforms - 1), at + f, g + f >= transforms);
        }
      }
    }
  };
  WithConstant<4>(l.width, with_width);
}

// Of `count` nodes from (m, first) on. A layer without filter biases gets zeros. The next call
// will start `ahead` nodes later: the rows are too many and too short for the processor to foresee.
inline void GatherNodes(const Layout& l, const float* weights, int64_t problem, int64_t m,
                        int64_t first, int64_t count, int64_t ahead, float* __restrict__ nodes) {
  if (m * l.out.channels + first + ahead + count > l.in.channels * l.out.channels) ahead = 0;
  for (int64_t row = 0; row < l.stored_rows; ++row) {
    const float* from = weights + l.Weight(problem, row, m, first);
    const float* next = from + ahead * l.transforms;
    for (int64_t i = 0; i < count * l.transforms; i += 16) __builtin_prefetch(next + i, 0, 2);
    ForWeightsOfRow(l, row, count, [&](int64_t i, int64_t j, bool) { nodes[j] = from[i]; });
  }
  if (l.stored_rows > l.taps) return;
  ForWeightsOfRow(l, l.taps, count, [&](int64_t, int64_t j, bool) { nodes[j] = 0; });
}

inline void ScatterNodes(const Layout& l, const float* __restrict__ nodes, int64_t problem,
                         int64_t m, int64_t first, int64_t count, float* weights) {
  for (int64_t row = 0; row < l.stored_rows; ++row) {
    float* to = weights + l.Weight(problem, row, m, first);
    ForWeightsOfRow(l, row, count, [&](int64_t i, int64_t j, bool spare) {
      if (!spare) to[i] = nodes[j];
    });
  }
}

// This thread's room for `count` gathered nodes, until it asks again.
inline float* RoomForNodes(const Layout& l, int64_t count) {
  thread_local std::vector<float> room;
  if (int64_t(room.size()) < count * l.NodeSize()) room.resize(count * l.NodeSize());
  return room.data();
}

}  // namespace nptn
