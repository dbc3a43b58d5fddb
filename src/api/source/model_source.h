// What a front end gives the build.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "api/source/written_model.h"
#include "base/error.h"
#include "compiler/accuracy/tensor_names.h"
#include "compiler/monitor.h"
#include "compiler/plan/plan_file.h"

namespace camshaft::core {

/// What is known of the inputs when a model is imported, by name. Sizes are in the layout that the caller asked for.
struct Specialization {
  /// A size that stays dynamic is -1.
  std::map<std::string, Ints> sizes;
  /// Of the inputs that decide the model's structure, such as axes.
  std::map<std::string, Tensor> values = {};
  /// They are those of one run, and the next may differ.
  bool is_for_one_run = false;
  /// As in `onnx::ImportOptions`.
  bool shares_sizes = true;
  bool guards_squeezes = true;
};

/// A model as its author wrote it, with the layouts and preprocessing that the caller asked for.
class ModelSource {
 public:
  virtual ~ModelSource() = default;

  /// Throws `onnx::NeedsValues` if the model's structure depends on more than is known.
  virtual Graph import_graph(const Specialization& known, const Monitor& monitor) const = 0;
  /// The way back to `imported`, which `import_graph` gave for `known`, once this source is gone.
  virtual WrittenModel written(const Specialization& known, const Graph& imported) const = 0;
  virtual Metadata metadata() const = 0;
  virtual ResultNames result_names() const { return std::nullopt; }
  /// The absolute paths of the files that it is read from.
  virtual std::vector<std::string> files() const { return {}; }
  /// What a plan keeps in order to import the model later. Only a source that throws `NeedsValues` is asked.
  virtual DeferredModel defer(const BuildOptions& /*options*/) const { fail("the model cannot be built on first use"); }
  /// The same, for a `SizeFallback`, but without the model's bytes if they are over `most_bytes`. Nothing where the
  /// names of sizes are binding.
  virtual std::optional<DeferredModel> size_fallback(const BuildOptions& /*options*/, size_t /*most_bytes*/) const {
    return std::nullopt;
  }
};

}  // namespace camshaft::core
