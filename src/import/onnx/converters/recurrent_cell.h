// The maths of one step of ONNX's RNN, GRU and LSTM.
#pragma once

#include <functional>

#include "import/onnx/call.h"
#include "ops/recurrent.h"

namespace camshaft::core::onnx {

struct NamedActivation {
  std::string_view type;
  std::optional<double> alpha, beta;

  bool operator==(const NamedActivation&) const = default;
};

/// What one step in one direction sees.
struct Step {
  std::span<const NamedActivation> activations;
  std::optional<double> clip;
  /// For each gate: the input's part with its bias, the hidden state's part, and the bias of that.
  Arrays projected, recurrent, biases;
  Arrays peepholes;
  Array hidden, cell;
  /// One gate's recurrent weights, applied to something other than the hidden state. Only a Loop has it.
  std::function<Array(const Array&, size_t gate)> multiply;

  Array sum(size_t gate) const { return projected[gate] + (recurrent[gate] + biases[gate]); }
  Array plain(size_t number, const Array& x) const;
  Array clipped(size_t number, const Array& x) const { return plain(number, clip ? clamp(x, -*clip, *clip) : x); }
};

struct Cell {
  using Rule = std::function<Array(const Step&)>;

  int64_t gates = 1;
  Names activations;
  /// `next_hidden` sees the new cell state. Only an LSTM has `next_cell`.
  Rule next_hidden, next_cell = {};
  /// It needs `Step::multiply`, so a step is two products in a row.
  bool multiplies_twice = false;

  size_t states() const { return next_cell ? 2 : 1; }
};

Cell rnn_cell();
Cell gru_cell(bool linear_before_reset);
Cell lstm_cell(bool couples_input_and_forget);

/// The activations of each direction in turn.
std::vector<NamedActivation> read_activations(Call& c, const Cell& cell, int64_t directions);

/// The op for `cell`, with the activations and clip of `settings`. Its parameters are the recurrent biases, and then
/// any peepholes.
ops::Recurrent recurrent_op(const Cell& cell, Step settings, bool has_peepholes, DType dtype);

}  // namespace camshaft::core::onnx
