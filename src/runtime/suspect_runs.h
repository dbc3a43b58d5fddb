#pragma once

#include <optional>
#include <vector>

#include "runtime/arena.h"
#include "runtime/program.h"
#include "runtime/stream_queue.h"

namespace camshaft::core {

/// A run in which a scan found something.
struct Suspicion {
  size_t profile = 0;
  /// Copies on the host. They are missing for a model with too many inputs for the device to save.
  std::optional<std::vector<Tensor>> inputs;
};

struct Suspicions {
  std::vector<Suspicion> runs;
  /// How many more there were, which the device had no room to save.
  uint32_t missed = 0;
};

/// Has a device scan tensors, and save the inputs of each run that trips a scan until the host reads them.
class SuspectRuns {
 public:
  SuspectRuns(const Program& program, const Backend& backend, StreamQueue& queue);

  /// Makes room for inputs of these sizes. If it returns true, recordings must be made again.
  bool make_room(Symbols symbols);
  /// How many runs it can hold.
  uint32_t capacity() const { return ring_.capacity; }
  void pin() { memory_.pin(); }
  /// Nothing may be in flight, and all runs must have been taken.
  void release_outgrown() { memory_.release_outgrown(); }

  /// State that is written in place is not saved, since a run gives the same results on it again. It is read from these
  /// addresses, so it must stay there until the runs on it have been taken.
  void note_inputs(std::span<void* const> inputs) { last_inputs_.assign(inputs.begin(), inputs.end()); }
  /// Enqueues one launch. `inputs` are the model's.
  void scan(size_t profile, std::span<const ScanRange> ranges, std::span<void* const> inputs, Symbols symbols,
            bool ends_run);
  /// For a run that stopped before its last scan.
  void end_run();

  /// Whether there is anything to take. It does not wait.
  bool has_any() const;
  /// Gives each run once.
  Suspicions take();
  void discard();

 private:
  int64_t input_bytes(size_t input, Symbols symbols) const;
  Suspicion read(const void* record) const;

  const Program& program_;
  StreamQueue& queue_;
  Arena memory_;
  ScanOrder::Ring ring_;
  /// `ScanLog::missed`, when the host last looked.
  uint32_t missed_ = 0;
  std::vector<size_t> input_symbols_;
  std::vector<size_t> saved_inputs_;
  std::vector<void*> last_inputs_;
  bool saves_inputs_ = false;
  // The parts of a `ScanOrder`, kept so that a launch allocates nothing.
  std::vector<ScanOrder::Saved> saved_;
  /// The profile, then the values of `input_symbols_`.
  Ints notes_;
};

}  // namespace camshaft::core
