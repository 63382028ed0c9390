// How one call's arrays are laid out on the GPU. calls.py chooses the numbers.
//
// Images come last: x is (problems, M, rows, columns, B), and y the same with N. A thread works on
// a pack of P neighbouring images at one pixel, so that it loads them at once and checks the padding
// once for all. A warp's packs are consecutive, and its loads coalesce at any width and stride.
//
// Output channels come in groups of four. The weights are (problems, M, groups, taps + 1, G, 4),
// with the filter bias as the last tap. The winners are (problems, M, groups, rows, columns, B):
// one Code holds the winning g of a group's four channels, in a quarter of its bits each.
#pragma once

#include <cuda_runtime.h>

#include <cstdint>

#define NPTN_UNROLL _Pragma("unroll")
#define NPTN_DEVICE __device__ __forceinline__

namespace nptn {

constexpr int kWarp = 32;
constexpr int kGroup = 4;
constexpr int kChunk = 4;  // filters of a node that are in registers together

struct Axis {
  int inputs, outputs, window, stride, dilation, margin;

  // The input under a tap of the window at `output`. It may lie in the padding.
  NPTN_DEVICE int Source(int output, int tap) const {
    return output * stride - margin + tap * dilation;
  }
  NPTN_DEVICE bool Holds(int input) const { return unsigned(input) < unsigned(inputs); }
};

struct Layout {
  int problems, batch, inputs, outputs, transforms, groups, taps;
  int pack;     // P: 4 if that divides the batch, or else 1
  int packs;    // at each pixel
  int in_packs, out_packs;  // in one channel
  int slices;   // warps that share the input channels of one output
  int splits;   // warps that share the pixels of one weight's gradient
  Axis rows, columns;

  // Into the weights, in vectors of a group's four channels.
  NPTN_DEVICE int64_t Filters(int64_t problem, int m, int group) const {
    return ((problem * inputs + m) * groups + group) * (taps + 1) * transforms;
  }
  // Into x, y and the winners, in packs.
  NPTN_DEVICE int64_t InPlane(int64_t problem, int m) const {
    return (problem * inputs + m) * in_packs;
  }
  NPTN_DEVICE int64_t OutPlane(int64_t problem, int n) const {
    return (problem * outputs + n) * out_packs;
  }
  NPTN_DEVICE int64_t Winners(int64_t problem, int m, int group) const {
    return ((problem * inputs + m) * groups + group) * out_packs;
  }
};

// From CudaCalls.sizes() in calls.py, in its order.
inline Layout ReadLayout(const int64_t* sizes) {
  Layout l;
  for (int* field : {&l.problems, &l.batch, &l.inputs, &l.outputs, &l.transforms, &l.groups,
                     &l.taps, &l.pack, &l.packs, &l.in_packs, &l.out_packs, &l.slices, &l.splits}) {
    *field = int(*sizes++);
  }
  for (Axis* a : {&l.rows, &l.columns}) {
    for (int* field : {&a->inputs, &a->outputs, &a->window, &a->stride, &a->dilation, &a->margin}) {
      *field = int(*sizes++);
    }
  }
  return l;
}

// Aligned to its size, so that it moves in one instruction.
template <typename T, int kSize>
struct alignas(sizeof(T) * kSize) Pack {
  T at[kSize];
};
using Channels = Pack<float, kGroup>;

template <typename Code>
constexpr int kCodeBits = 8 * sizeof(Code) / kGroup;

template <typename Code>
NPTN_DEVICE unsigned WinnerOf(unsigned code, int n) {
  return code >> (n * kCodeBits<Code>) & ((1u << kCodeBits<Code>) - 1);
}

// A pack's place in a channel.
struct Place {
  int row, column, pack;

  NPTN_DEVICE static Place Of(int index, int columns, int packs) {
    const int pixel = index / packs;
    return {pixel / columns, pixel % columns, index % packs};
  }
};

// Takes the fastest-changing coordinate, of `count` values, off a flat index.
NPTN_DEVICE int Peel(int64_t& index, int count) {
  const int coordinate = int(index % count);
  index /= count;
  return coordinate;
}

__host__ __device__ constexpr int CeilDiv(int a, int b) { return (a + b - 1) / b; }

}  // namespace nptn
