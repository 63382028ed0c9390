// Runs the CUDA kernel without XLA, for sanitizers. test_cuda_source.py gives the order of the arrays.
#include "../harness_array.h"
#include "tf32_launch.cuh"

using namespace nptn;

int main() {
  for (;;) {
    const Array sizes, x, weights, dy, winners, scratch, y, replayed, dx, sums;
    const Layout l = ReadLayout(sizes);
    const auto forward = l.tiles ? tf32::LaunchForward<false> : LaunchForward<false>;
    const auto replay = l.tiles ? tf32::LaunchForward<true> : LaunchForward<true>;
    const auto weight_gradient = l.tiles ? tf32::LaunchWeightGradient : LaunchWeightGradient;
    if (forward(l, {}, {x}, {weights}, {winners}, true, {y}) ||
        replay(l, {}, {x}, {weights}, {winners}, true, {replayed}) ||
        (l.tiles ? tf32::LaunchInputGradient(l, {}, {weights}, {dy}, {winners}, {dx}, {scratch})
                 : LaunchInputGradient(l, {}, {weights}, {dy}, {winners}, {dx})) ||
        weight_gradient(l, {}, {x}, {dy}, {winners}, true, {sums})) {
      abort();
    }
    for (const Array* result : {&y, &replayed, &dx, &sums}) result->Print();
  }
}
