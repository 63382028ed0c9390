// How one call's arrays are laid out for the vector loops. layout.py chooses the numbers.
//
// A tile is kLanes images, or horizontal strips of fewer images, one in each vector lane. Weights
// are broadcast, so any channel count, width and stride fills the vectors. Geometry arrives as
// index tables: these loops know nothing of rank, padding, stride or dilation.
#pragma once

#include <algorithm>
#include <type_traits>
#include <vector>

#include "parallel.h"
#include "simd.h"

namespace nptn {

inline int64_t CeilDiv(int64_t a, int64_t b) { return (a + b - 1) / b; }

// AVX-512 has twice the registers of AVX2, so its loops keep more sums.
constexpr bool kManyRegisters = kLanes == 16;

// Vectors that go with F filters to fill three quarters of the registers. Each also takes an
// integer register for its address, hence eight at most.
constexpr int Partners(int filters) { return std::min((kManyRegisters ? 24 : 12) / filters, 8); }

// Where G = 1 nothing competes, and this many output channels take the place of a node's filters.
constexpr int kPlainChannels = 4;

// Calls body(integral_constant<size>), for a size from 1 to kMost.
template <int kMost, typename Body>
NPTN_INLINE void WithConstant(int64_t size, Body& body) {
  if (size == kMost) return body(std::integral_constant<int, kMost>());
  if constexpr (kMost > 1) WithConstant<kMost - 1>(size, body);
}

// Cuts `count` items into nearly equal groups of at most kMost, and calls body(size, first) on each.
template <int kMost, typename Body>
NPTN_INLINE void ForGroups(int64_t count, Body body) {
  const int64_t groups = CeilDiv(count, kMost), small = count / groups, larger = count % groups;
  for (int64_t group = 0, first = 0; group < groups; ++group) {
    const int64_t size = small + (group < larger);
    auto call = [&](auto constant) { body(constant, first); };
    WithConstant<kMost>(size, call);
    first += size;
  }
}

// One side of the layer: an array (problems, batch, size, channels) and its packed form.
struct Side {
  int64_t size, channels;
  int64_t positions;     // of one strip, padding included
  int64_t plane;         // vectors from one packed channel to the next
  const int32_t* index;  // (strips, positions): the pixel at each position, or -1
};

struct Layout {
  int64_t problems, batch;  // independent layers (from vmap or feature groups); images in each
  int64_t by_channel;       // whether channel_layout.h applies, with one strip an image
  int64_t strips, tiles;    // strips an image; tiles a problem
  Side in, out;
  int64_t taps, transforms;
  int64_t stored_rows;           // the taps, and one more if there are filter biases
  const int32_t* tap_offset;     // (taps): input position, relative to the window's corner
  const int32_t* window_corner;  // (out.positions): input position
  // A node's G filters come in `chunks` of `width` <= 4. A winner's code is 4 * chunk + filter;
  // a 32-bit word holds the codes of `per_word` output channels, `bits` each.
  int64_t chunks, width, bits, words, per_word;

  int64_t AllTiles() const { return problems * tiles; }

  // The last row of a filter is its bias.
  int64_t Rows() const { return taps + 1; }

  // Of a gathered node (chunks, rows, width).
  int64_t NodeSize() const { return chunks * Rows() * width; }

  // Into weights (problems, stored rows, M, N, G).
  int64_t Weight(int64_t problem, int64_t row, int64_t m, int64_t n) const {
    return (((problem * stored_rows + row) * in.channels + m) * out.channels + n) * transforms;
  }

  // Into winners (all tiles, M, words, out.positions), in vectors.
  int64_t Winners(int64_t tile, int64_t m, int64_t word) const {
    return ((tile * in.channels + m) * words + word) * out.positions;
  }

  int64_t ChannelsInWord(int64_t word) const {
    return std::min(per_word, out.channels - word * per_word);
  }

  // One more than the largest code.
  int64_t Slots() const { return 4 * (chunks - 1) + width; }

  uint32_t CodeMask() const { return (1u << bits) - 1; }
};

// From Layout.sizes() and Layout.tables() in layout.py, in their order.
inline Layout ReadLayout(const int64_t* sizes, const int32_t* in_index, const int32_t* out_index,
                         const int32_t* tap_offset, const int32_t* window_corner) {
  Layout l;
  for (int64_t* field :
       {&l.problems, &l.batch, &l.by_channel, &l.strips, &l.tiles, &l.in.size, &l.in.channels,
        &l.in.positions, &l.in.plane,
        &l.out.size, &l.out.channels, &l.out.positions, &l.out.plane, &l.taps,
        &l.transforms, &l.stored_rows, &l.chunks, &l.width, &l.bits, &l.words, &l.per_word}) {
    *field = *sizes++;
  }
  l.in.index = in_index, l.out.index = out_index;
  l.tap_offset = tap_offset, l.window_corner = window_corner;
  return l;
}

// Into a packed side (all tiles, channels, plane), in vectors.
inline int64_t Plane(const Side& side, int64_t tile, int64_t channel) {
  return (tile * side.channels + channel) * side.plane;
}

// Finds each lane's pixel in an unpacked array. Padding is a spare pixel, which starts as zeros.
class TilePixels {
 public:
  TilePixels(const Layout& l, const Side& side, int64_t tile, const float* array)
      : channels_(side.channels), spare_(side.channels) {
    for (int lane = 0; lane < kLanes; ++lane) {
      const int64_t slot = tile % l.tiles * kLanes + lane, image = slot / l.strips;
      const int64_t first = (tile / l.tiles * l.batch + image) * side.size * channels_;
      index_[lane] = side.index + slot % l.strips * side.positions;
      image_[lane] = image < l.batch ? const_cast<float*>(array) + first : nullptr;
    }
  }

  NPTN_INLINE auto& At(int64_t position, int64_t channel = 0) {
    NPTN_UNROLL for (int lane = 0; lane < kLanes; ++lane) {
      const int64_t index = index_[lane][position];
      pixel_[lane] = (image_[lane] && index >= 0 ? image_[lane] + index * channels_ : spare_.data()) + channel;
    }
    return pixel_;
  }

 private:
  int64_t channels_;
  std::vector<float> spare_;
  const int32_t* index_[kLanes];
  float *image_[kLanes], *pixel_[kLanes];
};

inline Stage PackSide(const Layout& l, const Side& side, const float* array, Floats* packed) {
  constexpr int64_t kSpan = 256;
  const int64_t spans = CeilDiv(side.positions, kSpan);
  return {l.AllTiles() * spans, [=](int64_t task) {
            const int64_t tile = task / spans, begin = task % spans * kSpan;
            TilePixels pixels(l, side, tile, array);
            Floats* planes = packed + Plane(side, tile, 0);
            for (int64_t at = begin; at < std::min(begin + kSpan, side.positions); ++at) {
              PixelsToLanes(pixels.At(at), side.channels, planes + at, side.plane);
            }
          }};
}

// Adds, since strips overlap. An image lies in one tile, so tasks do not collide.
inline Stage UnpackInput(const Layout& l, const Floats* packed, float* array) {
  return {l.AllTiles(), [=](int64_t tile) {
            const int64_t images = kLanes / l.strips, first = tile % l.tiles * images;
            const int64_t size = l.in.size * l.in.channels;
            std::fill_n(array + (tile / l.tiles * l.batch + first) * size,
                        std::min(images, l.batch - first) * size, 0.0f);
            TilePixels pixels(l, l.in, tile, array);
            const Floats* planes = packed + Plane(l.in, tile, 0);
            for (int64_t at = 0; at < l.in.positions; ++at) {
              LanesToPixels<true>(planes + at, l.in.plane, l.in.channels, pixels.At(at));
            }
          }};
}

}  // namespace nptn
