// Runs the kernel without XLA, on buffers of their exact size, for sanitizers and emulators.
// test_instruction_sets.py gives the order of the arrays.
#include "backward.h"
#include "forward.h"
#include "harness_array.h"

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
    RunStages(pool, 3,
              {PackSide(l, l.in, x, packed_x), Forward(l, packed_x, weights, winners, y),
               Replay(l, packed_x, weights, winners, true, replayed),
               PackSide(l, l.out, dy, packed_dy),
               InputGradient(l, weights, packed_dy, winners, packed_dx),
               UnpackInput(l, packed_dx, dx),
               WeightGradient(l, packed_x, packed_dy, winners, true, dweights)});
    for (const Array* result : {&y, &replayed, &dx, &dweights}) result->Print();
  }
}
