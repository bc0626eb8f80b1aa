// The runtime's own threads. OpenMP's would not survive a fork, and would need its library.
#pragma once

#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <condition_variable>
#include <cstdint>
#include <exception>
#include <functional>
#include <mutex>
#include <system_error>
#include <thread>
#include <utility>

namespace levt {

using Body = std::function<void(int64_t, int64_t)>;
// Splits [0, count) among threads, in pieces of at least `grain`.
using Parallel = void (*)(int64_t count, int64_t grain, const Body&);

inline void in_series(int64_t count, int64_t, const Body& body) { body(0, count); }

class Pool {
 public:
  // The process's one pool, or null while another caller has it.
  static Pool* borrow(int threads) {
    static std::atomic<Pool*> shared{nullptr};
    Pool* pool = shared;
    if (!pool || pool->process_ != getpid()) {  // A forked child has none of its parent's threads.
      Pool* fresh = new Pool;
      if (!shared.compare_exchange_strong(pool, fresh)) delete fresh;
      pool = shared;
    }
    if (pool->is_lent_.exchange(true)) return nullptr;
    try {
      for (; pool->workers_ < threads - 1; ++pool->workers_) {
        std::thread([pool] { pool->serve(); }).detach();
      }
    } catch (const std::system_error&) {  // The caller does whatever part no worker takes.
    }
    return pool;
  }

  void give_back() { is_lent_ = false; }

  void run(int64_t count, int parts, const Body& body) {
    body_ = &body, count_ = count, parts_ = parts;
    unfinished_ = parts;
    unclaimed_ = parts;
    if (sleepers_) {
      std::lock_guard lock(mutex_);
      wake_.notify_all();
    }
    while (take_a_part()) continue;
    for (int spins = 0; unfinished_; ++spins) spins < kSpins ? relax() : std::this_thread::yield();
    if (failure_) std::rethrow_exception(std::exchange(failure_, nullptr));
  }

 private:
  static constexpr int kSpins = 2000;  // about 100 microseconds, which bridges two products

  static void relax() {
#if defined(__x86_64__)
    __builtin_ia32_pause();
#endif
  }

  bool take_a_part() {
    int part = unclaimed_;
    if (part <= 0) return false;
    if (!unclaimed_.compare_exchange_strong(part, part - 1)) return true;
    try {
      (*body_)(count_*(parts_ - part) / parts_, count_ * (parts_ - part + 1) / parts_);
    } catch (...) {
      std::lock_guard lock(mutex_);
      failure_ = std::current_exception();
    }
    --unfinished_;
    return true;
  }

  void serve() {
    for (int idle = 0;; ++idle) {
      if (take_a_part()) idle = 0;
      relax();
      if (idle < kSpins) continue;
      std::unique_lock lock(mutex_);
      ++sleepers_;
      wake_.wait(lock, [&] { return unclaimed_ > 0; });
      --sleepers_;
      idle = 0;
    }
  }

  const pid_t process_ = getpid();
  std::atomic<bool> is_lent_{false};
  std::atomic<int> unclaimed_{0}, unfinished_{0}, sleepers_{0};
  int workers_ = 0, parts_ = 0;
  int64_t count_ = 0;
  const Body* body_ = nullptr;
  std::exception_ptr failure_;
  std::mutex mutex_;
  std::condition_variable wake_;
};

// Lends the pool to this thread's `in_parallel`, for as long as it lives.
class Team {
 public:
  explicit Team(int threads) {
    pool_ = threads > 1 ? Pool::borrow(threads) : nullptr;
    size_ = pool_ ? threads : 1;
  }

  Team(const Team&) = delete;

  ~Team() {
    if (pool_) pool_->give_back();
    pool_ = nullptr, size_ = 1;
  }

  static int size() { return size_; }

  static void in_parallel(int64_t count, int64_t grain, const Body& body) {
    const int64_t parts = std::min<int64_t>(size_, count / grain);
    parts > 1 ? pool_->run(count, parts, body) : body(0, count);
  }

 private:
  static inline thread_local Pool* pool_ = nullptr;
  static inline thread_local int size_ = 1;
};

}  // namespace levt
