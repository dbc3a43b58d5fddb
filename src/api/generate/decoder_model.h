#pragma once

#include <optional>

#include "api/state.h"
#include "camshaft/generator.h"

namespace camshaft::core {

/// A generator's engines, checked against what the token loop needs of them.
struct DecoderModel {
  /// The decoder's inputs, in order. It may have one more, `encoder_mask`.
  enum Input : uint8_t { kTokens, kCounts, kTemperature, kTopK, kTopP, kSeeds, kEncoderMask };
  /// In `kTokens`, it stands for the token that the last run drew.
  static constexpr int32_t kLastDrawn = -1;
  /// The state "cursor" ends with a row for each of the last few runs, which holds the tokens that it drew.
  static constexpr int64_t kFirstDrawn = 3, kDrawnRuns = 4;

  /// `added` is laid over the decoder's own metadata.
  DecoderModel(Engine decoder, std::optional<Engine> encoder, Metadata added);

  const Metadata& metadata() const { return merged_metadata.empty() ? decoder.metadata() : merged_metadata; }

  Engine decoder;
  std::optional<Engine> encoder;
  /// Empty if nothing was added, since a tokenizer is too large to hold twice.
  Metadata merged_metadata;

  int64_t max_length = 0, max_batch = 0, vocabulary = 0;
  /// The most tokens that a run takes for one sequence, and about the most for all of them.
  int64_t chunk = 0;
  /// Whether the shorter prompts are padded in front, and all share one length on the device.
  bool pads_left = false;
  /// Whether padding would move a sequence's positions, so that only prompts of one length can run together.
  bool needs_equal_lengths = false;
  bool encoder_reads_tokens = false;
  Tokens start_tokens, stop_tokens;
  size_t cursor_pair = 0;
};

}  // namespace camshaft::core
