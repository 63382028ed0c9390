// Runs the kernel without XLA, on buffers of their exact size, for sanitizers and emulators.
// test_instruction_sets.py gives the order of the arrays.
#include "harness_array.h"
#include "passes.h"

using namespace nptn;

struct Pool {
  std::vector<std::thread> threads;
  void Schedule(std::function<void()> task) { threads.emplace_back(task); }
  ~Pool() {
    for (auto& thread : threads) thread.join();
  }
};

int main() {
  for (;;) {
    const Array sizes, in_index, out_index, tap_offset, window_corner, x, weights, dy;
    const Array packed_x, packed_dx, packed_dy, winners, y, replayed, dx, dweights;
    const Layout l = ReadLayout(sizes, in_index, out_index, tap_offset, window_corner);
    Pool pool;
    RunStages(pool, 3, ForwardPass(l, x, weights, y, winners, packed_x));
    RunStages(pool, 3, ReplayPass(l, x, weights, winners, true, replayed, packed_x));
    RunStages(pool, 3, InputGradientPass(l, weights, dy, winners, dx, packed_dx, packed_dy));
    RunStages(pool, 3, WeightGradientPass(l, x, dy, winners, true, dweights, packed_x, packed_dy));
    for (const Array* result : {&y, &replayed, &dx, &dweights}) result->Print();
  }
}
