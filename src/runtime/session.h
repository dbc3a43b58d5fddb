#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "runtime/executor.h"
#include "runtime/host_arrays.h"
#include "runtime/overflow_judge.h"

namespace camshaft::core {

/// A dense buffer of the caller's. Without `data`, the output stays in the session's memory.
struct OutputBuffer {
  void* data = nullptr;
  size_t bytes = 0;
  Memory memory = Memory::host;
};

/// The caller's tensors, in the plan's order. The inputs have passed `check_input`.
struct Bindings {
  std::vector<TensorView> inputs;
  std::vector<OutputBuffer> outputs;
};

/// Marks a stretch of calls on a queue.
class QueueScope {
 public:
  explicit QueueScope(Queue& queue, std::optional<void*> stream = {}) : queue_(queue) { queue.begin(stream); }
  QueueScope(const QueueScope&) = delete;
  QueueScope& operator=(const QueueScope&) = delete;
  ~QueueScope() { queue_.end(); }

 private:
  Queue& queue_;
};

/// A dense copy in host memory, after the queue's earlier work.
Tensor download(const Backend& backend, Queue& queue, const TensorView& tensor);
Tensor allocate_tensor(const Backend& backend, DType dtype, Ints shape, Memory memory);

/// One caller's runs of a plan. It stages whatever kernels cannot use as it is: tensors that are in the other memory,
/// strided, misaligned or overlapping.
class Session {
 public:
  explicit Session(std::shared_ptr<const Plan> plan);
  Session(const Session&) = delete;
  Session& operator=(const Session&) = delete;
  ~Session();

  /// Works out the profile and the symbols, and checks the sizes against the model's rules.
  void bind_shapes(const Bindings& bindings);
  /// After `bind_shapes`. A size that depends on data is -1.
  Ints output_shape(size_t output) const;

  /// Without a stream it waits for the results.
  void run(const Bindings& bindings, std::optional<void*> stream = {});
  /// Waits, and throws for a bad index or an `Overflow` in the runs so far.
  void check();
  /// The same for the runs that have finished, without waiting.
  void poll() { raise_errors(); }
  /// Runs dense host tensors, and returns copies of the results without judging them. The session is then for this
  /// alone.
  std::vector<Tensor> replay(const std::vector<Tensor>& inputs, const Executor::Observer& observer = {},
                             const OverflowWatch::Probe& probe = {});
  void use_checkpoints(size_t profile, const std::vector<Checkpoint>& checkpoints) {
    watch_.use_checkpoints(profile, checkpoints);
  }
  const TensorView& output(size_t output) const;
  Tensor copy_output(size_t output, Memory memory);
  /// With any contents, for a run to fill and the caller to keep.
  Tensor allocate_result(DType dtype, Ints shape, Memory memory);

  /// Times are often taken on made-up inputs, so an overflow is no error in these.
  std::vector<double> time(const Bindings& bindings, int runs);
  std::vector<double> time_layers(const Bindings& bindings, int runs);

  void lend_memory(std::span<std::byte> memory) { activations_.borrow(memory); }

  const Plan& plan() const { return *plan_; }
  Queue& queue() { return *queue_; }
  size_t profile() const { return profile_plan_; }
  size_t memory_bytes() const { return activations_.bytes(); }

 private:
  /// Binds the shapes and stages the inputs.
  void start(const Bindings& bindings, bool only_enqueues = false);
  void execute(const Executor::Observer& observer = {});
  void deliver();
  /// For the runs that have finished.
  void raise_errors();
  /// Waits for the runs in flight, raises their errors, and frees the memory that they outgrew.
  void finish();
  void run_ignoring_overflow(const Bindings& bindings);
  void* stage_input(size_t index, const TensorView& tensor);
  void* place_output(size_t output, size_t bytes);
  bool is_usable(const void* data, Memory memory, DType dtype) const;

  std::shared_ptr<const Plan> plan_;
  const Backend& backend_;
  std::unique_ptr<Queue> queue_;
  Arena activations_, staging_;
  OverflowWatch watch_;
  OverflowJudge judge_;
  std::vector<std::unique_ptr<Executor>> executors_;  // By profile.
  size_t profile_plan_ = 0, running_profile_plan_ = 0;
  Ints start_symbols_, symbols_;
  const Bindings* bindings_ = nullptr;
  std::vector<void*> inputs_, placed_;
  /// Each is also the output that is as far from the last.
  std::vector<size_t> inputs_in_place_;
  std::vector<char> host_staging_;
  ResultRecycler host_results_{plan_->program().outputs.size()};
  std::vector<TensorView> results_;
  bool has_results_ = false;
  std::vector<std::shared_ptr<void>> plugin_attachments_;
};

}  // namespace camshaft::core
