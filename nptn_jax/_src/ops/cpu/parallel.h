// Runs stages of independent tasks on a borrowed thread pool.
#pragma once

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <functional>
#include <memory>
#include <thread>
#include <vector>

namespace nptn {

// Tasks of one stage write disjoint memory, so results do not depend on the threads.
struct Stage {
  int64_t tasks;
  std::function<void(int64_t)> run;
};
using Stages = std::vector<Stage>;

// The caller works too, and waits only for tasks that a running thread has claimed. A busy
// pool therefore cannot deadlock it, and a helper that starts late finds nothing to do.
template <typename Pool>
void RunStages(Pool& pool, int64_t threads, Stages stages) {
  struct Job {
    Stages stages;
    std::atomic<int64_t> claimed{0}, finished{0};

    void Await(int64_t count) const {
      while (finished.load(std::memory_order_acquire) < count) std::this_thread::yield();
    }

    int64_t Work() {
      int64_t first = 0, task = claimed++;
      for (const Stage& stage : stages) {
        for (; task < first + stage.tasks; task = claimed++) {
          Await(first);
          stage.run(task - first);
          finished.fetch_add(1, std::memory_order_release);
        }
        first += stage.tasks;
      }
      return first;
    }
  };
  auto job = std::make_shared<Job>();
  job->stages = std::move(stages);
  for (int64_t i = 1; i < threads; ++i) pool.Schedule([job] { job->Work(); });
  job->Await(job->Work());
}

}  // namespace nptn
