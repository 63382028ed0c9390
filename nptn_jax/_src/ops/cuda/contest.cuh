// The maximum over a node's filters, and which filter gave it.
#pragma once

#include "instructions.cuh"
#include "layout.cuh"

namespace nptn {

// The best responses so far of a group's nodes to a pack of images, and their filters.
template <typename Code, int P>
struct Contest {
  float best[kGroup][P];
  unsigned code[P];

  // Enters the W filters from `first` on. The first of equals stays, and a NaN always wins.
  // With kReplay, `code` already holds the winners.
  template <bool kReplay, int W>
  NPTN_DEVICE void Enter(const float (&response)[W][kGroup][P], int first) {
    NPTN_UNROLL for (int w = 0; w < W; ++w) {
      NPTN_UNROLL for (int n = 0; n < kGroup; ++n) {
        const unsigned g = first + w, shift = n * kCodeBits<Code>;
        const unsigned others = ~(((1u << kCodeBits<Code>) - 1) << shift);
        NPTN_UNROLL for (int p = 0; p < P; ++p) {
          const float value = response[w][n][p];
          if (kReplay) {
            if (WinnerOf<Code>(code[p], n) == g) best[n][p] = value;
          } else if (g == 0) {
            best[n][p] = value;
          } else {
            if (!(value <= best[n][p])) code[p] = (code[p] & others) | g << shift;
            best[n][p] = MaxOrNan(best[n][p], value);
          }
        }
      }
    }
  }
};

}  // namespace nptn
