// Generating tokens with a decoder, or with an encoder and a decoder.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "camshaft/engine.h"

namespace camshaft {

using Tokens = std::vector<int64_t>;

struct GenerateOptions {
  /// Unset goes on until a stop token, or until the longest prompt has grown to `Generator::max_length`.
  std::optional<int64_t> max_new_tokens = {};
  /// Zero always takes the likeliest token.
  double temperature = 0;
  /// Draws from only so many of the likeliest tokens. Zero means all.
  int64_t top_k = 0;
  /// Draws from only the fewest likeliest tokens whose probabilities come to this.
  double top_p = 1;
  /// With a prompt's position in the list, it decides the draws.
  uint64_t seed = 0;
  /// A sequence ends with the first of these that it draws. Unset means the model's own.
  std::optional<Tokens> stop_tokens = {};
};

/// One batch of sequences that is being generated. Dropping it ends the work.
class CAMSHAFT_API Generation {
 public:
  /// Stands for a sequence that has ended.
  static constexpr int64_t kEnded = -1;

  Generation(Generation&&) noexcept;
  Generation& operator=(Generation&&) noexcept;
  ~Generation();

  /// Each sequence's next token, valid until the next call. It is empty once all have ended.
  /// A GPU is already at work on the tokens after these.
  std::span<const int64_t> next();

  struct Impl;
  explicit Generation(std::unique_ptr<Impl> impl);

 private:
  std::unique_ptr<Impl> impl_;
};

/// It is cheap to copy, and safe to share between threads. Each generation in progress has its own caches.
///
/// Prompts go to the encoder if that reads tokens, and otherwise to the decoder. `inputs` are the encoder's others, on
/// the host, with a row for each prompt.
class CAMSHAFT_API Generator {
 public:
  /// Loads a plan that `save` wrote.
  explicit Generator(const std::string& path, const LoadOptions& options = {});
  /// For engines with the inputs, state and metadata that docs/reference/generator.md lists.
  /// `metadata` is laid over the decoder's own.
  Generator(Engine decoder, std::optional<Engine> encoder, Metadata metadata);

  /// Each prompt's new tokens, with the stop token that ended it. More than `max_batch` prompts take turns.
  std::vector<Tokens> generate(const std::vector<Tokens>& prompts, const GenerateOptions& options = {},
                               const Inputs& inputs = {}) const;
  /// The same, one token at a time, for up to `max_batch` prompts.
  Generation start(const std::vector<Tokens>& prompts, const GenerateOptions& options = {},
                   const Inputs& inputs = {}) const;
  /// The scores of the token after each prompt, as float32 [prompts, vocabulary].
  Tensor logits(const std::vector<Tokens>& prompts, const Inputs& inputs = {}) const;

  /// Writes one file, which appears whole or not at all.
  void save(const std::string& path) const;

  /// The most tokens in a prompt and what follows it.
  int64_t max_length() const;
  int64_t max_batch() const;
  const Tokens& stop_tokens() const;
  /// Such as "tokenizer", which holds the model's tokenizer.json.
  const Metadata& metadata() const;
  const Engine& decoder() const;
  const std::optional<Engine>& encoder() const;

  struct Impl;

 private:
  std::shared_ptr<Impl> impl_;
};

/// Whether a file begins as one of the plans that `Generator::save` writes does.
CAMSHAFT_API bool is_generator_plan(const std::string& path);

}  // namespace camshaft
