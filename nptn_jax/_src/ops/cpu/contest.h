// The contest among a node's filters, in either layout.
#pragma once

#include <algorithm>
#include <type_traits>

#include "simd.h"

namespace nptn {

// The maximum at window p, and in `winner` the lowest filter that reaches it.
template <int F, int P>
NPTN_INLINE Floats Compete(const Floats (&response)[F][P], int p, Ints& winner) {
  Floats best = response[0][p];
  winner = Ints{};
  NPTN_UNROLL for (int f = 1; f < F; ++f) {
    const Ints claim = (response[f][p] > best) & f;
    winner = f == 2 ? Select(response[f][p] > best, claim, winner) : winner | claim;
    best = Larger(response[f][p], best);
  }
  NPTN_UNROLL for (int f = 1; f < F; f += 2) {
    best = (Floats)((Ints)best | EitherNan(response[f][p], response[std::min(f + 1, F - 1)][p]));
  }
  return best;
}

// Calls compete(integral_constant<size>, chunk) for each chunk of F filters. A last one that is
// not full takes one slot fewer.
template <int F, bool kChunked, typename Body>
NPTN_INLINE void ForChunks(int64_t transforms, Body& compete) {
  if constexpr (kChunked) {
    int32_t chunk = 0;
    for (; (chunk + 1) * F <= transforms; ++chunk) compete(std::integral_constant<int, F>(), chunk);
    if (chunk * F < transforms) compete(std::integral_constant<int, F - 1>(), chunk);
  } else {
    compete(std::integral_constant<int, F>(), 0);
  }
}

}  // namespace nptn
