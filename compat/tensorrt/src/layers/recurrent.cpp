// TensorRT 8's RNN layer, as a stack of ONNX's recurrent operators.
#include "lowering/lowering.h"

namespace camshaft::trt {
namespace {

class RnnRule {
 public:
  RnnRule(const LayerContext& context, const IRNNv2Layer& layer)
      : s_(context),
        layer_(layer),
        dtype_(context.dtype(context[0])),
        hidden_(layer.getHiddenSize()),
        directions_(layer.getDirection() == RNNDirection::kBIDIRECTION ? 2 : 1) {}

  Values run() const {
    const Value input = s_.lowering.for_each_item(s_, s_[0]);
    const Ints seen = s_.seen_dims(input);
    if (seen.size() < 2 || seen.back() < 0 || seen[seen.size() - 2] != layer_.getMaxSeqLength())
      fail("its input is {}, but must end in {} steps of a static size", to_text(seen), layer_.getMaxSeqLength());
    if (layer_.getLayerCount() < 1 || hidden_ < 1) fail("its layer count and hidden size must be at least 1");
    if (!is_lstm() && (s_.has(kCell) || layer_.getNbOutputs() > 2)) fail("only an LSTM has a cell state");

    Value x = items_second(input);
    Values hidden, cells;
    for (int32_t i = 0; i < layer_.getLayerCount(); ++i) {
      const Values results = stacked_layer(x, i);
      // From [steps, directions, items, hidden].
      x = s_.reshape(s_.transpose(results[0], {0, 2, 1, 3}),
                     s_.list({s_.shape(x, 0, 2), s_.integer(directions_ * hidden_)}));
      hidden.push_back(results[1]);
      cells.push_back(results.back());
    }
    const Value outer = s_.shape(input, 0, s_.rank(input) - 2);
    const auto items_first = [&](Value y) {
      return s_.reshape(s_.transpose(y, {1, 0, 2}), s_.list({outer, s_.size(y, 0), s_.size(y, 2)}));
    };
    return {items_first(x), items_first(s_.concat(hidden, 0)), items_first(s_.concat(cells, 0))};
  }

 private:
  static constexpr size_t kHidden = 1, kCell = 2, kLengths = 3;

  bool is_lstm() const { return layer_.getOperation() == RNNOperation::kLSTM; }

  /// In ONNX's order.
  std::vector<RNNGateType> gates() const {
    using enum RNNGateType;
    if (is_lstm()) return {kINPUT, kOUTPUT, kFORGET, kCELL};
    if (layer_.getOperation() == RNNOperation::kGRU) return {kUPDATE, kRESET, kHIDDEN};
    return {kINPUT};
  }

  /// [..., rows, columns] as [rows, items, columns].
  Value items_second(Value x) const {
    const int64_t rank = s_.rank(x);
    return s_.transpose(s_.reshape(x, s_.list({s_.integer(-1), s_.shape(x, rank - 2, rank)})), {1, 0, 2});
  }

  Value matrix(int32_t index, RNNGateType gate, bool is_w, int64_t columns) const {
    if (is_w && index < directions_ && layer_.getInputMode() == RNNInputMode::kSKIP) {
      if (columns != hidden_) fail("its input mode is SKIP, so its input must have the hidden size, {}", hidden_);
      return s_.op("EyeLike", {s_.op("Expand", {s_.graph.scalar(dtype_, 0), s_.ints({hidden_, hidden_})})});
    }
    return checked(layer_.getWeightsForGate(index, gate, is_w), {hidden_, columns}, index, gate);
  }

  Value bias(int32_t index, RNNGateType gate, bool is_w) const {
    const Weights weights = layer_.getBiasForGate(index, gate, is_w);
    if (weights.count == 0) return s_.op("Expand", {s_.graph.scalar(dtype_, 0), s_.ints({hidden_})});
    return checked(weights, {hidden_}, index, gate);
  }

  Value checked(const Weights& weights, const Ints& shape, int32_t index, RNNGateType gate) const {
    if (weights.count != volume(shape)) {
      fail("gate {} of layer {} has {} values where it needs the shape {}", name_of_enum(gate), index, weights.count,
           to_text(shape));
    }
    return s_.cast(s_.weights(weights, shape, WeightsRole::kANY), dtype_);
  }

  std::optional<Value> initial_state(size_t input, int32_t layer) const {
    if (!s_.has(input)) return std::nullopt;
    const Value all = items_second(s_.cast(s_.lowering.for_each_item(s_, s_[input]), dtype_));
    if (s_.dims(all)[0] != layer_.getLayerCount() * directions_)
      fail("its initial state is {}, but needs a row for each layer and direction", to_text(s_.seen_dims(s_[input])));
    return s_.slice(all, 0, layer * directions_, (layer + 1) * directions_);
  }

  Values stacked_layer(Value x, int32_t layer) const {
    Values w, r, b;
    for (int32_t index = layer * directions_; index < (layer + 1) * directions_; ++index) {
      for (const RNNGateType gate : gates()) {
        w.push_back(matrix(index, gate, true, s_.dims(x)[2]));
        r.push_back(matrix(index, gate, false, hidden_));
      }
      for (const bool is_w : {true, false}) {
        for (const RNNGateType gate : gates()) b.push_back(bias(index, gate, is_w));
      }
    }
    const Ints by_direction = {directions_, std::ssize(gates()) * hidden_, -1};
    Operands inputs = {x,
                       s_.reshape(s_.concat(w, 0), by_direction),
                       s_.reshape(s_.concat(r, 0), by_direction),
                       s_.reshape(s_.concat(b, 0), Ints{directions_, -1}),
                       std::nullopt,
                       initial_state(kHidden, layer)};
    if (s_.has(kLengths)) inputs[4] = s_.reshape(s_.lowering.for_each_item(s_, s_[kLengths]), Ints{-1});
    if (is_lstm()) inputs.push_back(initial_state(kCell, layer));

    Attributes attributes = {{"hidden_size", hidden_}, {"direction", directions_ == 2 ? "bidirectional" : "forward"}};
    if (layer_.getOperation() == RNNOperation::kGRU) attributes["linear_before_reset"] = int64_t{1};
    if (layer_.getOperation() == RNNOperation::kRELU)
      attributes["activations"] = std::vector<std::string>(directions_, "Relu");
    constexpr const char* kTypes[] = {"RNN", "RNN", "LSTM", "GRU"};
    return s_.ops(look_up(kTypes, layer_.getOperation()), inputs, attributes, is_lstm() ? 3 : 2);
  }

  const LayerContext& s_;
  const IRNNv2Layer& layer_;
  DType dtype_;
  int64_t hidden_;
  int32_t directions_;
};

}  // namespace

Values lower(const LayerContext& s, const IRNNv2Layer& layer) { return RnnRule(s, layer).run(); }

}  // namespace camshaft::trt
