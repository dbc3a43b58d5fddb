#include "api/generate/lane.h"

#include <algorithm>

#include "base/error.h"
#include "camshaft/interrupt.h"
#include "runtime/stream_queue.h"

namespace camshaft::core {
namespace {

using enum DecoderModel::Input;
using Direction = Queue::Direction;

/// Neighbouring seeds and positions give unrelated streams.
int64_t seed_for(uint64_t seed, size_t position) {
  constexpr uint64_t kOdd = 0x9e3779b97f4a7c15;
  return static_cast<int64_t>(seed + position * kOdd);
}

}  // namespace

Lane::Lane(const DecoderModel& model)
    : model_(model),
      backend_(*model.decoder.impl().compiled->backends.device),
      queue_(backend_.queue()),
      session_(model.decoder.impl().compiled->plan),
      state_(model.decoder.state().impl()),
      binding_(model.decoder.impl().compiled),
      inputs_(backend_, *queue_),
      bindings_{{}, std::vector<OutputBuffer>(1)} {
  for (std::unique_ptr<Queue>& reader : readers_) reader = backend_.queue();
  for (const TensorInfo& input : model.decoder.inputs())
    bindings_.inputs.push_back({input.dtype, {}, nullptr, Memory::device});
  binding_.set_state(state_);
  if (model.encoder) encoder_ = model.encoder->context();
  const QueueScope scope(*queue_);
  if (const auto* on_gpu = dynamic_cast<const StreamQueue*>(queue_.get())) stream_ = on_gpu->stream();
  // An address that never changes lets one recording serve all steps.
  inputs_.reserve(kTokens, std::max(model.chunk, model.max_batch) * sizeof(int32_t));
}

void Lane::upload(DecoderModel::Input input, const void* data, std::initializer_list<int64_t> shape) {
  TensorView& view = bindings_.inputs[input];
  view.shape = shape;
  const size_t bytes = product(view.shape) * size_of(view.dtype);
  const QueueScope scope(*queue_);
  view.data = inputs_.reserve(input, bytes);
  queue_->copy(view.data, data, bytes, Direction::to_device);
}

void Lane::begin(int64_t batch, const GenerateOptions& options, size_t first) {
  state_->reset(/*keeps_caches=*/true);
  batch_ = batch;
  runs_ = 0;
  marked_ = 0;
  taken_ = 0;
  drawn_.resize(batch);
  const auto temperature = static_cast<float>(options.temperature);
  const auto top_p = static_cast<float>(options.top_p);
  Ints seeds(batch);
  for (size_t row = 0; row < seeds.size(); ++row) seeds[row] = seed_for(options.seed, first + row);
  upload(kTemperature, &temperature, {1});
  upload(kTopK, &options.top_k, {1});
  upload(kTopP, &top_p, {1});
  upload(kSeeds, seeds.data(), {batch});
}

void Lane::encode(const Inputs& inputs) {
  Context& encoder = *encoder_;
  for (const auto& [name, tensor] : inputs) encoder.set_input(name, tensor);
  if (bindings_.inputs.size() > kEncoderMask) {
    const TensorView& mask = inputs.at("attention_mask");
    upload(kEncoderMask, mask.data, {mask.shape[0], mask.shape[1]});
  }
  bindings_.inputs[kTokens].shape = {batch_, 1};
  bindings_.inputs[kCounts].shape = {batch_};
  binding_.trial(bindings_);  // It gives the state its sizes.

  const std::vector<StateInfo>& state = model_.decoder.state_tensors();
  std::vector<std::string> converted;
  for (const TensorInfo& output : model_.encoder->outputs()) {
    const TensorView& target =
        state_->tensors()[std::ranges::find(state, output.name, &StateInfo::name) - state.begin()];
    if (encoder.output_shape(output.name) != target.shape) {
      fail("the encoder's \"{}\" has shape {}, but the decoder takes {}", output.name,
           to_string(encoder.output_shape(output.name)), to_string(target.shape));
    }
    if (output.dtype == target.dtype) {
      encoder.set_output(output.name, target.data, product(target.shape) * size_of(target.dtype), Memory::device);
    } else {
      converted.push_back(output.name);
    }
  }
  encoder.enqueue(stream_);
  if (!converted.empty()) encoder.check();
  for (const std::string& name : converted) state_->set(name, encoder.output(name));
}

void Lane::run() {
  InterruptScope::poll();
  binding_.run(session_, bindings_, stream_);
  ++runs_;
}

void Lane::mark() {
  marked_runs_[marked_ % kMostAhead] = runs_ - 1;
  // A queue's later work follows whatever was on the stream that it last used.
  const QueueScope scope(*readers_[marked_ % kMostAhead], stream_);
  ++marked_;
}

void Lane::read_columns(std::span<const std::span<const int64_t>> prompts, int64_t longest, int64_t first,
                        int64_t count) {
  tokens_.assign(batch_ * count, 0);
  counts_.assign(batch_, 0);
  for (int64_t row = 0; row < batch_; ++row) {
    const std::span<const int64_t> prompt = prompts[row];
    const int64_t skipped = model_.pads_left ? longest - std::ssize(prompt) : 0;
    for (int64_t column = 0; column < count; ++column) {
      const int64_t position = first + column - skipped;
      if (position < 0 || position >= std::ssize(prompt)) continue;
      tokens_[row * count + column] = static_cast<int32_t>(prompt[position]);
      ++counts_[row];
    }
  }
  upload(kTokens, tokens_.data(), {batch_, count});
  upload(kCounts, counts_.data(), {batch_});
  holds_step_inputs_ = false;
  run();
}

void Lane::read_prompts(const std::vector<Tokens>& prompts) {
  const auto [shortest, longest] = std::ranges::minmax_element(prompts, {}, &Tokens::size);
  // A run scores only its last column. So where padding follows a prompt, the last tokens get a run of their own.
  const size_t held_back = model_.pads_left || shortest->size() == longest->size() ? 0 : 1;
  std::vector<std::span<const int64_t>> parts;
  for (const Tokens& prompt : prompts) parts.push_back(std::span(prompt).first(prompt.size() - held_back));
  const auto width = static_cast<int64_t>(longest->size() - held_back);
  const int64_t chunk = std::max<int64_t>(model_.chunk / batch_, 1);
  for (int64_t first = 0; first < width; first += chunk)
    read_columns(parts, width, first, std::min(chunk, width - first));
  if (held_back > 0) {
    for (size_t row = 0; row < parts.size(); ++row) parts[row] = std::span(prompts[row]).last(1);
    read_columns(parts, 1, 0, 1);
  }
  mark();
}

void Lane::step() {
  if (!holds_step_inputs_) {
    tokens_.assign(batch_, DecoderModel::kLastDrawn);
    counts_.assign(batch_, 1);
    upload(kTokens, tokens_.data(), {batch_, 1});
    upload(kCounts, counts_.data(), {batch_});
    holds_step_inputs_ = true;
  }
  run();
  mark();
}

std::span<const int64_t> Lane::take() {
  const int64_t turn = taken_++ % kMostAhead;
  // The runs after it copy this row over itself, which leaves it readable.
  const int64_t row = DecoderModel::kFirstDrawn + marked_runs_[turn] % DecoderModel::kDrawnRuns;
  const auto* cursor = static_cast<const int64_t*>(state_->tensors()[model_.cursor_pair].data);
  {
    Queue& reader = *readers_[turn];
    const QueueScope scope(reader);
    reader.copy(drawn_.data(), cursor + row * batch_, batch_ * sizeof(int64_t), Direction::to_host);
    reader.synchronize();
  }
  if (encoder_ && taken_ == 1) encoder_->check();
  session_.poll();
  return drawn_;
}

Tensor Lane::logits() {
  finish();
  return session_.copy_output(0, Memory::host);
}

void Lane::finish() {
  if (encoder_) encoder_->check();
  session_.check();
}

}  // namespace camshaft::core
