#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <vector>

#include "runtime/plan.h"
#include "runtime/suspect_runs.h"

namespace camshaft::core {

/// Carries out one session's checkpoints, and keeps the inputs of the runs that trip them.
class OverflowWatch {
 public:
  /// Is given a checkpoint and its launch, in place of the scans.
  using Probe = std::function<void(const Checkpoint&, const Launch&)>;

  OverflowWatch(const Plan& plan, Queue& queue);
  ~OverflowWatch();

  /// At first these are the plan's.
  const std::vector<Checkpoint>& checkpoints(size_t profile) const { return checkpoints_[profile]; }
  void use_checkpoints(size_t profile, const std::vector<Checkpoint>& checkpoints);
  /// Its inputs are each scan's buffer, and then the model's inputs.
  const Kernel& kernel(size_t profile, size_t checkpoint) const;
  /// Changes whenever kernels, or recordings of them, go out of date.
  uint64_t generation() const { return generation_; }
  void set_probe(Probe probe) { probe_ = std::move(probe); }

  /// Makes room to save inputs of these sizes.
  void make_room(Symbols symbols);
  void pin();
  /// Nothing may be in flight, and all suspicions must have been taken.
  void release_outgrown();

  /// A device can save only so many runs. After this call, and in a new session, `must_wait` keeps the runs in flight
  /// within that number, until `runs` of them have finished.
  void expect_alarms(size_t runs) { wary_runs_ = runs; }
  bool must_wait() const;
  void note_start(std::span<void* const> inputs);
  /// All runs have finished.
  void note_idle();

  /// Gives each suspicion once. It waits only if there is one.
  Suspicions take();
  /// Waits, and forgets the suspicions.
  void discard();
  /// Waits, for a run that has failed part of the way through.
  void abandon_run();

 private:
  class CheckpointKernel;

  void scan_on_host(size_t profile, std::span<const Scan> scans, const Launch& launch);
  void scan_on_device(size_t profile, std::span<const Scan> scans, const Launch& launch, bool ends_run);

  const Plan& plan_;
  Queue& queue_;
  // By profile.
  std::vector<std::vector<Checkpoint>> checkpoints_;
  std::vector<std::vector<std::unique_ptr<CheckpointKernel>>> kernels_;
  uint64_t generation_ = 0;
  Probe probe_;
  std::optional<Suspicion> on_host_;
  /// Only for a guarded plan.
  std::optional<SuspectRuns> on_device_;
  size_t runs_in_flight_ = 0;
  size_t wary_runs_ = 1;
};

}  // namespace camshaft::core
