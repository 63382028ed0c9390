// The maximum over a node's filters, and which filter gave it.
#pragma once

#include "instructions.cuh"
#include "layout.cuh"

namespace nptn {

// The best responses so far of a group's nodes to a pack of images, and their filters.
template <typename Code, int P>
struct Contest {
  // A GPU adds floats twice as fast as integers, and these hold a narrow Code exactly.
  using Count = std::conditional_t<sizeof(Code) < 4, float, unsigned>;

  float best[kGroup][P];
  unsigned code[P];

  // Enters the W filters from `first` on. The first of equals wins, and a NaN is always the best.
  // With kReplay, `code` already holds the winners.
  template <bool kReplay, int W>
  NPTN_DEVICE void Enter(const float (&response)[W][kGroup][P], int first) {
    constexpr unsigned kMask = (1u << kCodeBits<Code>) - 1, kOnes = Code(~0u) / kMask;
    NPTN_UNROLL for (int p = 0; p < P; ++p) {
      Count count = 0;
      unsigned beaten = 0;
      NPTN_UNROLL for (int n = 0; n < kGroup; ++n) {
        if constexpr (kReplay) {
          NPTN_UNROLL for (int w = 0; w < W; ++w) {
            if (WinnerOf<Code>(code[p], n) == unsigned(first + w)) best[n][p] = response[w][n][p];
          }
        } else {
          float top = response[0][n][p];
          NPTN_UNROLL for (int w = 1; w < W; ++w) top = MaxOrNan(top, response[w][n][p]);
          bool losing = true;  // The winner is the count of the losers before it.
          NPTN_UNROLL for (int w = 0; w < W - 1; ++w) {
            losing &= response[w][n][p] != top;
            if (losing) count += 1u << n * kCodeBits<Code>;
          }
          if (!(top <= best[n][p])) beaten += kMask << n * kCodeBits<Code>;
          best[n][p] = first ? MaxOrNan(best[n][p], top) : top;
        }
      }
      const unsigned winners = unsigned(count) + first * kOnes;
      if (!kReplay) code[p] = first ? (code[p] & ~beaten) | (winners & beaten) : winners;
    }
  }
};

}  // namespace nptn
