#pragma once

#include "api/source/model_source.h"
#include "import/onnx/import.h"

namespace camshaft::core {

class OnnxSource final : public ModelSource {
 public:
  static OnnxSource from_file(const std::string& path, const ImageOptions& images);
  /// External weights are looked for in `folder`, and refused if that is empty. `bytes` outlive the source.
  static OnnxSource from_bytes(std::string_view bytes, const std::string& folder, const ImageOptions& images);
  /// `model` outlives the source.
  static OnnxSource from_plan(const DeferredModel& model);

  Graph import_graph(const Specialization& known, const Monitor& monitor) const override;
  WrittenModel written(const Specialization& known, const Graph& imported) const override;
  Metadata metadata() const override;
  ResultNames result_names() const override;
  std::vector<std::string> files() const override;
  DeferredModel defer(const BuildOptions& options) const override;
  std::optional<DeferredModel> size_fallback(const BuildOptions& options, size_t most_bytes) const override;

  /// The inputs and outputs that the model declares, as the caller sees them.
  onnx::Interface interface(const std::map<std::string, Ints>& sizes) const;

 private:
  OnnxSource(Blob bytes, std::string path, onnx::ImportOptions options, ImageOptions images);

  /// For each input that the caller has asked for in a layout: the caller's axes, as the model's.
  std::map<std::string, Ints> axis_orders(const Specialization& known) const;
  onnx::ImportOptions options_for(const Specialization& known, const std::map<std::string, Ints>& orders) const;

  /// All of a deferred model but its bytes.
  DeferredModel settings_of(const BuildOptions& options) const;
  DeferredModel with_bytes(DeferredModel model) const;

  Blob bytes_;
  /// Empty if the model is not a file.
  std::string path_;
  onnx::ImportOptions options_;
  ImageOptions images_;
};

}  // namespace camshaft::core
