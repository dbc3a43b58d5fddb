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

  DecoderModel(Engine decoder, std::optional<Engine> encoder, Metadata metadata);

  Engine decoder;
  std::optional<Engine> encoder;
  Metadata metadata;

  int64_t max_length = 0, max_batch = 0, vocabulary = 0;
  /// The most tokens that a run takes for one sequence, and about the most for all of them.
  int64_t chunk = 0;
  /// Whether the shorter prompts are padded in front, and all share one length on the device.
  bool pads_left = false;
  /// Whether padding would move a sequence's positions, so that only prompts of one length can run together.
  bool needs_equal_lengths = false;
  bool encoder_reads_tokens = false;
  Tokens start_tokens, stop_tokens;
  /// The state that holds what the last few runs drew, as int32 [runs, batch], and that many.
  size_t drawn_pair = 0;
  int64_t drawn_runs = 0;
};

}  // namespace camshaft::core
