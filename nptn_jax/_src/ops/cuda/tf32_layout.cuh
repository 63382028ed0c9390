// What the tensor cores' kernels share. tf32_calls.py chooses the numbers.
//
// x, y and the winners are as in layout.cuh, always in packs of four images. Output channels come
// in tiles of 16, and the weights are (problems, M, tiles, G, taps + 1, 16).
//
// A lane with no tap, channel or pack of its own loads the last one again, which is quicker than
// loading nothing. Its products are dropped, or their other factor is zero.
#pragma once

#include "instructions.cuh"
#include "layout.cuh"

namespace nptn::tf32 {

constexpr int kImages = 4;      // in a pack
constexpr int kTile = 16;       // output channels
constexpr int kTileGroups = kTile / kGroup;
constexpr int kSide = 8;        // packs or taps in one product
constexpr int kMostTaps = 121;

using Images = Pack<float, kImages>;
using Pair = Pack<float, 2>;  // of channels

// A thread's place in its block, and in the terms of MultiplyTiles.
struct Lane {
  int warp, quad, member;

  NPTN_DEVICE static Lane Own() {
    return {int(threadIdx.x / kWarp), int(threadIdx.x % kWarp / 4), int(threadIdx.x % 4)};
  }
};

// Into the weights, in rows of a tile's 16 channels.
NPTN_DEVICE int64_t FirstRow(const Layout& l, int64_t plane, int tile) {
  return (plane * l.tiles + tile) * l.transforms * (l.taps + 1);
}

// The tensor cores cut digits off. This first adds about half of the last one that stays, so that
// the error has no bias. Infinities, NaNs and numbers that fit TF32 come through unchanged.
constexpr float kRounding = 1.00035f;

// The winners of a group's channels in a pack of images, in words of 32 bits.
template <typename Code>
struct Winners {
  static constexpr int kBits = kCodeBits<Code>;
  static constexpr unsigned kMask = (1u << kBits) - 1, kOnes = ~0u / kMask;

  Pack<unsigned, sizeof(Code)> words;

  // `value` if filter g won in channel n of image p, or else 0.
  NPTN_DEVICE float IfWon(int g, int n, int p, float value) const {
    const int bit = (p * kGroup + n) * kBits;
    return (words.at[bit / 32] ^ g * kOnes) & kMask << bit % 32 ? 0.0f : value;
  }
};

}  // namespace nptn::tf32
