#pragma once

#include <array>

#include "api/generate/decoder_model.h"

namespace camshaft::core {

/// What one batch needs on the device: the caches, the decoder's inputs, and a stream of its own.
///
/// A step takes its tokens and positions from the state, so the host can enqueue it before the last has finished.
class Lane {
 public:
  /// How many runs may be enqueued whose tokens have not been read.
  static constexpr int64_t kMostAhead = 2;

  explicit Lane(const DecoderModel& model);

  /// Readies it for sequences whose draws are seeded as those from position `first` of a list are.
  void begin(int64_t batch, const GenerateOptions& options, size_t first);
  /// Runs the encoder into the decoder's state.
  void encode(const Inputs& inputs);
  /// Enqueues the runs that read the prompts, of which the last draws their first tokens.
  void read_prompts(const std::vector<Tokens>& prompts);
  /// Enqueues a run on the tokens that the last drew.
  void step();
  /// Waits for the oldest run whose tokens have not been taken.
  std::span<const int64_t> take();
  /// Those of the last run.
  Tensor logits();
  /// Waits for all runs.
  void finish();

 private:
  void upload(DecoderModel::Input input, const void* data, std::initializer_list<int64_t> shape);
  /// Enqueues a run on the columns from `first` on, of prompts that are laid out in a width of `longest`.
  void read_columns(std::span<const std::span<const int64_t>> prompts, int64_t longest, int64_t first, int64_t count);
  void run();
  /// Notes that the last run's tokens are wanted.
  void mark();

  const DecoderModel& model_;
  const Backend& backend_;
  std::unique_ptr<Queue> queue_;
  void* stream_ = nullptr;
  /// Each waits for one run and no later one, to fetch its tokens.
  std::array<std::unique_ptr<Queue>, kMostAhead> readers_;
  std::array<int64_t, kMostAhead> marked_runs_ = {};
  Session session_;
  std::shared_ptr<State::Impl> state_;
  StateBinding binding_;
  std::optional<Context> encoder_;
  Arena inputs_;
  Bindings bindings_;
  std::vector<int32_t> tokens_, counts_;
  Tokens drawn_;
  int64_t batch_ = 0, runs_ = 0, marked_ = 0, taken_ = 0;
  bool holds_step_inputs_ = false;
};

}  // namespace camshaft::core
