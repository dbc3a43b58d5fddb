#pragma once

#include "compiler/compile_plan.h"

namespace camshaft::core {

/// The device's estimates for a product, in microseconds at the first profile's optimum.
struct ProductTimes {
  /// With its share of any layer that only quantises its input.
  double narrow = 0;
  double wide = 0;

  double saved() const { return wide - narrow; }
};

/// For each of the model's nodes whose products are narrower than `wider`, by its name.
std::map<std::string, ProductTimes> product_times(const Model& model, const Backend& backend, DType wider);

}  // namespace camshaft::core
