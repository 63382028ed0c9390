// What the tensor cores' kernels share. tf32_calls.py chooses the numbers.
//
// x, y and the winners lie as in layout.cuh, always in packs of four images. Output channels come
// in tiles of 16, and filters in chunks of W. Copies of the last filter fill the last chunk. A
// filter's rows are its bias, its taps, and zeros up to four more than a multiple of eight: two
// for an odd square. The weights are (problems, M, tiles, chunks, rows / 4, W, 4, 16).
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
constexpr int kSlab = 4;        // rows that lie together
constexpr int kBundle = 2;      // input channels that share each load of dy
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

__host__ __device__ constexpr int RowsOf(int taps) {
  return (taps + kSlab) / kSide * kSide + kSlab;
}

// A tap's row and column in the window. The product divides numbers this small exactly.
struct Window {
  int width, inverse;

  NPTN_DEVICE static Window Of(const Layout& l) {
    return {l.columns.window, CeilDiv(1 << 16, l.columns.window)};
  }
  NPTN_DEVICE int Row(int tap) const { return tap * inverse >> 16; }
  NPTN_DEVICE int Column(int tap) const { return tap - Row(tap) * width; }
};

// Places in the weights, in rows of a tile's 16 channels. A plane is one problem's input channel.
template <typename Code, int W>
struct Rows {
  int chunks, in_chunk;

  NPTN_DEVICE static Rows Of(const Layout& l) {
    return {sizeof(Code) == 1 ? 1 : CeilDiv(l.transforms, W), RowsOf(l.taps) * W};
  }
  NPTN_DEVICE int64_t Tile(const Layout& l, int64_t plane, int tile) const {
    return (plane * l.tiles + tile) * chunks * in_chunk;
  }
  NPTN_DEVICE static int InChunk(int row, int w) {
    return (row / kSlab * W + w) * kSlab + row % kSlab;
  }
};

// The tensor cores cut digits off. This first adds about half of the last one that stays, so that
// the error has no bias. Infinities, NaNs and numbers that fit TF32 come through unchanged.
constexpr float kRounding = 1.00035f;

// The winners of a group's channels in a pack of images, in words of 32 bits. Each is four times
// its chunk, plus its place in that chunk.
template <typename Code>
struct Winners {
  Pack<unsigned, sizeof(Code)> words;

  // For Deal: the upper two bits of a winner become 0 if it is in this chunk.
  NPTN_DEVICE Winners In(int chunk) const {
    Winners own = *this;
    NPTN_UNROLL for (unsigned& word : own.words.at) word ^= chunk * 0x44444444u;
    return own;
  }

  // Gives `value` to the filter that won in channel n of image p, and 0 to the others. Half of
  // that is subtraction, which a GPU does twice as fast as choosing.
  template <int W>
  NPTN_DEVICE void Deal(int n, int p, float value, float (&to)[W]) const {
    const int bit = (p * kGroup + n) * kCodeBits<Code>;
    const auto has = [&](unsigned bits) { return words.at[bit / 32] & bits << bit % 32; };
    to[0] = sizeof(Code) > 1 && has(12) ? 0.0f : value;
    if constexpr (W > 2) to[2] = has(2) ? to[0] : 0.0f, to[0] -= to[2];
    if constexpr (W > 1) to[1] = has(1) ? to[0] : 0.0f, to[0] -= to[1];
    if constexpr (W > 3) to[3] = has(1) ? to[2] : 0.0f, to[2] -= to[3];
  }
};

}  // namespace nptn::tf32
