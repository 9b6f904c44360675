#include "kernel_cache/program/background.h"

#include <pthread.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <condition_variable>
#include <cstdlib>
#include <deque>
#include <mutex>
#include <thread>

namespace tsfuser {
namespace {

// Most of them turn out to need no build, as an earlier one's variant takes their sizes too.
constexpr int kMostJobsOfOwner = 32;
constexpr int kNiceness = 10;

class Worker {
 public:
  void queue(const void* owner, uint64_t key, const std::function<std::function<void()>()>& prepare) {
    std::unique_lock<std::mutex> lock(mutex_);
    const auto is_owned = [&](const Job& job) { return job.owner == owner; };
    const auto is_same = [&](const Job& job) { return is_owned(job) && job.key == key; };
    if (is_stopped_ || std::any_of(jobs_.begin(), jobs_.end(), is_same) ||
        std::count_if(jobs_.begin(), jobs_.end(), is_owned) >= kMostJobsOfOwner) {
      return;
    }
    lock.unlock();  // copying a tensor may take an interpreter's lock
    std::function<void()> work = prepare();
    lock.lock();
    if (!is_started_) {
      std::thread([this] { serve(); }).detach();
      is_started_ = true;
    }
    jobs_.push_back({owner, key, std::move(work)});
    changed_.notify_all();
  }

  void wait() {
    std::unique_lock<std::mutex> lock(mutex_);
    changed_.wait(lock, [this] { return (jobs_.empty() || is_stopped_) && !holds_job_; });
  }

  void stop() {
    {
      const std::lock_guard<std::mutex> lock(mutex_);
      is_stopped_ = true;
    }
    changed_.notify_all();
    wait();
  }

  // Between these two no job runs, so none holds a lock that a forked child would need.
  void pause() {
    std::unique_lock<std::mutex> lock(mutex_);
    ++pauses_;
    changed_.wait(lock, [this] { return !runs_job_; });
  }
  void resume() {
    const std::lock_guard<std::mutex> lock(mutex_);
    --pauses_;
    changed_.notify_all();
  }

 private:
  struct Job {
    const void* owner;
    uint64_t key;
    std::function<void()> work;
  };

  [[noreturn]] void serve() {
    // On Linux this holds for one thread, and for the compiler's threads that it starts.
    [[maybe_unused]] const int niceness = nice(kNiceness);
    std::unique_lock<std::mutex> lock(mutex_);
    while (true) {
      changed_.wait(lock, [this] { return !jobs_.empty() && pauses_ == 0 && !is_stopped_; });
      std::function<void()> work = std::move(jobs_.front().work);
      holds_job_ = runs_job_ = true;
      lock.unlock();
      work();
      lock.lock();
      runs_job_ = false;
      changed_.notify_all();
      lock.unlock();
      work = nullptr;  // this may need an interpreter's lock, which a thread that forks holds
      lock.lock();
      jobs_.pop_front();
      holds_job_ = false;
      changed_.notify_all();
    }
  }

  std::mutex mutex_;
  std::condition_variable changed_;
  std::deque<Job> jobs_;  // the first may have started
  int pauses_ = 0;
  bool is_started_ = false;
  bool is_stopped_ = false;
  bool holds_job_ = false;
  bool runs_job_ = false;
};

// Never destroyed, as its thread outlives main. A forked child has no such thread, and starts afresh.
Worker*& worker() {
  static Worker* instance = [] {
    pthread_atfork([] { worker()->pause(); }, [] { worker()->resume(); }, [] { worker() = new Worker; });
    return new Worker;
  }();
  return instance;
}

// A job uses the static objects of PyTorch and NVRTC, and makes some that `exit` would destroy before it came to any
// handler of ours. But it destroys the exiting thread's own objects first of all.
bool stopWhenMainThreadEnds() {
  struct Stopper {
    ~Stopper() { stopBackground(); }
  };
  const bool is_main = syscall(SYS_gettid) == getpid();
  if (is_main) {
    thread_local const Stopper stopper;
  }
  return is_main;
}

[[maybe_unused]] const bool is_loaded_by_main_thread = stopWhenMainThreadEnds();

}  // namespace

void queueInBackground(const void* owner, uint64_t key, const std::function<std::function<void()>()>& prepare) {
  // This serves where another thread ends the process.
  [[maybe_unused]] static const int handler = std::atexit(stopBackground);
  stopWhenMainThreadEnds();
  worker()->queue(owner, key, prepare);
}

void waitForBackground() {
  worker()->wait();
}

void stopBackground() {
  worker()->stop();
}

}  // namespace tsfuser
