// Where a run looks for the traces of an FP16 or BF16 overflow.
#pragma once

#include <optional>
#include <set>
#include <vector>

#include "runtime/problem.h"

namespace camshaft::core {

/// A set of the kinds of value that a scan looks for. cuda/driver/overflow_scan.ptx uses the same bits.
using Suspects = uint32_t;
constexpr Suspects kPlusInfinity = 1, kMinusInfinity = 2, kNotANumber = 4;
constexpr Suspects kNonFinite = kPlusInfinity | kMinusInfinity | kNotANumber;
/// Finite, but beyond the scan's limit.
constexpr Suspects kTooLarge = 8;

/// Layers, by their positions among all of the program's.
using LayerSet = std::set<size_t>;

/// A search of one stored tensor. Finding something only starts a diagnosis.
struct Scan {
  size_t buffer = 0;
  Operand operand;
  Suspects suspects = 0;
  /// For `kTooLarge`: up to this magnitude, nothing inside `reader` can overflow unseen.
  double limit = 0;
  /// The layer that could hide the overflow, by its position among all of the program's. None for a model's output.
  std::optional<size_t> reader = {};
};

/// Scans that are done in one launch.
struct Checkpoint {
  static constexpr size_t kMostScans = 16;

  size_t block = 0;
  /// How many of the block's layers come before it.
  size_t position = 0;
  std::vector<Scan> scans = {};
};

/// How a layer with finite inputs might give a result that is not.
struct LayerRisk {
  /// The type that it may overflow.
  std::optional<DType> overflows;
  /// Its own maths may give infinities or NaN, as Log(0) does.
  bool is_singular = false;
};

struct OverflowGuard {
  /// In the order of a run, and the last is in the last block. There are none where no overflow can spoil an answer.
  std::vector<Checkpoint> checkpoints;
  /// By layer, through all blocks.
  std::vector<LayerRisk> risks;
};

}  // namespace camshaft::core
