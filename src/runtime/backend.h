// What a device provides. Nothing above this file knows which one it is using.
#pragma once

#include <array>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "camshaft/device.h"
#include "camshaft/info.h"
#include "runtime/problem.h"

namespace camshaft::core {

/// One way to compute a problem, right for all symbol values in range. It may be several launches.
struct Tactic {
  /// Plans and caches store these two names, so a variant spells out its knobs: "wgmma", "128x192_split2".
  std::string implementation, variant;
  /// The cost model's microseconds at the tuning shape. It orders the shortlist, and decides when tuning is off.
  double cost = 0;
  /// The plain tactic, whose output the others must match. A problem has one, unless it is a chain.
  bool trusted = false;
  /// For the implementation's own use.
  std::array<int32_t, 12> knobs = {};
  /// For a chain that runs some links much as they would run alone: each link's tactic by name, or "".
  std::vector<std::string> parts = {};
  /// It is timed even if its cost keeps it off the shortlist: for kinds of tactic that the cost model ranks badly.
  bool must_be_timed = false;

  std::string name() const { return implementation + "/" + variant; }
  TacticId id() const;
};

/// Where a kernel reports a bad index, after clamping it. The device can write it, and the host read it.
struct Fault {
  int64_t layer = 0;  ///< `Launch::layer`, written last. Zero means no fault.
  int64_t index = 0, size = 0;
};

class Queue;

/// One launch's arguments. Buffers are aligned to `Backend::alignment()`, and caller-owned ones have no slack at the
/// end.
struct Launch {
  std::span<void*const> inputs, outputs;  ///< One for each operand. Null where the kernel `packs` it.
  Symbols symbols;
  void* workspace = nullptr;  ///< 256-byte aligned, with any contents. Other layers use it too.
  Queue* queue = nullptr;     ///< The back end's own kind.
  Fault* fault = nullptr;
  int64_t layer = 0;
};

/// A tactic made ready for one layer. It is immutable, and contexts on many threads share it.
class Kernel {
 public:
  virtual ~Kernel() = default;
  /// Runs or enqueues the layer. It allocates and compiles nothing.
  virtual void launch(const Launch& launch) const = 0;
  virtual size_t workspace_bytes(Symbols /*symbols*/) const { return 0; }
  /// Whether it has its own copy of a constant input, so that the plan need not place one on the device.
  virtual bool packs(size_t /*input*/) const { return false; }
};

struct Call {
  const Kernel* kernel = nullptr;
  Launch launch;
};

/// Calls captured for replay, such as a CUDA graph.
class Recording {
 public:
  virtual ~Recording() = default;
  /// Gives call `index` other addresses, without allocating and without disturbing replays in flight.
  virtual void update(size_t index, const Call& call) = 0;
  /// On the stream that its queue now uses.
  virtual void replay() = 0;
};

/// One context's ordered line of work on the device. One thread uses it at a time, though not always the same one.
class Queue {
 public:
  enum class Direction : uint8_t { to_device, to_host, on_device };

  virtual ~Queue() = default;
  /// Begins a stretch of calls on this thread, on the caller's stream or else the queue's own.
  /// Its work is ordered after the queue's earlier work, on whatever stream that was.
  virtual void begin(std::optional<void*> /*stream*/) {}
  /// Ends the stretch, leaving the thread as `begin` found it. It does not wait.
  virtual void end() noexcept {}
  /// Whether the caller is capturing the stream, so that nothing may wait, allocate or replay.
  virtual bool capturing() const { return false; }

  /// Ordered with launches. A host source may be reused on return; a host target is ready after `synchronize`.
  virtual void copy(void* target, const void* source, size_t bytes, Direction direction) = 0;
  /// Makes a dense copy of a strided device array, with no compiler at hand.
  virtual void densify(void* target, const TensorView& source) = 0;
  virtual void synchronize() {}
  virtual Fault* fault() = 0;

  /// Captures `calls` without running them. Null where replay gains nothing.
  virtual std::unique_ptr<Recording> record(std::span<const Call> /*calls*/) { return nullptr; }

  /// Milliseconds on the device's clock between the two, for the work enqueued between them. `stop_timer` waits.
  virtual void start_timer() = 0;
  virtual double stop_timer() = 0;
  /// The milliseconds that `call` would add to a run, measured as closely to those conditions as is quick.
  virtual double measure(const Call& call) = 0;
};

struct KernelRequest {
  const Problem& problem;
  const Tactic& tactic;
  /// For each input, its whole buffer on the host if it is constant, else null. Valid only during the call.
  std::span<const Tensor* const> constants;
  /// The compiled form of each of `Backend::sources`. Valid only during the call.
  std::span<const std::string_view> code;
  /// The tuning shape.
  Symbols symbols;
};

/// All methods are thread-safe. It outlives its kernels and queues, though not always its allocations.
class Backend {
 public:
  virtual ~Backend() = default;
  virtual const DeviceInfo& device() const = 0;
  /// Equal where timings and compiled code carry over: the chip, the threads, and a digest of any embedded source.
  virtual std::string fingerprint() const = 0;
  /// Whether device addresses are host addresses.
  virtual bool is_host() const = 0;
  /// What kernels need of a buffer's address, beyond its element's width.
  virtual size_t alignment() const { return 1; }

  /// Whether to keep a composite op whole. If so, `tactics` offers one for any strides.
  virtual bool keeps_whole(const Op& op, std::span<const Type> inputs) const = 0;
  /// In a fixed order, and only those worth a try at the tuning shape `symbols`.
  /// With none, a chain stays apart and any other layer runs on the reference back end.
  virtual std::vector<Tactic> tactics(const Problem& problem, Symbols symbols) const = 0;
  /// How many of the cheapest tactics are timed, besides those that `must_be_timed`.
  virtual size_t shortlist() const { return 4; }
  /// The most layers in a chain that it may have a tactic for.
  virtual size_t longest_chain() const { return 1; }

  /// The programs that a tactic needs compiled. The builder merges equal texts, compiles them in parallel, caches the
  /// results and stores them in the plan.
  virtual std::vector<std::string> sources(const Problem& /*problem*/, const Tactic& /*tactic*/) const { return {}; }
  virtual std::string compile(const std::string& source) const;
  /// The compiler's name and version, for the cache's keys. Loading a plan on its own device never asks.
  virtual std::string compiler() const { return {}; }
  /// Why this device cannot load code that `compile` gave on another machine. Empty if it can.
  virtual std::string why_unloadable(std::string_view /*code*/) const { return {}; }
  /// What the user could install to make such a layer faster. Usually nothing.
  virtual std::string advice(const Problem& /*problem*/, Symbols /*symbols*/) const { return {}; }
  virtual std::unique_ptr<Kernel> kernel(const KernelRequest& request) const = 0;

  /// Device memory with any contents, 256-byte aligned. Throws when there is no room.
  /// Freeing it waits for work in flight.
  virtual std::shared_ptr<void> allocate(size_t bytes) const = 0;
  virtual std::unique_ptr<Queue> queue() const = 0;
};

}  // namespace camshaft::core
