#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "camshaft/tensor.h"

namespace camshaft {

/// The type in which an FP32 model is computed. `fp32` is true FP32.
enum class Precision : uint8_t { fp32, tf32, fp16, bf16, int8, fp8 };

CAMSHAFT_API std::string_view name_of(Precision precision);
CAMSHAFT_API Precision precision_named(std::string_view name);

/// The integers in which linear layers store their weights, in groups that each have a scale.
enum class WeightPrecision : uint8_t { int8, int4 };

/// The shapes that one input may take, and the one to tune for.
struct ShapeRange {
  std::vector<int64_t> min, opt, max;

  static ShapeRange fixed(const std::vector<int64_t>& shape) { return {shape, shape, shape}; }
};

/// Shape ranges by input name.
using Profile = std::map<std::string, ShapeRange>;

enum class Severity : uint8_t { verbose, info, warning };
using LogCallback = std::function<void(Severity, std::string_view message)>;

struct Progress {
  std::string_view phase;      ///< "import", "optimise", "calibrate", "budget", "compile", "tune" or "prepare".
  size_t done = 0, total = 0;  ///< The total is zero where it is not known.
};
/// Called on the thread that builds. Returning false stops the build with `Cancelled`.
using ProgressCallback = std::function<bool(const Progress&)>;

class DeviceAllocator;
class TacticSelector;
class TimingCache;

struct LoadOptions {
  /// "cpu", "cuda", "cuda:1", "reference", or "auto": $CAMSHAFT_DEVICE, else a GPU if there is one, else the CPU.
  std::string device = "auto";
  /// CPU threads. Zero means all that the process may use.
  int threads = 0;
  /// False picks tactics by cost model: no timing, and the same bytes on every build.
  bool tune = true;
  /// Folder for timings and compiled kernels. Unset means $CAMSHAFT_CACHE_DIR, else the user's cache; "" means none.
  std::optional<std::string> cache_dir = {};
  /// False makes it an error for any layer to run on the reference back end in place of the device.
  bool allow_fallback = true;
  /// Unset prints warnings on standard error.
  LogCallback log = {};
  ProgressCallback progress = {};
  /// Read and added to, beside the cache folder.
  std::shared_ptr<TimingCache> timing_cache = {};
  /// Text from `Engine::tactics`. Each layer gets the tactic listed, with no timing, and a miss is an error.
  std::optional<std::string> tactics = {};
  std::shared_ptr<TacticSelector> selector = {};
  /// Gives the engine and its contexts their GPU memory, in place of the driver.
  std::shared_ptr<DeviceAllocator> allocator = {};
};

/// One set of inputs, on the host. A model's only input may be left unnamed, as "".
struct Sample {
  std::map<std::string, Tensor> inputs;
  std::string name = {};  ///< What errors call it, such as its file.
};
/// Gives the next sample, or nothing after the last. It is read through at most once.
using Samples = std::function<std::optional<Sample>()>;

/// How an INT8 tensor's range is chosen. `best` takes whichever of the others gives it the least error.
enum class Calibration : uint8_t { best, entropy, min_max, percentile };

/// The magnitude that the largest quantised value stands for, by tensor name. In a `Graph`, that is its node's name.
using Ranges = std::map<std::string, double>;

struct BuildOptions : LoadOptions {
  Precision precision = Precision::fp32;
  /// The type of floating-point inputs and outputs. Unset keeps the model's.
  std::optional<Precision> io_precision = {};
  Profile shapes = {};
  /// Further profiles, each tuned apart. A run uses the first one that holds its shapes.
  std::vector<Profile> profiles = {};
  /// Names from `pass_names()`.
  std::vector<std::string> disabled_passes = {};
  /// Calibration data for int8 and fp8, and the data that `tolerance` is held on.
  Samples samples = {};
  /// The most error, as `Accuracy` defines it, that any output may show on the samples. Layers are widened to fit.
  /// Unset, int8 and fp8 hold 0.1 on a bounded subset of the samples. Infinity widens nothing.
  std::optional<double> tolerance = {};
  Calibration calibration = Calibration::best;
  /// Precisions for single layers, by the model's node names.
  std::map<std::string, Precision> layer_precisions = {};
  /// Ranges for int8 and fp8, in place of samples or ahead of them. See `calibration.h`.
  Ranges ranges = {};
  /// Packs the weights of linear layers. Activations keep `precision`.
  std::optional<WeightPrecision> weight_precision = {};
  /// For each named input, the output that feeds it in the next run.
  std::map<std::string, std::string> state = {};
  /// Finds a decoder's key-value caches, and makes them state.
  bool find_state = false;
  /// The capacity of state that grows. Unset takes it from `shapes`.
  std::optional<int64_t> max_length = {};
  /// Skips the tokens that an attention mask hides even where they reach an output, which is then zero there.
  bool skip_padding = false;
};

CAMSHAFT_API std::vector<std::string> pass_names();

}  // namespace camshaft
