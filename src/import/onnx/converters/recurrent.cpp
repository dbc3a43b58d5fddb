// RNN, GRU and LSTM. The inputs of all steps are projected beforehand, in one product. The rest is `ops::Recurrent`, or
// a Loop for the forms that it cannot express.
#include <algorithm>

#include "import/onnx/body.h"
#include "import/onnx/converters/quantization.h"
#include "import/onnx/converters/recurrent_cell.h"
#include "import/onnx/converters/tables.h"

namespace camshaft::core::onnx {
namespace {

/// One direction's W or R, as [features, gates * width]. Where it has a scale, it is 8-bit, and so is what it
/// multiplies.
struct Matrix {
  Array values, scale, zero_point;

  Array applied_to(const Array& x) const {
    return scale ? real_product(quantize_dynamically(x), {values, scale, zero_point}) : matmul(x, values);
  }
  Matrix captured_by(Body& body) const {
    if (!scale) return {body.capture(values)};
    // As constants of the body, their sums are worked out once.
    const auto capture = [&](const Array& x) {
      const std::optional<Tensor> known = x.builder().evaluate(x.value());
      return known ? constant(body.b, *known) : body.capture(x);
    };
    return {capture(values), capture(scale), capture(zero_point)};
  }
};

/// ONNX Runtime's quantised LSTM holds W and R transposed, and their scales and zero points from input 8 on.
bool is_quantized(const Call& c) { return c.type == "DynamicQuantizeLSTM"; }

/// `input` is W or R, which it gives as [directions, features, gates * width].
Array all_matrices(Call& c, size_t input) {
  const Array given = c[input].require_rank("W and R", 3);
  return is_quantized(c) ? given : given.transpose({0, 2, 1});
}

Matrix read_matrix(Call& c, size_t input, int64_t direction) {
  if (!is_quantized(c)) return {c[input].at(0, direction).transpose({1, 0})};
  return {c[input].at(0, direction), c[6 + 2 * input].at(0, direction), c[7 + 2 * input].at(0, direction)};
}

/// A node's inputs and attributes, with the steps first and the sequences second.
struct Layer {
  Cell cell;
  Step settings;
  int64_t directions = 1;
  bool reverse = false;
  Dim width;
  /// [steps, batch, features].
  Array x;
  /// As [directions, gates * width].
  Array input_bias, recurrence_bias;
  Array peepholes, lengths;
  /// As [directions, batch, width].
  Arrays initial;
};

/// The parts of the last axis that are `width` long.
Arrays by_gate(const Array& all, const Dim& width, int64_t count) { return split_into(all, -1, Shape(count, width)); }

/// Runs direction `d`. It gives all the outputs, then the last states.
Arrays loop_direction(Call& c, const Layer& layer, int64_t d) {
  const Cell& cell = layer.cell;
  const bool backwards = layer.reverse || d == 1;
  const Matrix recurrence = read_matrix(c, 2, d);
  const Array recurrence_bias = layer.recurrence_bias.at(0, d);
  const Array peepholes = layer.peepholes ? layer.peepholes.at(0, d) : Array();
  Arrays initial, scanned = {biased(read_matrix(c, 1, d).applied_to(layer.x), layer.input_bias.at(0, d))};
  for (const Array& state : layer.initial) initial.push_back(state.at(0, d));
  if (layer.lengths) scanned.push_back(iota(c.b, layer.x.size(0)).along(0, 3) < layer.lengths);
  for (Array& input : scanned) input = backwards ? input.flip(0) : input;

  Arrays results = scan_first_axis(initial, scanned, [&](Body& body, const Arrays& inputs) {
    const Matrix weights = recurrence.captured_by(body);
    Step step = layer.settings;
    step.activations = step.activations.subspan(d * cell.activations.size());
    step.hidden = inputs[0];
    step.projected = by_gate(inputs[cell.states()], layer.width, cell.gates);
    step.recurrent = by_gate(weights.applied_to(step.hidden), layer.width, cell.gates);
    step.biases = by_gate(body.capture(recurrence_bias), layer.width, cell.gates);
    if (peepholes) step.peepholes = by_gate(body.capture(peepholes), layer.width, 3);
    step.multiply = [&](const Array& x, size_t gate) {
      return matmul(x, by_gate(weights.values, layer.width, cell.gates)[gate]);
    };
    if (cell.next_cell) {
      step.cell = inputs[1];
      step.cell = cell.next_cell(step).stored();
    }
    Arrays next = {cell.next_hidden(step)};
    if (cell.next_cell) next.push_back(step.cell);
    // Past its length, a sequence keeps its state and gives zeros.
    const Array output = layer.lengths ? where(inputs.back(), next[0], 0) : next[0];
    for (size_t i = 0; layer.lengths && i < next.size(); ++i) next[i] = where(inputs.back(), next[i], inputs[i]);
    next.push_back(output);
    return next;
  });
  if (backwards) results.back() = results.back().flip(0);
  std::rotate(results.begin(), results.end() - 1, results.end());
  return results;
}

/// Gives what `ops::Recurrent` does.
Arrays as_loops(Call& c, const Layer& layer) {
  std::vector<Arrays> parts(layer.cell.states() + 1);
  for (int64_t d = 0; d < layer.directions; ++d) {
    const Arrays results = loop_direction(c, layer, d);
    for (size_t i = 0; i < results.size(); ++i) parts[i].push_back(results[i]);
  }
  Arrays outputs;
  for (const Arrays& part : parts) outputs.push_back(stack(part, outputs.empty() ? 2 : 0));
  return outputs;
}

bool is_one_op(Call& c, const Layer& layer) {
  const size_t each = layer.cell.activations.size();
  const std::span<const NamedActivation> all = layer.settings.activations;
  return !is_quantized(c) && !layer.cell.multiplies_twice && is_static(c[2].shape()) && layer.width != 0 &&
         (layer.directions == 1 || std::ranges::equal(all.first(each), all.subspan(each, each)));
}

Arrays as_one_op(Call& c, const Layer& layer) {
  Step settings = layer.settings;
  settings.activations = settings.activations.first(layer.cell.activations.size());
  ops::Recurrent op = recurrent_op(layer.cell, settings, static_cast<bool>(layer.peepholes), layer.x.dtype());
  op.reverse = layer.reverse;

  const Shape gates = {layer.directions, layer.width * layer.cell.gates};
  const Array weights = c[1].regroup(0, 2, {element_count(gates)}).transpose({1, 0});
  const Array projected = biased(matmul(layer.x, weights), layer.input_bias.flatten());
  Arrays inputs = {c[2], projected.regroup(2, 3, gates)};
  inputs.insert(inputs.end(), layer.initial.begin(), layer.initial.end());
  if (layer.lengths) inputs.push_back(layer.lengths);
  const Array parameters =
      layer.peepholes ? concat({layer.recurrence_bias, layer.peepholes}, 1) : layer.recurrence_bias;
  inputs.push_back(parameters.regroup(1, 2, {floor_div(parameters.size(1), layer.width), layer.width}));
  return add(c.b, op, inputs);
}

Results recurrent_layer(Call& c, const Cell& cell) {
  c.ignore("output_sequence");  // The node's outputs say the same.
  const bool batch_first = c.flag("layout");
  const auto batch_second = [&](const Array& x) { return batch_first ? x.transpose({1, 0, 2}) : x; };
  const std::string_view direction = c.choice("direction", {"forward", "reverse", "bidirectional"});
  Layer layer{cell, {}, direction == "bidirectional" ? 2 : 1, direction == "reverse", all_matrices(c, 2).size(1)};
  layer.x = batch_second(c[0].require_rank("X", 3));
  const Dim all_gates = layer.width * cell.gates, batch = layer.x.size(1);
  if (c.has_attribute("hidden_size")) require_equal(c.b, c.integer("hidden_size"), layer.width, "hidden_size");
  if (c.has_attribute("clip")) layer.settings.clip = c.real("clip");
  for (const size_t weights : {1, 2}) {
    require_equal(c.b, all_matrices(c, weights).size(0), layer.directions, "the first size of W and R");
    require_equal(c.b, all_matrices(c, weights).size(2), all_gates, "the size of the gates in W and R");
  }
  const std::vector<NamedActivation> activations = read_activations(c, cell, layer.directions);
  layer.settings.activations = activations;

  const auto given_or_zeros = [&](const Array& given, const Shape& shape) {
    return given ? given.broadcast_to(shape) : full(c.b, layer.x.dtype(), shape, 0);
  };
  if (c.has(3)) require_equal(c.b, c[3].size(-1), 2 * all_gates, "the length of the bias");
  const Array bias = given_or_zeros(c.has(3) ? c[3] : Array(), {layer.directions, 2 * all_gates});
  layer.input_bias = bias.slice(1, 0, all_gates);
  layer.recurrence_bias = bias.slice(1, all_gates, all_gates);
  if (c.has(4)) layer.lengths = c[4].cast(DType::i64).along(1, 3).broadcast_to({1, batch, 1});
  for (size_t i = 5; i < 5 + cell.states(); ++i) {
    const Array given = c.has(i) ? batch_second(c[i]) : Array();
    layer.initial.push_back(given_or_zeros(given, {layer.directions, batch, layer.width}));
  }
  if (cell.next_cell && c.has(7)) layer.peepholes = c[7].broadcast_to({layer.directions, layer.width * 3});

  Arrays outputs = is_one_op(c, layer) ? as_one_op(c, layer) : as_loops(c, layer);
  outputs[0] = outputs[0].transpose(batch_first ? Ints{1, 0, 2, 3} : Ints{0, 2, 1, 3});
  for (size_t i = 1; i < outputs.size(); ++i) {
    // As in ONNX Runtime, an empty sequence ends in zeros, not in its initial state.
    outputs[i] = batch_second(layer.lengths ? where(layer.lengths > 0, outputs[i], 0) : outputs[i]);
  }
  return outputs;
}

Results rnn(Call& c) { return recurrent_layer(c, rnn_cell()); }
Results gru(Call& c) { return recurrent_layer(c, gru_cell(c.flag("linear_before_reset"))); }
Results lstm(Call& c) { return recurrent_layer(c, lstm_cell(c.flag("input_forget"))); }

constexpr Entry kTable[] = {{"GRU", gru}, {"LSTM", lstm}, {"RNN", rnn}, {"com.microsoft.DynamicQuantizeLSTM", lstm}};

}  // namespace

Table recurrent_table() { return kTable; }

}  // namespace camshaft::core::onnx
