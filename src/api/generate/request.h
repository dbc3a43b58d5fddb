#pragma once

#include "api/generate/decoder_model.h"

namespace camshaft::core {

/// What a caller asks of a generator, checked as a whole before any of it runs. It refers to the caller's inputs.
class Request {
 public:
  Request(const DecoderModel& model, const std::vector<Tokens>& prompts, const GenerateOptions& options,
          const Inputs& inputs);

  /// How many prompts from `first` on can run together.
  size_t batch_from(size_t first) const;
  /// The following are for `count` prompts from `first` on.
  std::vector<Tokens> decoder_prompts(size_t first, size_t count) const;
  std::map<std::string, Tensor> encoder_inputs(size_t first, size_t count) const;

  int64_t max_new_tokens() const { return max_new_tokens_; }

 private:
  void check_prompts() const;
  void check_inputs() const;

  const DecoderModel& model_;
  const std::vector<Tokens>& prompts_;
  const Inputs& inputs_;
  int64_t max_new_tokens_ = 0;
};

}  // namespace camshaft::core
