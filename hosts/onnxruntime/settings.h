#pragma once

#include <set>

#include "onnxruntime/model_writer.h"

namespace camshaft::hosts::ort {

/// A session's provider options.
class ProviderSettings {
 public:
  ProviderSettings() = default;
  /// `gpu` is the device that the session chose. It throws for a bad option.
  ProviderSettings(const OrtSessionOptions* session, int32_t gpu);

  bool excludes(Ort::ConstNode node) const { return excluded_.contains(node.GetOperatorType()); }
  /// The build options, without what they say of other parts' inputs and nodes.
  Settings for_part(const Subgraph& part) const;
  /// Throws if the options name an input or node that the model lacks.
  void require_names(const Subgraph& whole) const;

 private:
  Settings build_;
  std::set<std::string> excluded_;
};

}  // namespace camshaft::hosts::ort
