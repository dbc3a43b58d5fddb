#pragma once

#include <functional>
#include <map>
#include <set>
#include <string>
#include <vector>

#include "base/file.h"
#include "camshaft/info.h"
#include "ir/graph.h"

namespace camshaft::core::onnx {

/// Copies of the bytes that a model's tensors keep in other files, by where they lay.
using ExternalData = std::map<std::string, Tensor>;

struct ImportOptions {
  /// What errors call the model.
  std::string name;
  /// Where external weights lie. Empty refuses them.
  std::string folder;
  /// Sizes that the caller has fixed, by input name, with -1 where a size stays dynamic. They also give the rank of an
  /// input that declares none. Entries that do not fit the model are passed over here; the builder reports them.
  std::map<std::string, Ints> fixed_sizes;
  /// Called now and then. It throws to cancel.
  std::function<void(size_t done, size_t total)> tick;
  /// Host tensors for the inputs that `NeedsValues` named. They stay among the graph's inputs, but nothing reads them.
  std::map<std::string, Tensor> known_values;
  /// Read in place of the files in `folder`. It must outlive the graph.
  const ExternalData* external_data = nullptr;
  /// Sizes of one name are taken to be equal. Otherwise each has a symbol of its own.
  bool shares_sizes = true;
  /// A Squeeze without axes takes a dynamic size not to be 1, and leaves a guard. Otherwise it needs fixed sizes.
  bool guards_squeezes = true;
};

/// The rule of the guard that `guards_squeezes` leaves.
constexpr std::string_view kSqueezeRule =
    "without axes, a dynamic size of {} would change the result's rank; name the axes";

/// The graph's structure depends on the values of some inputs, such as axes. Import again with them in `known_values`.
/// That may in turn name others, though never the same ones. If it names none, it is the inputs' sizes that the
/// structure depends on: import again with all of them in `fixed_sizes`.
class NeedsValues : public Error {
 public:
  explicit NeedsValues(std::vector<std::string> inputs);
  const std::vector<std::string>& inputs() const { return inputs_; }

 private:
  std::vector<std::string> inputs_;
};

/// Each dynamic input size is a bare symbol, shared by those of one name. The exception is an input that only one
/// branch of an If reads: it may hold anything while the other is taken. Weights point into `model` and mapped files.
Graph import_model(const Blob& model, const ImportOptions& options);

/// All that the model keeps in other files, as they are now.
ExternalData copy_external_data(const Blob& model, const ImportOptions& options);
/// The paths of those files, whether they exist or not.
std::set<std::string> external_files(const Blob& model, const ImportOptions& options);

/// The output's name by the node's, for each node of the main graph that has one output and a name of its own.
/// Of a Split, the k-th part that is read is under "<node>\n<k>".
std::map<std::string, std::string> result_names(const Blob& model, const ImportOptions& options);

struct Interface {
  std::vector<TensorInfo> inputs, outputs;
};

/// The inputs as `import_model` makes them, and the outputs as the model declares them (of rank 0, if it does not).
/// It converts no node.
Interface declared_interface(const Blob& model, const ImportOptions& options);

}  // namespace camshaft::core::onnx
