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
#include <numeric>
#include <type_traits>

#define NPTN_UNROLL _Pragma("unroll")
#define NPTN_DEVICE __device__ __forceinline__

namespace nptn {

constexpr int kWarp = 32;
constexpr int kGroup = 4;
constexpr int kChunk = 4;  // filters of a node that are in registers together

template <int kValue>
using Constant = std::integral_constant<int, kValue>;

// The windows along one axis that cover an input, and the tap by which each does.
struct Cover {
  int count, output, tap, output_step, tap_step;

  NPTN_DEVICE int Output(int i) const { return output - i * output_step; }
  NPTN_DEVICE int Tap(int i) const { return tap + i * tap_step; }
};

struct Axis {
  int inputs, outputs, window, stride, dilation, margin;
  int output_step, tap_step;  // between windows over one input

  // The input under a tap of the window at `output`. It may lie in the padding.
  NPTN_DEVICE int Source(int output, int tap) const {
    return output * stride - margin + tap * dilation;
  }
  NPTN_DEVICE bool Holds(int input) const { return unsigned(input) < unsigned(inputs); }

  NPTN_DEVICE Cover Over(int input) const {
    const int padded = input + margin;
    if (padded < 0) return {};  // Negative padding has cropped it.
    if (stride == 1 && dilation == 1) {  // The usual case needs no division.
      const int output = min(padded, outputs - 1), tap = padded - output;
      return tap < window ? Cover{min(output + 1, window - tap), output, tap, 1, 1} : Cover{};
    }
    const int extent = (window - 1) * dilation;
    int output = min(padded / stride, outputs - 1);
    int offset = padded - output * stride;
    while (dilation > 1 && offset <= extent && offset % dilation) --output, offset += stride;
    if (output < 0 || offset > extent) return {};
    const int tap = offset / dilation;
    const int more = min(output / output_step, (window - 1 - tap) / tap_step);
    return {1 + more, output, tap, output_step, tap_step};
  }
};

struct Layout {
  int problems, batch, inputs, outputs, transforms, groups, taps;
  int pack;     // P: 4 if that divides the batch, or else 1
  int packs;    // at each pixel
  int in_packs, out_packs;  // in one channel
  int slices;   // warps that share the input channels of one output
  int splits;   // warps that share the pixels of one weight's gradient, or blocks of them
  int tiles;    // of output channels, for the tensor cores; 0 if the call is not for them
  int sharers;  // warps of a block that share a split, on the tensor cores
  int planes_at_once;  // whose gradients the scratch space holds, on the tensor cores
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
                     &l.taps, &l.pack, &l.packs, &l.in_packs, &l.out_packs, &l.slices, &l.splits,
                     &l.tiles, &l.sharers, &l.planes_at_once}) {
    *field = int(*sizes++);
  }
  for (Axis* a : {&l.rows, &l.columns}) {
    for (int* field : {&a->inputs, &a->outputs, &a->window, &a->stride, &a->dilation, &a->margin}) {
      *field = int(*sizes++);
    }
    const int common = std::gcd(a->stride, a->dilation);
    a->output_step = a->dilation / common, a->tap_step = a->stride / common;
  }
  return l;
}

// Aligned to its size, so that it moves in one instruction.
template <typename T, int kSize>
struct alignas(sizeof(T) * kSize) Pack {
  T at[kSize];

  NPTN_DEVICE void operator+=(const Pack& other) {
    const Pack loaded = other;
    NPTN_UNROLL for (int i = 0; i < kSize; ++i) at[i] += loaded.at[i];
  }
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

  // Moves on by a fixed number of packs, without dividing.
  NPTN_DEVICE void Advance(Place step, int columns, int packs) {
    pack += step.pack, column += step.column, row += step.row;
    if (pack >= packs) pack -= packs, ++column;
    if (column >= columns) column -= columns, ++row;
  }
};

// Takes the fastest-changing coordinate, of `count` values, off a flat index.
template <typename Index>
NPTN_DEVICE int Peel(Index& index, int count) {
  const int coordinate = int(index % count);
  index /= count;
  return coordinate;
}

__host__ __device__ constexpr int CeilDiv(int a, int b) { return (a + b - 1) / b; }

}  // namespace nptn
