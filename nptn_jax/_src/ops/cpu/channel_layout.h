// The second layout: each vector lane holds an output channel, and pixels are broadcast.
//
// One small image fills the vectors, and each weight is moved once a task. With all images' pixels
// in one row, and kLanes output channels to a block:
//   x        (problems, M, padded pixels), in floats
//   dy       (problems, blocks, pixels), in vectors
//   winners  (problems, words, blocks, pixels), in vectors; a word holds `per_word` input channels
#pragma once

#include <cstring>

#include "layout.h"

namespace nptn::channels {

// Pixels that a loop takes at once: their vectors stay in L1.
constexpr int64_t kSpan = 1024 / kLanes + 64;

inline int64_t Blocks(const Layout& l) { return CeilDiv(l.out.channels, kLanes); }
inline int64_t Pixels(const Layout& l) { return l.batch * l.out.size; }

// Of a gathered block (G, rows), in vectors.
inline int64_t BlockSize(const Layout& l) { return l.transforms * l.Rows(); }

inline int64_t InputPlane(const Layout& l, int64_t problem, int64_t m) {
  return (problem * l.in.channels + m) * l.in.plane * kLanes;
}
inline int64_t OutputPlane(const Layout& l, int64_t problem, int64_t block) {
  return (problem * Blocks(l) + block) * l.out.plane;
}
inline int64_t WinnerPlane(const Layout& l, int64_t problem, int64_t m, int64_t block) {
  return OutputPlane(l, problem * l.words + m / l.per_word, block);
}
inline uint32_t CodeShift(const Layout& l, int64_t m) { return m % l.per_word * l.bits; }

// Where the windows of `count` pixels from `first` on lie in a plane of x.
inline void FindCorners(const Layout& l, int64_t first, int64_t count, int32_t* corners) {
  int64_t image = first / l.out.size, at = first % l.out.size;
  for (int64_t i = 0; i < count; ++i) {
    corners[i] = image * l.in.positions + l.window_corner[at];
    if (++at == l.out.size) at = 0, ++image;
  }
}

// Some of the things in a row, cut into `parts` nearly equal ones.
struct Range {
  int64_t begin, end;
  Range(int64_t count, int64_t parts, int64_t part)
      : begin(count * part / parts), end(count * (part + 1) / parts) {}
  int64_t size() const { return end - begin; }
};

// This thread's room for `count` vectors, until it asks for the same kPurpose again.
template <int kPurpose>
Floats* Room(int64_t count) {
  thread_local std::vector<Sum> room;
  if (int64_t(room.size()) < count) room.resize(count);
  return &room[0].lanes;
}

// The first `count` lanes, from or to memory of any alignment.
NPTN_INLINE Floats LoadLanes(const float* from, int64_t count) {
  Floats value{};
  count >= kLanes ? memcpy(&value, from, sizeof value) : memcpy(&value, from, 4 * count);
  return value;
}
NPTN_INLINE void StoreLanes(const Floats& value, int64_t count, float* to) {
  count >= kLanes ? memcpy(to, &value, sizeof value) : memcpy(to, &value, 4 * count);
}

// Between x or dx (problems, batch, pixels, M) and its planes. A task is some positions.
template <bool kUnpack>
Stage MoveInput(const Layout& l, float* array, Floats* planes) {
  const int64_t positions = l.batch * l.in.positions, vectors = CeilDiv(positions, kLanes);
  const int64_t parts = CeilDiv(vectors, 32);
  return {l.problems * parts, [=](int64_t task) {
            const int64_t problem = task / parts, channels = l.in.channels;
            const Range range(vectors, parts, task % parts);
            std::vector<float> spare(channels);
            int64_t image = range.begin * kLanes / l.in.positions;
            int64_t at = range.begin * kLanes % l.in.positions;
            for (int64_t vector = range.begin; vector < range.end; ++vector) {
              float* pixel[kLanes];
              for (float*& each : pixel) {
                const int64_t index = image < l.batch ? l.in.index[at] : -1;
                const int64_t number = (problem * l.batch + image) * l.in.size + index;
                each = index < 0 ? spare.data() : array + number * channels;
                if (++at == l.in.positions) at = 0, ++image;
              }
              Floats* first = planes + InputPlane(l, problem, 0) / kLanes + vector;
              kUnpack ? LanesToPixels<false>(first, l.in.plane, channels, pixel)
                      : PixelsToLanes(pixel, channels, first, l.in.plane);
            }
          }};
}

inline Stage PackOutput(const Layout& l, const float* dy, Floats* packed) {
  const int64_t parts = CeilDiv(Pixels(l), kSpan);
  return {l.problems * parts, [=](int64_t task) {
            const int64_t problem = task / parts, channels = l.out.channels;
            const Range range(Pixels(l), parts, task % parts);
            for (int64_t n = 0; n < channels; n += kLanes) {
              Floats* to = packed + OutputPlane(l, problem, n / kLanes);
              const float* from = dy + problem * Pixels(l) * channels + n;
              for (int64_t at = range.begin; at < range.end; ++at) {
                to[at] = LoadLanes(from + at * channels, channels - n);
              }
            }
          }};
}

// Input channel m's weights of some blocks, as (blocks, G, rows). Spare lanes get zeros, and so do
// the biases of a layer without any. It fetches the next channel's: they lie in too many short rows
// for the processor to foresee.
inline void GatherBlocks(const Layout& l, const float* weights, int64_t problem, int64_t m,
                         Range blocks, Floats* __restrict__ to) {
  const int64_t count = l.transforms, rows = l.Rows(), channels = l.out.channels;
  const float* const end = weights + l.Weight(l.problems, 0, 0, 0);
  const int64_t ahead = m + 1 < l.in.channels ? channels * count : 0;
  for (int64_t row = 0; row < rows; ++row) {
    Floats* block = to + row;
    if (row == l.stored_rows) {
      for (int64_t i = 0; i < blocks.size() * count; ++i) block[i * rows] = Floats{};
      break;
    }
    const float* const first = weights + l.Weight(problem, row, m, 0);
    for (int64_t n = blocks.begin * kLanes; n < blocks.end * kLanes;
         n += kLanes, block += count * rows) {
      const float* from = first + n * count;
      const int64_t lanes = std::min<int64_t>(kLanes, channels - n);
      for (int64_t i = 0; i < lanes * count; i += 16) __builtin_prefetch(from + ahead + i, 0, 2);
      if (count == 1) {
        block[0] = LoadLanes(from, lanes);
      } else if (lanes == kLanes && end - from >= kLanes * count + 3) {  // It reads four at a time.
        for (int64_t g = 0; g < count; g += 4) {
          Floats v[4];
          NPTN_UNROLL for (int i = 0; i < 4; ++i) {
            v[i] =
                Join([&](int group) { return *(const Four*)(from + (4 * group + i) * count + g); });
          }
          Transpose(v);
          NPTN_UNROLL for (int i = 0; i < 4; ++i) {
            if (g + i < count) block[(g + i) * rows] = v[i];
          }
        }
      } else {
        for (int64_t g = 0; g < count; ++g) {
          block[g * rows] = Floats{};
          for (int lane = 0; lane < lanes; ++lane) block[g * rows][lane] = from[lane * count + g];
        }
      }
    }
  }
}

// The reverse. It writes four filters at a time, and what is too much is overwritten by the next.
inline void ScatterBlocks(const Layout& l, const Floats* __restrict__ from, int64_t problem,
                          int64_t m, Range blocks, float* weights) {
  const int64_t count = l.transforms, rows = l.Rows();
  const int64_t end = std::min(blocks.end * kLanes, l.out.channels);
  for (int64_t row = 0; row < l.stored_rows; ++row) {
    const Floats* block = from + row;
    float* const first = weights + l.Weight(problem, row, m, 0);
    for (int64_t n = blocks.begin * kLanes; n < end; n += kLanes, block += count * rows) {
      float* to = first + n * count;
      if (count == 1) {
        StoreLanes(block[0], end - n, to);
      } else if (n + kLanes < end) {
        for (int64_t g = (count - 1) / 4 * 4; g >= 0; g -= 4) {
          Floats v[4];
          NPTN_UNROLL for (int i = 0; i < 4; ++i) v[i] = block[std::min(g + i, count - 1) * rows];
          Transpose(v);
          NPTN_UNROLL for (int lane = 0; lane < kLanes; ++lane) {
            *(Four*)(to + lane * count + g) = ((const Four*)&v[lane % 4])[lane / 4];
          }
        }
      } else {
        for (int64_t g = 0; g < count; ++g) {
          for (int64_t lane = 0; lane < end - n; ++lane)
            to[lane * count + g] = block[g * rows][lane];
        }
      }
    }
  }
}

}  // namespace nptn::channels
