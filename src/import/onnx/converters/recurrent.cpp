// RNN, GRU and LSTM as Loops. The inputs of all steps are projected beforehand, in one product.
#include <functional>

#include "import/onnx/body.h"
#include "import/onnx/converters/quantization.h"
#include "import/onnx/converters/shared.h"
#include "import/onnx/converters/tables.h"

namespace camshaft::core::onnx {
namespace {

struct NamedActivation {
  std::string_view type;
  std::optional<double> alpha, beta;
};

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

/// What one step in one direction sees, inside the loop's body.
struct Step {
  Dim width;
  std::span<const NamedActivation> activations;
  std::optional<double> clip;
  /// The input's part of the gates, with its bias.
  Array projected;
  Matrix recurrence;
  Array recurrence_bias;
  Array peepholes;
  Arrays state;

  Array gate(const Array& all, int64_t number) const { return all.slice(-1, width * number, width); }
  Array recurrent() const { return recurrence.applied_to(state[0]) + recurrence_bias; }
  Array plain(size_t number, const Array& x) const {
    return activate(activations[number].type, x, activations[number].alpha, activations[number].beta);
  }
  Array clipped(size_t number, const Array& x) const { return plain(number, clip ? clamp(x, -*clip, *clip) : x); }
};

struct Cell {
  int64_t gates;
  size_t states;
  Names activations;
  /// Gives the next state, whose first part is the output.
  std::function<Arrays(const Step&)> advance;
};

/// Each activation takes as many of the listed parameters as it has.
std::vector<NamedActivation> read_activations(Call& c, const Cell& cell, int64_t directions) {
  Names types;
  for (int64_t i = 0; i < directions; ++i) types.insert(types.end(), cell.activations.begin(), cell.activations.end());
  if (const AttributeProto* given = c.attribute("activations")) {
    if (given->strings.size() < types.size())
      fail("it needs {} activations, but has {}", types.size(), given->strings.size());
    types = given->strings;
  }
  const auto list = [&](std::string_view name) {
    return c.has_attribute(name) ? c.reals(name) : std::vector<double>();
  };
  const std::vector<double> alphas = list("activation_alpha"), betas = list("activation_beta");
  std::vector<NamedActivation> activations;
  size_t alpha = 0, beta = 0;
  for (const std::string_view type : types) {
    NamedActivation& next = activations.emplace_back(NamedActivation{type});
    if (activation_parameters(type) >= 1 && alpha < alphas.size()) next.alpha = alphas[alpha++];
    if (activation_parameters(type) >= 2 && beta < betas.size()) next.beta = betas[beta++];
  }
  return activations;
}

/// Runs direction `d` over `x`, which is [steps, batch, features]. It gives the last state, then all the outputs.
Arrays run_direction(Call& c, const Cell& cell, const Step& settings, const Array& x, const Arrays& initial, int64_t d,
                     bool backwards) {
  const Dim all_gates = settings.width * cell.gates;
  const Array bias = c.has(3) ? c[3].at(0, d) : full(c.b, x.dtype(), {2 * all_gates}, 0);
  require_equal(c.b, bias.count(), 2 * all_gates, "the length of the bias");
  const Matrix recurrence = read_matrix(c, 2, d);
  const Array recurrence_bias = bias.slice(0, all_gates, all_gates);
  const Array peepholes = cell.states == 2 && c.has(7) ? c[7].at(0, d) : Array();
  Arrays scanned = {biased(read_matrix(c, 1, d).applied_to(x), bias.slice(0, 0, all_gates))};
  if (c.has(4)) scanned.push_back(iota(c.b, x.size(0)).along(0, 3) < c[4].cast(DType::i64).along(1, 3));
  for (Array& input : scanned) input = backwards ? input.flip(0) : input;

  Arrays results = scan_first_axis(initial, scanned, [&](Body& body, const Arrays& inputs) {
    Step step = settings;
    step.state.assign(inputs.begin(), inputs.begin() + std::ssize(initial));
    step.projected = inputs[cell.states];
    step.recurrence = recurrence.captured_by(body);
    step.recurrence_bias = body.capture(recurrence_bias);
    if (peepholes) step.peepholes = body.capture(peepholes);
    Arrays next = cell.advance(step);
    // Past its length, a sequence keeps its state and gives zeros.
    const Array output = c.has(4) ? where(inputs.back(), next[0], 0) : next[0];
    for (size_t i = 0; c.has(4) && i < next.size(); ++i) next[i] = where(inputs.back(), next[i], step.state[i]);
    next.push_back(output);
    return next;
  });
  if (backwards) results.back() = results.back().flip(0);
  // As in ONNX Runtime, an empty sequence ends in zeros, not in its initial state.
  for (size_t i = 0; c.has(4) && i < cell.states; ++i) results[i] = where(c[4].along(0, 2) > 0, results[i], 0);
  return results;
}

Results recurrent_layer(Call& c, const Cell& cell) {
  c.ignore("output_sequence");  // The node's outputs say the same.
  const bool batch_first = c.flag("layout");
  const auto batch_second = [&](const Array& x) { return batch_first ? x.transpose({1, 0, 2}) : x; };
  const std::string_view direction = c.choice("direction", {"forward", "reverse", "bidirectional"});
  const int64_t directions = direction == "bidirectional" ? 2 : 1;
  const Array x = batch_second(c[0].require_rank("X", 3));
  Step settings{all_matrices(c, 2).size(1)};
  if (c.has_attribute("hidden_size")) require_equal(c.b, c.integer("hidden_size"), settings.width, "hidden_size");
  if (c.has_attribute("clip")) settings.clip = c.real("clip");
  for (const size_t weights : {1, 2}) {
    require_equal(c.b, all_matrices(c, weights).size(0), directions, "the first size of W and R");
    require_equal(c.b, all_matrices(c, weights).size(2), settings.width * cell.gates,
                  "the size of the gates in W and R");
  }
  const std::vector<NamedActivation> activations = read_activations(c, cell, directions);

  std::vector<Arrays> parts(cell.states + 1);
  for (int64_t d = 0; d < directions; ++d) {
    settings.activations = std::span(activations).subspan(d * cell.activations.size());
    const Shape shape = {x.size(1), settings.width};
    Arrays initial;
    for (size_t i = 5; i < 5 + cell.states; ++i) {
      initial.push_back(c.has(i) ? batch_second(c[i]).at(0, d).broadcast_to(shape) : full(c.b, x.dtype(), shape, 0));
    }
    const Arrays results = run_direction(c, cell, settings, x, initial, d, d == 1 || direction == "reverse");
    for (size_t i = 0; i < results.size(); ++i) parts[i].push_back(results[i]);
  }
  const Array sequence = stack(parts.back(), 1);
  Arrays outputs = {batch_first ? sequence.move_axis(2, 0) : sequence};
  for (size_t i = 0; i < cell.states; ++i) outputs.push_back(batch_second(stack(parts[i], 0)));
  return outputs;
}

Results rnn(Call& c) {
  return recurrent_layer(
      c, {1, 1, {"Tanh"}, [](const Step& s) { return Arrays{s.clipped(0, s.projected + s.recurrent())}; }});
}

Results gru(Call& c) {
  const bool linear_before_reset = c.flag("linear_before_reset");
  const auto advance = [&](const Step& s) {
    const Array recurrent = s.recurrent().stored();
    const auto gate = [&](int64_t number) {
      return s.clipped(0, s.gate(s.projected, number) + s.gate(recurrent, number));
    };
    const Array update = gate(0), reset = gate(1);
    const Array memory =
        linear_before_reset ? reset * s.gate(recurrent, 2)
                            : matmul(reset * s.state[0], s.gate(s.recurrence.values, 2)) + s.gate(s.recurrence_bias, 2);
    return Arrays{(1 - update) * s.clipped(1, s.gate(s.projected, 2) + memory) + update * s.state[0]};
  };
  return recurrent_layer(c, {3, 1, {"Sigmoid", "Tanh"}, advance});
}

Results lstm(Call& c) {
  const bool coupled = c.flag("input_forget");
  const auto advance = [&](const Step& s) {
    enum : uint8_t { input, output, forget, candidate };
    const Array gates = (s.recurrent() + s.projected).stored();
    const auto gate = [&](int64_t number, const Array& cell) {
      return s.clipped(
          0, s.peepholes ? s.gate(gates, number) + s.gate(s.peepholes, number) * cell : s.gate(gates, number));
    };
    const Array admitted = gate(input, s.state[1]), kept = coupled ? 1 - admitted : gate(forget, s.state[1]);
    const Array cell = (kept * s.state[1] + admitted * s.clipped(1, s.gate(gates, candidate))).stored();
    return Arrays{gate(output, cell) * s.plain(2, cell), cell};
  };
  return recurrent_layer(c, {4, 2, {"Sigmoid", "Tanh", "Tanh"}, advance});
}

constexpr Entry kTable[] = {{"GRU", gru}, {"LSTM", lstm}, {"RNN", rnn}, {"com.microsoft.DynamicQuantizeLSTM", lstm}};

}  // namespace

Table recurrent_table() { return kTable; }

}  // namespace camshaft::core::onnx
