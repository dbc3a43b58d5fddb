#pragma once

#include <map>
#include <optional>
#include <string>

#include "base/bytes.h"
#include "camshaft/images.h"

namespace camshaft::core {

/// A model whose structure depends on the values or sizes of its inputs, so that it is built on first use of each.
/// A plan holds it in place of a graph, with the options that have yet to be applied.
struct DeferredModel {
  std::string onnx;
  /// Copies of the bytes that it keeps in other files, under the importer's keys.
  std::map<std::string, Tensor> external_data = {};
  std::optional<Precision> io_precision = {};
  ImageOptions images = {};
  /// The caller's, and those that its samples have shown.
  Ranges ranges = {};
  std::map<std::string, Precision> layer_precisions = {};
  std::optional<WeightPrecision> weight_precision = {};
  bool skip_padding = false;
};

/// The images, ranges and layers' precisions, as a section of a plan.
std::string encode_deferred_options(const DeferredModel& model);
void decode_deferred_options(ByteReader in, DeferredModel& model);

}  // namespace camshaft::core
