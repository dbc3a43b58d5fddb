#pragma once

#include "passes/precision/precision_facts.h"
#include "passes/quantization/choices.h"

namespace camshaft::core::passes {

/// A tensor that is quantised, and whose last axis is the channels of the products that read it or its max poolings.
struct Site {
  Value value;
  /// None for a shortcut, which is only added to another tensor.
  std::vector<const Node*> readers;

  /// Not if a convolution pads it, since the padding is a step of zero.
  bool may_have_zero_points() const;
};

/// Which of a graph's products are quantised, and which tensors share their steps.
class Scheme {
 public:
  Scheme(const Graph& graph, const Targets& targets);

  const QuantizationChoices& choices() const { return choices_; }
  /// In order.
  const std::vector<const Node*>& products() const { return products_; }
  /// The names of those that would be, if their inputs had ranges.
  const std::vector<std::string>& unranged() const { return unranged_; }
  std::vector<Site> sites() const;

  bool scales_rows(const Node& product) const;
  /// The measured value whose range it shares, being a view or max pooling of it.
  Value scale_source(Value value) const { return state_[value].scale_source; }
  /// The furthest on the way to that which has the same channels.
  Value site(Value value) const { return state_[value].site; }
  const Range& range(Value value) const;
  /// Whether elementwise maths reads its 8-bit form.
  bool is_shared(Value value) const;
  /// For a value with a range. `type` is int8 or FP8.
  InputSteps steps(Value value, DType type) const;
  InputSteps steps(const Node& product) const;

 private:
  struct State {
    Value scale_source, site;
    int distance = 0;
    bool is_quantized_product = false, is_shortcut = false;
    /// For a scale source: what reads it, or the values that share its scale.
    bool read_by_int8_conv = false, read_as_float = false;
  };

  bool has_own_range(Value value, Value source) const;
  bool suits(const Node& node, const PerValue<PrecisionFacts>& facts) const;
  void find_scale_sources();
  void find_products();
  void find_readers();
  void find_shortcuts();

  const Graph& graph_;
  const Targets& targets_;
  const QuantizationChoices& choices_;
  PerValue<State> state_;
  std::vector<const Node*> products_;
  std::vector<std::string> unranged_;
};

/// Whether it is a convolution of a few channels, such as an image's.
bool is_stem(const Graph& graph, const Node& product);
/// Whether it is a convolution that reads zeros around its input.
bool is_padded(const Op& product);
ProductWeights weights_of(const Graph& graph, const Node& product);

}  // namespace camshaft::core::passes
