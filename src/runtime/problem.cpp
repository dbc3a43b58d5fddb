#include "runtime/problem.h"

#include <algorithm>
#include <numeric>

#include "base/error.h"
#include "ir/encode.h"
#include "ops/conv.h"
#include "ops/flex_attention.h"
#include "ops/matmul.h"
#include "ops/movement.h"
#include "ops/quantized_matmul.h"
#include "ops/recurrent.h"

namespace camshaft::core {
namespace {

void encode(const Problem& problem, ByteWriter& out) {
  Encoder encoder(out, false);
  encoder.op(problem.op);
  for (const auto* operands : {&problem.inputs, &problem.outputs}) {
    out.count(operands->size());
    for (const Operand& operand : *operands) {
      out.integer(static_cast<int64_t>(operand.dtype) * 2 + (operand.constant ? 1 : 0) + (operand.shared ? 256 : 0));
      encoder.shape(operand.shape);
      encoder.shape(operand.strides);
      encoder.shape({operand.offset});
    }
  }
  out.count(problem.anchor_inputs);
  encoder.expr(problem.prologue);
  encoder.expr(problem.epilogue);
  out.integer((problem.allow_tf32 ? 1 : 0) + (problem.in_place ? 2 : 0));
  out.count(problem.links.size());
  for (const Link& link : problem.links) {
    encode(link.problem, out);
    for (const Link::Source& source : link.sources) out.count(source.index * 2 + (source.is_link ? 1 : 0));
    out.integer(link.output);
  }
}

double elements(const Operand& operand, Symbols symbols, bool distinct = false) {
  double count = 1;
  for (size_t i = 0; i < operand.rank(); ++i) {
    if (!distinct || operand.strides[i].eval(symbols) != 0)
      count *= static_cast<double>(operand.shape[i].eval(symbols));
  }
  return count;
}

}  // namespace

std::string Problem::kind() const {
  if (op) return std::string(op.is<ops::FlexAttention>() ? ops::Attention::name : op.name());
  std::vector<std::string> kinds;
  for (const Link& link : links) kinds.push_back(link.problem.kind());
  if (!kinds.empty()) return join(kinds, "+");
  const auto only_moves = [](const Instruction& i) { return i.opcode == Opcode::load || i.opcode == Opcode::cast; };
  return std::all_of(epilogue.code().begin(), epilogue.code().end(), only_moves) ? "reformat" : "pointwise";
}

Digest Problem::digest() const {
  ByteWriter out;
  encode(*this, out);
  return digest_of(out.bytes());
}

std::string Problem::str() const {
  const auto list = [](const std::vector<Operand>& operands) {
    std::vector<std::string> parts;
    for (const Operand& operand : operands) {
      parts.push_back((operand.constant ? "const " : "") + operand.type().str() +
                      (operand.is_dense() ? "" : " strides " + to_string(operand.strides)) +
                      (operand.offset == 0 ? "" : " at " + operand.offset.str()));
    }
    return join(parts);
  };
  std::string text = fmt::format("{}({}) -> {}", op ? op.str() : kind(), list(inputs), list(outputs));
  if (in_place) text += " in place";
  if (!prologue.empty()) text += "\n  before: " + prologue.str();
  if (!epilogue.empty()) text += "\n  then: " + epilogue.str();
  for (const Link& link : links) text += "\n link " + link.problem.str();
  return text;
}

double Problem::flops(Symbols symbols) const {
  double total = 0;
  for (const Link& link : links) total += link.problem.flops(symbols);
  if (!links.empty()) return total;
  const auto size = [&](size_t input, size_t axis) {
    return static_cast<double>(inputs[input].shape[axis].eval(symbols));
  };
  if (in_place) return elements(inputs[1], symbols);
  const double results = elements(outputs[0], symbols);
  if (op.is<ops::MatMul>() || op.is<ops::QuantizedMatMul>()) return 2 * results * size(0, inputs[0].rank() - 1);
  if (const auto* flex = op.as<ops::FlexAttention>()) {
    const Ints scores = eval(flex->scores(inputs[0].shape, inputs[1].shape), symbols);
    return 2 * std::accumulate(scores.begin(), scores.end(), size(1, 3) + size(2, 3), std::multiplies<double>());
  }
  if (op.is<ops::Attention>()) return 2 * size(0, 0) * size(0, 1) * size(0, 2) * size(1, 2) * (size(1, 3) + size(2, 3));
  if (op.is<ops::Recurrent>()) return 2 * results * size(0, 1);
  if (op.is<ops::Conv>() || op.is<ops::ConvTranspose>()) {
    const Operand& walked = op.is<ops::Conv>() ? outputs[0] : inputs[0];
    const double pixels = elements(walked, symbols) / std::max<double>(walked.shape.back().eval(symbols), 1);
    return 2 * pixels * elements(inputs[1], symbols);
  }
  return std::max(results, anchor_inputs > 0 && !op.is<ops::Gather>() ? elements(inputs[0], symbols) : 0);
}

double Problem::bytes(Symbols symbols) const {
  if (in_place) return 2 * elements(inputs[1], symbols) * static_cast<double>(size_of(inputs[1].dtype));
  double total = 0;
  for (const auto* operands : {&inputs, &outputs}) {
    for (const Operand& operand : *operands) {
      // A gather reads only as much of its table as it writes.
      const bool is_table = op.is<ops::Gather>() && &operand == inputs.data();
      total += elements(is_table ? outputs[0] : operand, symbols, true) * static_cast<double>(size_of(operand.dtype));
    }
  }
  return total;
}

std::vector<const Tensor*> Link::constants(std::span<const Tensor* const> all) const {
  std::vector<const Tensor*> own;
  own.reserve(sources.size());
  for (const Source& source : sources) own.push_back(source.is_link || all.empty() ? nullptr : all[source.index]);
  return own;
}

}  // namespace camshaft::core
