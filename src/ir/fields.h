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
  void operator()(std::string_view /*name*/, Shape& value) override { shapes ? shapes(value) : void(); }
  void operator()(std::string_view /*name*/, Subgraph& value) override { subgraphs ? subgraphs(value) : void(); }
  void operator()(std::string_view /*name*/, Op& value) override {
    if (value) changes ? void(value = value.transformed(*this)) : value.inspect(*this);
  }
};

}  // namespace camshaft::core
