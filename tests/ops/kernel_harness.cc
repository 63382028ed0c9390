// Runs the kernel without XLA, on buffers of their exact size, for sanitizers and emulators.
// Standard input holds arrays, each after its length in bytes; test_instruction_sets.py gives the order.
#include <cstdio>
#include <cstdlib>

#include "backward.h"
#include "forward.h"

using namespace nptn;

struct Buffer {
  void* data = nullptr;
  int64_t bytes = 0;
  Buffer() {
    if (fread(&bytes, 8, 1, stdin) != 1) exit(0);
    if (bytes && (posix_memalign(&data, 16, bytes) || !fread(data, bytes, 1, stdin))) abort();
  }
  ~Buffer() { free(data); }
  template <typename T>
  operator T*() const {
    return static_cast<T*>(data);
  }
  void Print() const { fwrite(data, 1, bytes, stdout); }
};

struct Pool {
  std::vector<std::thread> threads;
  void Schedule(std::function<void()> task) { threads.emplace_back(task); }
  ~Pool() {
    for (auto& thread : threads) thread.join();
  }
};

int main() {
  for (;;) {
    const Buffer sizes, in_index, out_index, tap_offset, window_corner, x, weights, dy;
    const Buffer packed_x, packed_dx, packed_dy, winners, y, replayed, dx, dweights;
    const Layout l = ReadLayout(sizes, in_index, out_index, tap_offset, window_corner);
    Pool pool;
    RunStages(pool, 3,
              {PackSide(l, l.in, x, packed_x), Forward(l, packed_x, weights, winners, y),
               Replay(l, packed_x, weights, winners, true, replayed),
               PackSide(l, l.out, dy, packed_dy),
               InputGradient(l, weights, packed_dy, winners, packed_dx),
               UnpackInput(l, packed_dx, dx),
               WeightGradient(l, packed_x, packed_dy, winners, true, dweights)});
    for (const Buffer* result : {&y, &replayed, &dx, &dweights}) result->Print();
  }
}
