#pragma once

#include <functional>
#include <memory>
#include <vector>

#include "runtime/arena.h"
#include "runtime/overflow_watch.h"
#include "runtime/plan.h"

namespace camshaft::core {

/// Runs one profile of a plan on dense, aligned device buffers, and keeps a few recordings of each block for replay.
class Executor {
 public:
  /// Gives the address for an output that is about to be written with `bytes` bytes.
  using OutputPlacer = std::function<void*(size_t output, size_t bytes)>;
  /// Is given each call in place of launching it, with the layer's position among all of the profile's.
  using Observer = std::function<void(size_t layer, const Call&)>;

  /// Without `watch`, it skips the profile's checkpoints.
  Executor(const Plan& plan, const ProfilePlan& profile_plan, Queue& queue, Arena& activations,
           OutputPlacer place_output, const OverflowWatch* watch = nullptr);

  /// `symbols` holds the inputs' sizes, and gains those that depend on data.
  void run(std::span<void* const> inputs, std::span<int64_t> symbols, const Observer& observer = {});
  /// Throws, once, if a kernel has reported a bad index.
  void raise_fault();

 private:
  struct Replay {
    Ints symbols;
    uint64_t generation = 0, last_used = 0;
    std::vector<void*> ports;
    std::unique_ptr<Recording> recording;
  };

  /// An operand that the caller sees.
  struct PortUse {
    size_t call, pointer, port;
  };

  struct ReadyCheckpoint {
    size_t position;
    const Kernel* kernel;
    std::vector<size_t> buffers;
  };

  struct BlockState {
    size_t first_layer = 0;
    std::vector<size_t> outputs;  ///< The buffers that it writes and the caller receives.
    std::vector<ReadyCheckpoint> checkpoints;
    bool recordable = false;
    /// For `symbols` and `generation`: the checkpoints, and the layers that are not empty.
    std::vector<Call> calls;
    std::vector<void*> pointers;
    std::vector<PortUse> port_uses;  ///< In the order of the calls.
    Ints symbols;
    uint64_t generation = 0;
    std::vector<Replay> replays;
  };

  /// Takes up the watch's present checkpoints, and drops all prepared calls and recordings.
  void reset_calls();
  void load_checkpoints();
  void run_block(size_t index, const Observer& observer);
  void reserve(size_t index);
  void prepare(size_t index);
  Replay* find_replay(size_t index);
  void repoint(size_t index, Replay& replay);
  void launch(const Call& call) const;
  /// Does what follows a block's layers, and returns the next block.
  size_t leave(size_t index);
  int64_t read(const Block::Read& read);
  void* address(size_t buffer) const;
  /// The position of a buffer in `ports_`, if the caller sees it.
  std::optional<size_t> port_of(size_t buffer) const;

  const ProfilePlan& profile_plan_;
  const Program& program_;
  Queue& queue_;
  Arena& activations_;
  OutputPlacer place_output_;
  const OverflowWatch* watch_;
  size_t profile_;
  uint64_t watch_generation_ = 0;
  std::vector<const Layer*> layers_;
  std::vector<BlockState> blocks_;
  std::vector<void*> ports_;  // The inputs' addresses, then the outputs'.
  std::span<int64_t> symbols_;
  Ints assigned_;
  std::vector<size_t> needed_;
  uint64_t clock_ = 0;
};

}  // namespace camshaft::core
