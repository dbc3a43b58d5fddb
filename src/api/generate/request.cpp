#include "api/generate/request.h"

#include <algorithm>
#include <cfloat>
#include <cmath>

#include "base/error.h"
#include "runtime/input_check.h"

namespace camshaft::core {
namespace {

void check_options(const GenerateOptions& options) {
  if (options.max_new_tokens.value_or(0) < 0)
    fail("max_new_tokens must not be negative, but is {}", *options.max_new_tokens);
  if (std::isnan(options.temperature) || options.temperature < 0 || options.temperature > FLT_MAX)
    fail("temperature must be finite and not negative, but is {}", options.temperature);
  if (options.top_k < 0) fail("top_k must not be negative, but is {}", options.top_k);
  if (std::isnan(options.top_p) || options.top_p <= 0 || options.top_p > 1)
    fail("top_p must be above 0 and at most 1, but is {}", options.top_p);
}

int64_t longest_of(std::span<const Tokens> prompts) {
  return prompts.empty() ? 0 : std::ssize(*std::ranges::max_element(prompts, {}, &Tokens::size));
}

/// Whether the prompts give it.
bool is_from_prompts(const DecoderModel& model, std::string_view name) {
  return model.encoder_reads_tokens && (name == "input_ids" || name == "attention_mask");
}

}  // namespace

Request::Request(const DecoderModel& model, const std::vector<Tokens>& prompts, const GenerateOptions& options,
                 const Inputs& inputs)
    : model_(model), prompts_(prompts), inputs_(inputs) {
  check_options(options);
  check_prompts();
  check_inputs();
  const int64_t longest = longest_of(decoder_prompts(0, prompts.size()));
  max_new_tokens_ = options.max_new_tokens.value_or(std::max<int64_t>(model.max_length - longest, 1));
  if (max_new_tokens_ > model.max_length - longest) {
    fail(
        "a prompt of {} tokens and {} new ones would pass max_length, which is {}. Ask for fewer, or build with a "
        "larger max_length",
        longest, max_new_tokens_, model.max_length);
  }
}

void Request::check_prompts() const {
  const bool may_be_empty = !model_.encoder_reads_tokens && !model_.start_tokens.empty();
  // An encoder may have a vocabulary of its own, whose table then reports a bad token.
  const int64_t limit = model_.encoder_reads_tokens ? INT32_MAX : model_.vocabulary;
  for (size_t i = 0; i < prompts_.size(); ++i) {
    if (prompts_[i].empty() && !may_be_empty) fail("prompt {} has no tokens", i);
    if (model_.encoder_reads_tokens && std::ssize(prompts_[i]) > model_.max_length)
      fail("prompt {} has {} tokens, but max_length is {}", i, prompts_[i].size(), model_.max_length);
    for (const int64_t token : prompts_[i]) {
      if (token < 0 || token >= limit)
        fail("prompt {} has the token {}, but the model's are from 0 to {}", i, token, model_.vocabulary - 1);
    }
  }
}

void Request::check_inputs() const {
  if (!model_.encoder) {
    if (!inputs_.empty()) fail("input \"{}\" is for an encoder, but this model has none", inputs_.begin()->first);
    return;
  }
  const std::vector<Port>& ports = model_.encoder->impl().compiled->input_ports;
  for (const auto& [name, tensor] : inputs_) {
    if (is_from_prompts(model_, name)) fail("input \"{}\" comes from the prompts; leave it out", name);
    Port port = ports[find_port(ports, name, "input")];
    if (is_float(port.type.dtype) && is_float(tensor.dtype)) port.type.dtype = tensor.dtype;
    if (!port.type.shape.empty()) port.type.shape[0] = Dim(Symbol{0, "prompts"});
    check_input(port, tensor);
    if (tensor.memory != Memory::host) fail("input \"{}\" must be in host memory", name);
    if (tensor.shape.empty() || tensor.shape[0] != std::ssize(prompts_))
      fail("input \"{}\" has shape {}, but must have a row for each of the {} prompts", name, to_string(tensor.shape),
           prompts_.size());
  }
  for (const Port& port : ports) {
    if (!is_from_prompts(model_, port.name) && !inputs_.contains(port.name))
      fail("the encoder needs the input \"{}\", of shape {}", port.name, to_string(port.type.shape));
  }
}

size_t Request::batch_from(size_t first) const {
  const size_t most = std::min<size_t>(model_.max_batch, prompts_.size() - first);
  if (!model_.needs_equal_lengths) return most;
  const std::vector<Tokens> prompts = decoder_prompts(first, most);
  const auto differs = [&](const Tokens& prompt) { return prompt.size() != prompts[0].size(); };
  return std::ranges::find_if(prompts, differs) - prompts.begin();
}

std::vector<Tokens> Request::decoder_prompts(size_t first, size_t count) const {
  std::vector<Tokens> prompts;
  for (const Tokens& prompt : std::span(prompts_).subspan(first, count))
    prompts.push_back(model_.encoder_reads_tokens || prompt.empty() ? model_.start_tokens : prompt);
  return prompts;
}

std::map<std::string, Tensor> Request::encoder_inputs(size_t first, size_t count) const {
  const std::span<const Tokens> prompts = std::span(prompts_).subspan(first, count);
  const int64_t width = longest_of(prompts);
  std::map<std::string, Tensor> tensors;
  for (const TensorInfo& input : model_.encoder->inputs()) {
    if (is_from_prompts(model_, input.name)) {
      const Tensor& tensor = tensors[input.name] = Tensor(DType::i64, {std::ssize(prompts), width});
      auto row = tensor.as<int64_t>().begin();
      for (const Tokens& prompt : prompts) {
        if (input.name == "input_ids") std::ranges::copy(prompt, row);
        if (input.name != "input_ids") std::fill_n(row, prompt.size(), 1);
        row += width;
      }
      continue;
    }
    TensorView rows = inputs_.at(input.name);
    const int64_t stride = (rows.strides.empty() ? dense_strides(rows.shape) : rows.strides)[0];
    rows.data = static_cast<char*>(rows.data) + static_cast<int64_t>(first * size_of(rows.dtype)) * stride;
    rows.shape[0] = std::ssize(prompts);
    tensors[input.name] = convert(Tensor::copy_of(rows), input.dtype);
  }
  return tensors;
}

}  // namespace camshaft::core
