#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <vector>

#include "runtime/arena.h"
#include "runtime/plan.h"
#include "runtime/stream_queue.h"

namespace camshaft::core {

/// A run in which a scan found something.
struct Suspicion {
  size_t profile = 0;
  /// Copies on the host. They are missing for a model with too many inputs for the device to save.
  std::optional<std::vector<Tensor>> inputs;
};

/// Carries out one session's checkpoints, and keeps the inputs of the first run to trip one.
class OverflowWatch {
 public:
  /// Is given a checkpoint's position in its guard, and its launch, in place of the scans.
  using Probe = std::function<void(size_t checkpoint, const Launch&)>;

  OverflowWatch(const Plan& plan, Queue& queue);
  ~OverflowWatch();

  /// Its inputs are each scan's buffer, and then the model's inputs.
  const Kernel& kernel(size_t profile, size_t checkpoint) const;
  void set_probe(Probe probe) { probe_ = std::move(probe); }
  /// Stops a scan from looking for `suspects`, or for `kTooLarge`, doubles its limit. Recordings must then be made
  /// again.
  void mute(size_t profile, size_t checkpoint, size_t scan, Suspects suspects);

  /// Makes room to save inputs of these sizes. If it returns true, recordings must be made again.
  bool make_room(Symbols symbols);
  void pin() { evidence_.pin(); }
  /// Nothing may be in flight, and any suspicion must have been taken.
  void release_outgrown() { evidence_.release_outgrown(); }

  /// Gives each suspicion once. It waits only if there is one.
  std::optional<Suspicion> take();

 private:
  class CheckpointKernel;

  void scan_on_host(size_t profile, std::span<const Scan> scans, const Launch& launch);
  void scan_on_device(size_t profile, std::span<const Scan> scans, const Launch& launch);
  int64_t input_bytes(size_t input, Symbols symbols) const;
  size_t evidence_bytes(Symbols symbols) const;
  Suspicion read_evidence(const Ints& notes) const;

  const Plan& plan_;
  Queue& queue_;
  /// Null on the host.
  StreamQueue* device_;
  std::vector<std::vector<std::unique_ptr<CheckpointKernel>>> kernels_;  // By profile.
  Probe probe_;
  std::optional<Suspicion> host_suspicion_;

  Arena evidence_;
  std::vector<size_t> input_symbols_;
  bool saves_inputs_ = false;
  // The parts of a `ScanOrder`, kept so that a launch allocates nothing.
  std::vector<ScanOrder::Saved> saved_;
  Ints notes_;
};

}  // namespace camshaft::core
