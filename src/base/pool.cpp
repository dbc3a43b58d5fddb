// A caller offers its job to idle workers through their mailboxes and starts on it at once. When no task is left it
// withdraws the offers that nobody took, so it never waits for a worker that is asleep or has lost its processor.
#include "base/pool.h"

#include <pthread.h>
#include <sched.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <chrono>
#include <condition_variable>
#include <exception>
#include <mutex>
#include <system_error>
#include <thread>

#include "base/parallel.h"
#include "camshaft/interrupt.h"

namespace camshaft::core {
namespace {

using Clock = std::chrono::steady_clock;

// How long an idle worker spins: while a run is under way, and after it.
constexpr auto kSpinWithinRun = std::chrono::microseconds(1000);
constexpr auto kSpinBetweenRuns = std::chrono::microseconds(200);
constexpr int kSpinsPerCheck = 64;
// About a millisecond. On a busy machine a yield gives away a whole time slice, so a caller is slow to do it.
constexpr int kSpinsBeforeYield = 32768;
constexpr size_t kCacheLine = 64;

// A mailbox holds kIdle, or the address of the offered `Share`, with kTaken set once the worker has begun.
constexpr uintptr_t kIdle = 0, kTaken = 1;

void relax() {
#if defined(__x86_64__)
  __builtin_ia32_pause();
#elif defined(__aarch64__)
  asm volatile("isb");
#endif
}

/// Moves the calling thread to another of its processors, and leaves it free to go anywhere again.
void leave_processor(int processor) {
  cpu_set_t allowed;
  if (processor < 0 || sched_getaffinity(0, sizeof(allowed), &allowed) != 0) return;
  cpu_set_t others = allowed;
  CPU_CLR(processor, &others);
  if (sched_setaffinity(0, sizeof(others), &others) == 0) sched_setaffinity(0, sizeof(allowed), &allowed);
}

/// One slot's run of tasks. Plain fields, so that a job need only initialise the shares that it uses.
struct alignas(kCacheLine) Share {
  int64_t next, end;
  TaskFunction function;
  const void* context;
  int slot, slots;
};

/// Runs the share's own tasks, and then steals from the other shares, which lie beside it in one array.
void work_from(Share& own) {
  const int slot = own.slot, slots = own.slots;
  Share* shares = &own - slot;
  for (int i = 0; i < slots; ++i) {
    Share& share = shares[(slot + i) % slots];
    const std::atomic_ref next(share.next);
    while (next.load(std::memory_order_relaxed) < share.end) {
      const int64_t task = next.fetch_add(1, std::memory_order_relaxed);
      if (task < share.end) share.function(share.context, task, slot);
      if (slot == 0) InterruptScope::poll();
    }
  }
}

struct alignas(2 * kCacheLine) Worker {
  std::atomic<uintptr_t> mailbox = kIdle;
  std::atomic<bool> asleep = false;
  std::mutex mutex;
  std::condition_variable alarm;

  bool offer(Share& share) {
    uintptr_t expected = kIdle;
    if (!mailbox.compare_exchange_strong(expected, reinterpret_cast<uintptr_t>(&share))) return false;
    if (asleep.load()) {
      {
        const std::lock_guard lock(mutex);
        asleep = false;
      }
      alarm.notify_one();
    }
    return true;
  }

  /// Returns once the worker has no more to do with `share`.
  void withdraw(Share& share) {
    const auto offered = reinterpret_cast<uintptr_t>(&share);
    uintptr_t expected = offered;
    if (mailbox.load(std::memory_order_acquire) == offered && mailbox.compare_exchange_strong(expected, kIdle)) return;
    for (int spins = 0; mailbox.load(std::memory_order_acquire) == (offered | kTaken); ++spins) {
      if (spins < kSpinsBeforeYield) {
        relax();
      } else {
        std::this_thread::yield();
      }
    }
  }

  bool take_offer() {
    uintptr_t offered = mailbox.load(std::memory_order_relaxed);
    if (offered == kIdle || !mailbox.compare_exchange_strong(offered, offered | kTaken)) return false;
    work_from(*reinterpret_cast<Share*>(offered));
    mailbox.store(kIdle, std::memory_order_release);
    return true;
  }

  void sleep() {
    std::unique_lock lock(mutex);
    asleep = true;
    if (mailbox.load() == kIdle) alarm.wait(lock, [&] { return !asleep; });
    asleep = false;
  }
};

/// It is never destroyed, since its threads run until the process ends.
struct Pool {
  std::array<Worker*, kMaxThreads> workers = {};
  std::atomic<int> size = 0;
  std::atomic<int> wanted = 1;
  std::mutex growth;
  const int processors = usable_threads();
  alignas(kCacheLine) std::atomic<int> callers = 0;
  std::atomic<int> callers_processor = -1;  ///< Where the latest caller runs.

  /// How many workers can run beside the callers without oversubscribing.
  int room() const { return std::max(processors, wanted.load(std::memory_order_relaxed)) - callers.load(); }

  [[noreturn]] void serve(Worker& worker, int index) const {
    for (;;) {
      // Linux may wake a worker beside its caller and leave both there for seconds, which halves the speed.
      const int processor = sched_getcpu();
      if (processor == callers_processor.load(std::memory_order_relaxed) && callers.load() == 1 &&
          index + 1 < processors) {
        leave_processor(processor);
      }
      const auto idle_since = Clock::now();
      while (!spin(worker)) {
        const auto patience = callers.load() > 0 ? kSpinWithinRun : kSpinBetweenRuns;
        if (index >= room() || Clock::now() - idle_since > patience) {
          worker.sleep();
          break;
        }
      }
    }
  }

  static bool spin(Worker& worker) {
    for (int i = 0; i < kSpinsPerCheck; ++i, relax()) {
      if (worker.take_offer()) return true;
    }
    return false;
  }

  void grow(int threads) {
    const std::lock_guard lock(growth);
    wanted = std::max(wanted.load(), threads);
    for (; size < threads - 1; ++size) {
      const int index = size;
      auto* worker = new Worker;
      workers[index] = worker;
      try {
        std::thread([this, worker, index] { serve(*worker, index); }).detach();
      } catch (const std::system_error&) {
        // The system allows no more threads. Offers to this worker are withdrawn, and its callers do the work.
      }
    }
  }
};

thread_local int nesting = 0;
std::atomic<Pool*> current_pool = nullptr;

Pool& pool() {
  Pool* existing = current_pool.load(std::memory_order_acquire);
  if (existing != nullptr) return *existing;
  // A child has none of the threads, and locks may be held, so it abandons the pool and makes another.
  [[maybe_unused]] static const int registered = pthread_atfork(nullptr, nullptr, [] {
    current_pool = nullptr;
    nesting = 0;
  });
  auto* fresh = new Pool;
  if (current_pool.compare_exchange_strong(existing, fresh)) return *fresh;
  delete fresh;
  return *existing;
}

}  // namespace

void reserve_threads(int threads) { pool().grow(std::min(threads, kMaxThreads)); }

void enter_pool() noexcept {
  if (nesting++ == 0) ++pool().callers;
}

void leave_pool() noexcept {
  if (nesting > 0 && --nesting == 0) --pool().callers;
}

void run_tasks(int threads, int64_t count, TaskFunction function, const void* context) {
  if (threads <= 1 || count <= 1) {
    for (int64_t task = 0; task < count; ++task) {
      if (task > 0) InterruptScope::poll();
      function(context, task, 0);
    }
    return;
  }
  Pool& p = pool();
  threads = std::min(threads, kMaxThreads);
  if (p.size.load(std::memory_order_acquire) < threads - 1) p.grow(threads);
  enter_pool();

  if (const int here = sched_getcpu(); here != p.callers_processor.load(std::memory_order_relaxed))
    p.callers_processor = here;
  const int callers = std::max(p.callers.load(), 1);
  const int available = std::clamp(p.room(), 0, p.size.load(std::memory_order_acquire));
  const int fair_share = (available + callers - 1) / callers;
  const int slots = static_cast<int>(std::min<int64_t>(count, std::min(threads, 1 + fair_share)));
  std::array<Share, kMaxThreads> shares;
  for (int slot = 0; slot < slots; ++slot) {
    shares[slot] = {count * slot / slots, count * (slot + 1) / slots, function, context, slot, slots};
  }

  std::array<Worker*, kMaxThreads> helpers;
  int helped = 1;
  for (int i = 0; i < std::min(available, slots - 1); ++i) __builtin_prefetch(p.workers[i], 1);
  for (int i = 0; i < available && helped < slots; ++i) {
    if (p.workers[i]->offer(shares[helped])) helpers[helped++] = p.workers[i];
  }
  std::exception_ptr interruption;
  try {
    work_from(shares[0]);
  } catch (...) {
    interruption = std::current_exception();
    for (int slot = 0; slot < slots; ++slot) std::atomic_ref(shares[slot].next).store(shares[slot].end);
  }
  for (int slot = 1; slot < helped; ++slot) helpers[slot]->withdraw(shares[slot]);
  leave_pool();
  if (interruption) std::rethrow_exception(interruption);
}

}  // namespace camshaft::core
