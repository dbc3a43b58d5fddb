#pragma once

#include <functional>

#include "ir/op.h"

namespace camshaft::core {

/// A visitor made of callbacks, for the kinds of field that its user cares about. It enters an op held as a field.
struct FieldCallbacks final : FieldVisitor {
  std::function<void(Shape&)> shapes = {};
  std::function<void(Subgraph&)> subgraphs = {};
  /// Whether the callbacks change the fields.
  bool changes = false;

  void operator()(std::string_view /*name*/, int64_t& /*value*/) override {}
  void operator()(std::string_view /*name*/, double& /*value*/) override {}
  void operator()(std::string_view /*name*/, Tensor& /*value*/) override {}
  void operator()(std::string_view /*name*/, Expr& /*value*/) override {}
  void operator()(std::string_view /*name*/, Shape& value) override {
    if (shapes) shapes(value);
  }
  void operator()(std::string_view /*name*/, Subgraph& value) override {
    if (subgraphs) subgraphs(value);
  }
  void operator()(std::string_view /*name*/, Op& value) override {
    if (value) {
      if (changes) {
        value = value.transformed(*this);
      } else {
        value.inspect(*this);
      }
    }
  }
};

}  // namespace camshaft::core
