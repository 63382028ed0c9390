// The contest among a node's filters, in either layout.
#pragma once

#include <algorithm>

#include "simd.h"

namespace nptn {

// The maximum at window p. `negated` gets minus the number of the lowest filter that reaches it: a
// comparison gives -1, so that takes no constants, for which no register is free.
template <int F, int P>
NPTN_INLINE Floats Compete(const Floats (&response)[F][P], int p, Ints& negated) {
  static_assert(2 <= F && F <= 4);
  negated = response[1][p] > response[0][p];
  Floats best = Larger(response[1][p], response[0][p]);
  if constexpr (F > 2) {
    const Floats late = F == 3 ? response[2][p] : Larger(response[F - 1][p], response[2][p]);
    const Ints wins = late > best, twice = wins + wins;
    const Ints claim = F == 3 ? twice : twice + (wins & (response[F - 1][p] > response[2][p]));
    negated = claim < negated ? claim : negated;
    best = Larger(late, best);
  }
  NPTN_UNROLL for (int f = 1; f < F; f += 2) {
    best = (Floats)((Ints)best | EitherNan(response[f][p], response[std::min(f + 1, F - 1)][p]));
  }
  return best;
}

}  // namespace nptn
