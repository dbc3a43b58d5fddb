#include "camshaft/generator.h"

#include <algorithm>
#include <mutex>

#include "api/generate/generator_file.h"
#include "api/generate/lane.h"
#include "api/generate/request.h"
#include "base/error.h"

namespace camshaft {

using core::Lane;

struct Generator::Impl {
  explicit Impl(core::DecoderModel decoder_model) : model(std::move(decoder_model)) {}

  const core::DecoderModel model;
  std::mutex mutex;
  std::vector<std::unique_ptr<Lane>> idle;
};

struct Generation::Impl {
  /// Enqueues the work up to the first tokens of `count` prompts from `first` on.
  Impl(std::shared_ptr<Generator::Impl> owner, const core::Request& request, const GenerateOptions& options,
       size_t first, size_t count)
      : generator(std::move(owner)),
        stop_tokens(options.stop_tokens.value_or(generator->model.stop_tokens)),
        tokens(count),
        has_ended(count),
        wanted(request.max_new_tokens()) {
    std::unique_lock lock(generator->mutex);
    if (!generator->idle.empty()) {
      lane = std::move(generator->idle.back());
      generator->idle.pop_back();
    }
    lock.unlock();
    if (!lane) lane = std::make_unique<Lane>(generator->model);
    lane->begin(static_cast<int64_t>(count), options, first);
    if (generator->model.encoder) {
      const std::map<std::string, Tensor> tensors = request.encoder_inputs(first, count);
      Inputs views;
      for (const auto& [name, tensor] : tensors) views[name] = tensor.view();
      lane->encode(views);
    }
    lane->read_prompts(request.decoder_prompts(first, count));
  }

  Impl(const Impl&) = delete;
  Impl& operator=(const Impl&) = delete;
  ~Impl() { release(); }

  /// Hands the lane on to the next generation.
  void release() noexcept {
    if (!lane) return;
    try {
      lane->finish();
      const std::lock_guard lock(generator->mutex);
      generator->idle.push_back(std::move(lane));
    } catch (const std::exception&) {
      lane.reset();  // The error is of a run whose tokens nobody took.
    }
  }

  std::span<const int64_t> next() {
    const int64_t most_ahead =
        generator->model.decoder.impl().compiled->backends.device->is_host() ? 1 : Lane::kMostAhead;
    for (; enqueued < std::min(taken + most_ahead, wanted); ++enqueued) lane->step();
    const std::span<const int64_t> drawn = lane->take();
    ++taken;
    for (size_t row = 0; row < tokens.size(); ++row) {
      tokens[row] = has_ended[row] ? kEnded : drawn[row];
      if (std::ranges::count(stop_tokens, drawn[row]) > 0) has_ended[row] = true;
    }
    if (std::ranges::count(has_ended, false) == 0) wanted = taken;
    return tokens;
  }

  std::shared_ptr<Generator::Impl> generator;
  std::unique_ptr<Lane> lane;
  Tokens stop_tokens, tokens;
  std::vector<bool> has_ended;
  /// Counts of each sequence's tokens.
  int64_t wanted, enqueued = 1, taken = 0;
};

Generation::Generation(std::unique_ptr<Impl> impl) : impl_(std::move(impl)) {}
Generation::Generation(Generation&&) noexcept = default;
Generation& Generation::operator=(Generation&&) noexcept = default;
Generation::~Generation() = default;

std::span<const int64_t> Generation::next() try {
  if (impl_ && impl_->taken < impl_->wanted) return impl_->next();
  impl_.reset();
  return {};
} catch (...) {
  impl_.reset();
  throw;
}

Generator::Generator(const std::string& path, const LoadOptions& options)
    : impl_(std::make_shared<Impl>(core::load_generator(path, options))) {}

Generator::Generator(Engine decoder, std::optional<Engine> encoder, Metadata metadata)
    : impl_(std::make_shared<Impl>(core::DecoderModel(std::move(decoder), std::move(encoder), std::move(metadata)))) {}

Generation Generator::start(const std::vector<Tokens>& prompts, const GenerateOptions& options,
                            const Inputs& inputs) const {
  const core::Request request(impl_->model, prompts, options, inputs);
  if (std::ssize(prompts) > max_batch())
    core::fail("{} prompts cannot be generated at once, as max_batch is {}", prompts.size(), max_batch());
  if (prompts.empty() || request.max_new_tokens() == 0) return Generation(nullptr);
  if (request.batch_from(0) < prompts.size())
    core::fail("padding would move this model's positions, so prompts that are generated at once must have one length");
  return Generation(std::make_unique<Generation::Impl>(impl_, request, options, 0, prompts.size()));
}

std::vector<Tokens> Generator::generate(const std::vector<Tokens>& prompts, const GenerateOptions& options,
                                        const Inputs& inputs) const {
  const core::Request request(impl_->model, prompts, options, inputs);
  std::vector<Tokens> results(prompts.size());
  for (size_t first = 0, count = 0; first < prompts.size() && request.max_new_tokens() > 0; first += count) {
    count = request.batch_from(first);
    Generation generation(std::make_unique<Generation::Impl>(impl_, request, options, first, count));
    for (auto tokens = generation.next(); !tokens.empty(); tokens = generation.next()) {
      for (size_t row = 0; row < count; ++row) {
        if (tokens[row] != Generation::kEnded) results[first + row].push_back(tokens[row]);
      }
    }
  }
  return results;
}

Tensor Generator::logits(const std::vector<Tokens>& prompts, const Inputs& inputs) const {
  const GenerateOptions options{.max_new_tokens = 0};
  const core::Request request(impl_->model, prompts, options, inputs);
  const int64_t vocabulary = impl_->model.vocabulary;
  Tensor all(DType::f32, {std::ssize(prompts), vocabulary});
  for (size_t first = 0; first < prompts.size(); first += request.batch_from(first)) {
    const Generation::Impl batch(impl_, request, options, first, request.batch_from(first));
    const Tensor logits = batch.lane->logits();
    std::ranges::copy(logits.as<float>(), all.as<float>().subspan(first * vocabulary).begin());
  }
  return all;
}

void Generator::save(const std::string& path) const { core::save_generator(impl_->model, path); }

int64_t Generator::max_length() const { return impl_->model.max_length; }
int64_t Generator::max_batch() const { return impl_->model.max_batch; }
const Tokens& Generator::stop_tokens() const { return impl_->model.stop_tokens; }
const Metadata& Generator::metadata() const { return impl_->model.metadata(); }
const Engine& Generator::decoder() const { return impl_->model.decoder; }
const std::optional<Engine>& Generator::encoder() const { return impl_->model.encoder; }

}  // namespace camshaft
