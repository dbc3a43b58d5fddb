// Ways to steer the tuner. Most builds need none of them.
#pragma once

#include <cstddef>
#include <map>
#include <mutex>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "camshaft/info.h"
#include "camshaft/options.h"

namespace camshaft {

/// A tactic whose output has been checked.
struct TacticInfo {
  std::string name;
  TacticId id;
  /// Measured, unless tuning is off or the layer's sizes depend on data. Then it is the cost model's estimate.
  double milliseconds = 0;
  size_t workspace_bytes = 0;
};

struct OperandInfo {
  DType dtype = DType::f32;
  /// In the layer's own axis order: convolutions and pooling are channels-last. An unbounded size has a max of -1.
  ShapeRange shapes;
  /// In elements, at the optimum shape.
  std::vector<int64_t> strides;
};

/// A fused layer and the ways to run it. Weights are not among its inputs.
struct LayerTactics {
  /// Unique in its profile, and the same on every build with a selector.
  std::string name;
  size_t profile = 0;
  std::vector<OperandInfo> inputs, outputs;
  /// In the cost model's order, which is the same on every build.
  std::vector<TacticInfo> tactics;
};

/// Narrows the tuner's choice. So that layers are the same on every build, the cost model decides what is fused.
class CAMSHAFT_API TacticSelector {
 public:
  virtual ~TacticSelector();
  /// The positions in `layer.tactics` that may be used, of which the quickest is. None means any.
  virtual std::vector<size_t> select(const LayerTactics& layer) = 0;
  /// Follows all of a profile's selections. Each layer's `tactics` holds only the one chosen.
  virtual void report(std::span<const LayerTactics> layers);
};

class Engine;
/// The most scratch memory that one of an engine's layers takes, at the optimum shapes of any profile.
CAMSHAFT_API size_t workspace_bytes(const Engine& engine);

/// Timings that the caller keeps and moves between machines, beside those in the cache folder. Thread-safe.
class CAMSHAFT_API TimingCache {
 public:
  TimingCache() = default;
  /// Reads what `serialize` wrote. No bytes make an empty cache, and damaged ones an error.
  explicit TimingCache(std::string_view bytes);

  std::string serialize() const;
  /// Adds the entries that this lacks. Entries name their device, so those of several can be mixed.
  void merge(const TimingCache& other);
  void clear();
  size_t size() const;
  std::vector<std::string> keys() const;

  std::optional<std::string> get(const std::string& key) const;
  void put(const std::string& key, std::string value);

 private:
  mutable std::mutex mutex_;
  std::map<std::string, std::string> entries_;
};

}  // namespace camshaft
