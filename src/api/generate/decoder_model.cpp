#include "api/generate/decoder_model.h"

#include <algorithm>
#include <sstream>

#include "base/error.h"

namespace camshaft::core {
namespace {

void require(bool holds, std::string_view what) {
  if (!holds) fail("these engines are not a generator's: {}. Make one with camshaft.Generator, and save that", what);
}

Ints numbers_in(const Metadata& metadata, const std::string& key) {
  std::istringstream text(metadata.contains(key) ? metadata.at(key) : "");
  Ints numbers;
  for (int64_t number = 0; text >> number;) numbers.push_back(number);
  require(text.eof(), fmt::format("the metadata's \"{}\" is not a list of integers", key));
  return numbers;
}

int64_t number_in(const Metadata& metadata, const std::string& key, int64_t least) {
  const Ints numbers = numbers_in(metadata, key);
  require(numbers.size() == 1 && numbers[0] >= least && numbers[0] < INT32_MAX,
          fmt::format("the metadata has no \"{}\"", key));
  return numbers[0];
}

Metadata merged(Metadata added, const Engine& decoder) {
  if (!added.empty()) added.insert(decoder.metadata().begin(), decoder.metadata().end());
  return added;
}

bool is(const TensorInfo& tensor, std::string_view name, DType dtype, size_t rank) {
  return tensor.name == name && tensor.dtype == dtype && tensor.shape.size() == rank;
}

bool has_step_inputs(const std::vector<TensorInfo>& in, bool may_have_mask) {
  using enum DecoderModel::Input;
  const bool has_mask = may_have_mask && in.size() == kEncoderMask + 1;
  return (in.size() == kEncoderMask || (has_mask && is(in[kEncoderMask], "encoder_mask", DType::i64, 2))) &&
         is(in[kTokens], "tokens", DType::i32, 2) && is(in[kCounts], "counts", DType::i32, 1) &&
         is(in[kTemperature], "temperature", DType::f32, 1) && is(in[kTopK], "top_k", DType::i64, 1) &&
         is(in[kTopP], "top_p", DType::f32, 1) && is(in[kSeeds], "seeds", DType::i64, 1);
}

}  // namespace

DecoderModel::DecoderModel(Engine decoder_engine, std::optional<Engine> encoder_engine, Metadata added)
    : decoder(std::move(decoder_engine)),
      encoder(std::move(encoder_engine)),
      merged_metadata(merged(std::move(added), decoder)),
      max_length(number_in(metadata(), "generator.max_length", 1)),
      chunk(number_in(metadata(), "generator.chunk", 1)),
      pads_left(number_in(metadata(), "generator.pads_left", 0) != 0),
      needs_equal_lengths(numbers_in(metadata(), "generator.needs_equal_lengths") == Ints{1}),
      start_tokens(numbers_in(metadata(), "generator.start_tokens")),
      stop_tokens(numbers_in(metadata(), "generator.stop_tokens")) {
  const std::vector<StateInfo>& state = decoder.state_tensors();
  if (encoder) {
    require(encoder->device().id == decoder.device().id, "they are on different devices");
    encoder_reads_tokens = std::ranges::count(encoder->inputs(), "input_ids", &TensorInfo::name) > 0;
    for (const TensorInfo& output : encoder->outputs()) {
      require(std::ranges::count(state, output.name, &StateInfo::name) > 0,
              fmt::format("the encoder's \"{}\" is not in the decoder's state", output.name));
    }
  }
  require(has_step_inputs(decoder.inputs(), encoder_reads_tokens), "the decoder has other inputs");
  const std::vector<TensorInfo>& outputs = decoder.outputs();
  require(outputs.size() == 1 && is(outputs[0], "logits", DType::f32, 2) && outputs[0].shape[1] > 0,
          "the decoder has other outputs");
  vocabulary = outputs[0].shape[1];
  const TensorInfo& given = decoder.inputs()[kTokens];
  const auto cursor = std::ranges::find(state, "cursor", &StateInfo::name);
  require(cursor != state.end() && is(*cursor, "cursor", DType::i64, 2) &&
              cursor->shape == Ints{kFirstDrawn + kDrawnRuns, given.shape[0]} &&
              cursor->dim_names[1] == given.dim_names[0],
          "the decoder's state has no \"cursor\" of the usual shape");
  cursor_pair = cursor - state.begin();
  const Shape& tokens = decoder.impl().compiled->input_ports[kTokens].type.shape;
  max_batch = tokens[0].upper();
  chunk = std::min(chunk, tokens[1].upper());
  require(max_batch < INT32_MAX, "the batch has no limit");
}

}  // namespace camshaft::core
