// The four passes as stages, in the layout that was chosen. The last arguments are scratch space.
#pragma once

#include "backward.h"
#include "channel_backward.h"
#include "channel_forward.h"
#include "forward.h"

namespace nptn {

inline Stage PackInput(const Layout& l, const float* x, Floats* packed) {
  if (l.by_channel) return channels::MoveInput<false>(l, const_cast<float*>(x), packed);
  return PackSide(l, l.in, x, packed);
}

inline Stage PackOutput(const Layout& l, const float* dy, Floats* packed) {
  return l.by_channel ? channels::PackOutput(l, dy, packed) : PackSide(l, l.out, dy, packed);
}

inline Stages ForwardPass(const Layout& l, const float* x, const float* weights, float* y,
                          Words* winners, Floats* packed_x) {
  const auto forward = l.by_channel ? channels::Forward : Forward;
  return {PackInput(l, x, packed_x), forward(l, packed_x, weights, winners, y)};
}

inline Stages ReplayPass(const Layout& l, const float* x, const float* weights,
                         const Words* winners, bool with_bias, float* y, Floats* packed_x) {
  const auto replay = l.by_channel ? channels::Replay : Replay;
  return {PackInput(l, x, packed_x), replay(l, packed_x, weights, winners, with_bias, y)};
}

inline Stages InputGradientPass(const Layout& l, const float* weights, const float* dy,
                                const Words* winners, float* dx, Floats* packed_dx,
                                Floats* packed_dy) {
  const Stage pack = PackOutput(l, dy, packed_dy);
  if (!l.by_channel) {
    return {pack, InputGradient(l, weights, packed_dy, winners, packed_dx),
            UnpackInput(l, packed_dx, dx)};
  }
  const int64_t size = l.in.size * l.in.channels;  // Some pixels may lie in no window.
  const Stage clear{l.problems * l.batch,
                    [=](int64_t i) { std::fill_n(dx + i * size, size, 0.0f); }};
  return {pack, channels::InputGradient(l, weights, packed_dy, winners, packed_dx), clear,
          channels::MoveInput<true>(l, dx, packed_dx)};
}

inline Stages WeightGradientPass(const Layout& l, const float* x, const float* dy,
                                 const Words* winners, bool with_bias, float* dweights,
                                 Floats* packed_x, Floats* packed_dy) {
  const auto gradient = l.by_channel ? channels::WeightGradient : WeightGradient;
  return {PackInput(l, x, packed_x), PackOutput(l, dy, packed_dy),
          gradient(l, packed_x, packed_dy, winners, with_bias, dweights)};
}

}  // namespace nptn
