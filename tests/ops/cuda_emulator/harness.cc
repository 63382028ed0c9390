// Runs the CUDA kernel without XLA, for sanitizers. test_cuda_source.py gives the order of the arrays.
#include "../harness_array.h"
#include "launch.cuh"

using namespace nptn;

int main() {
  for (;;) {
    const Array sizes, x, weights, dy, winners, partial_sums, y, replayed, dx, dweights;
    const Layout l = ReadLayout(sizes);
    if (LaunchForward<false>(l, {}, {x}, {weights}, {winners}, true, {y}) ||
        LaunchForward<true>(l, {}, {x}, {weights}, {winners}, true, {replayed}) ||
        LaunchInputGradient(l, {}, {weights}, {dy}, {winners}, {dx}) ||
        LaunchWeightGradient(l, {}, {x}, {dy}, {winners}, true, {dweights}, {partial_sums})) {
      abort();
    }
    for (const Array* result : {&y, &replayed, &dx, &dweights}) result->Print();
  }
}
