#include "compiler/lower/emitter.h"

#include <algorithm>

#include "base/error.h"
#include "ops/matmul.h"
#include "ops/movement.h"
#include "ops/pointwise.h"
#include "ops/quantized_matmul.h"

namespace camshaft::core {
namespace {

Place broadcast(const Place& place, const Shape& shape) { return {place.buffer, place.view.broadcast(shape)}; }

/// The anchor's inputs, with the implicit broadcasting of their op spelled out.
std::vector<Place> anchor_operands(const Op& op, std::vector<Place> inputs, const Shape& result) {
  if (op.is<ops::MatMul>()) {
    for (Place& input : inputs) {
      Shape shape = result;
      std::copy(input.view.shape.end() - 2, input.view.shape.end(), shape.end() - 2);
      input = broadcast(input, shape);
    }
  } else if (op.is<ops::Gather>()) {
    for (size_t i = 1; i < inputs.size(); ++i) inputs[i] = broadcast(inputs[i], result);
  } else if (op.is<ops::Scatter>()) {
    for (size_t i = 2; i < inputs.size(); ++i) inputs[i] = broadcast(inputs[i], inputs[1].view.shape);
  } else if (const auto* attention = op.as<ops::Attention>()) {
    if (attention->has_bias(inputs.size()))
      inputs[3] = broadcast(inputs[3], {result[0], result[1], result[2], inputs[1].view.shape[2]});
    if (attention->key_lengths) inputs.back() = broadcast(inputs.back(), {result[0], 1, 1, 1});
  }
  return inputs;
}

/// `expr`, with its loads of `inputs` renumbered as loads of `operands`. Each input is broadcast to `shape` and
/// appended, unless `operands` has it already, at or after `first_shared`.
Expr bind_loads(const Expr& expr, const std::vector<Place>& inputs, const Shape& shape, std::vector<Place>& operands,
                ptrdiff_t first_shared) {
  Expr bound;
  const Reg result = bound.splice(expr, [&](const Instruction& leaf) {
    if (leaf.opcode == Opcode::acc) return bound.acc(leaf.type);
    const Place place = broadcast(inputs[leaf.integer], shape);
    const auto position = std::find(operands.begin() + first_shared, operands.end(), place) - operands.begin();
    if (position == std::ssize(operands)) operands.push_back(place);
    return bound.load(position, leaf.type);
  });
  return bound.finish(result);
}

/// A model that attends to its state is run on whole prompts and on single tokens, by different kernels.
void share_weights_of_decoder(Program& program) {
  const auto reads_cache = [&](const Layer& layer) {
    return layer.problem.op.is<ops::Attention>() && program.buffers[layer.inputs[1]].is_state;
  };
  const auto decodes = [&](const Block& block) { return std::ranges::any_of(block.layers, reads_cache); };
  if (std::ranges::none_of(program.blocks, decodes)) return;
  for (Block& block : program.blocks) {
    for (Layer& layer : block.layers) {
      const bool is_packed = layer.problem.op.is<ops::QuantizedMatMul>();
      if (!is_packed && !layer.problem.op.is<ops::MatMul>()) continue;
      Operand& weights = layer.problem.inputs[1];
      weights.shared = weights.constant && (is_packed || size_of(weights.dtype) > 1);
    }
  }
}

std::string first_name(const Origin& origin) { return origin.empty() ? "" : origin.front(); }

}  // namespace

Emitter::Emitter(size_t symbol_count, bool allow_tf32) : allow_tf32_(allow_tf32), defined_(symbol_count) {
  program_.is_input_symbol.resize(symbol_count);
  program_.blocks.emplace_back();
}

Place Emitter::add_buffer(Buffer::Kind kind, const Type& type, size_t index) {
  program_.buffers.push_back({kind, type.dtype, element_count(type.shape), index});
  return {program_.buffers.size() - 1, View::dense(type.shape)};
}

Place Emitter::input(const std::string& name, const Type& type) {
  for (const Dim& size : type.shape) {
    if (size.is_static()) continue;
    if (size.symbol() == nullptr) fail("input \"{}\" has the size {}, which is a formula", name, size.str());
    defined_[size.symbol()->id] = true;
    program_.is_input_symbol[size.symbol()->id] = true;
  }
  program_.inputs.push_back({name, type});
  return add_buffer(Buffer::Kind::input, type, program_.inputs.size() - 1);
}

Place Emitter::output(const std::string& name, const Type& type) {
  program_.outputs.push_back({name, type});
  return add_buffer(Buffer::Kind::output, type, program_.outputs.size() - 1);
}

Place Emitter::temporary(const Type& type) { return add_buffer(Buffer::Kind::temporary, type, 0); }

Place Emitter::constant(const Tensor& tensor) {
  const Type type{tensor.dtype(), shape_of(tensor.shape())};
  const auto [entry, is_new] = constants_.try_emplace({tensor.data(), tensor.dtype(), tensor.size()}, buffer_count());
  if (is_new) buffer(add_buffer(Buffer::Kind::constant, type, 0)).constant = tensor;
  return {entry->second, View::dense(type.shape)};
}

Operand Emitter::operand(const Place& place) const {
  const Buffer& buffer = program_.buffers[place.buffer];
  return {place.view, buffer.dtype, buffer.kind == Buffer::Kind::constant};
}

void Emitter::layer(const Op& op, const std::vector<Place>& inputs, const std::vector<Place>& outputs,
                    const Origin& origin) {
  ops::Fused fused{op, std::ssize(inputs)};
  if (const auto* map = op.as<ops::Map>()) fused = {{}, 0, {}, map->expr};
  if (const auto* whole = op.as<ops::Fused>()) fused = *whole;
  if (fused.epilogue.empty() && ops::Fused::takes_epilogue(fused.anchor)) fused.epilogue.acc(buffer(outputs[0]).dtype);

  const Shape& result = outputs[0].view.shape;
  std::vector<Place> operands =
      anchor_operands(fused.anchor, {inputs.begin(), inputs.begin() + fused.anchor_inputs}, result);
  Layer layer{.origin = origin, .declined = declined_};
  Problem& problem = layer.problem;
  problem.op = fused.anchor;
  problem.anchor_inputs = operands.size();
  if (!fused.prologue.empty()) problem.prologue = bind_loads(fused.prologue, inputs, inputs[0].view.shape, operands, 0);
  if (!fused.epilogue.empty())
    problem.epilogue = bind_loads(fused.epilogue, inputs, result, operands, std::ssize(operands));
  problem.allow_tf32 = allow_tf32_ && problem.anchor_inputs >= 2;
  problem.in_place = fused.anchor.is<ops::Scatter>() && inputs[0] == outputs[0];
  const auto add = [&](const Place& place, std::vector<Operand>& to, std::vector<size_t>& buffers) {
    if (!is_defined(place.view.shape)) fail("node \"{}\" uses a size before it is known", layer.name());
    to.push_back(operand(place));
    buffers.push_back(place.buffer);
  };
  for (const Place& place : operands) add(place, problem.inputs, layer.inputs);
  for (const Place& place : outputs) add(place, problem.outputs, layer.outputs);
  block().layers.push_back(std::move(layer));
}

void Emitter::add_padding(const Place& count) {
  Layer& layer = block().layers.back();
  layer.problem.padding_input = static_cast<int>(layer.inputs.size());
  layer.problem.inputs.push_back(operand(count));
  layer.inputs.push_back(count.buffer);
}

void Emitter::copy(const Place& from, const Place& to, const Origin& origin) {
  if (from == to) return;
  Expr identity;
  identity.load(0, buffer(from).dtype);
  layer(ops::Map{identity}, {from}, {to}, origin);
}

size_t Emitter::next_block() {
  program_.blocks.emplace_back().in_loop = loop_depth_ > 0;
  return block_index();
}

void Emitter::expect(const Dim& condition, std::string rule, Shape values, const Origin& origin) {
  if (condition != 1) block().guards.push_back({condition, std::move(rule), std::move(values), first_name(origin)});
}

Dim Emitter::new_symbol(const std::string& name, int64_t min, int64_t max) {
  defined_.push_back(false);
  program_.is_input_symbol.push_back(false);
  return Dim(Symbol{static_cast<int32_t>(defined_.size()) - 1, name, min, max});
}

void Emitter::assign(const Dim& symbol, const Dim& value) {
  block().assignments.emplace_back(symbol.symbol()->id, value);
  defined_[symbol.symbol()->id] = true;
}

void Emitter::define(const Dim& symbol, const Dim& value, const Origin& origin) {
  expect(min(is_at_most(symbol.lower(), value), is_at_most(value, symbol.upper())),
         "the size {} is outside the range [{}, {}]", {value, symbol.lower(), symbol.upper()}, origin);
  assign(symbol, value);
}

void Emitter::read(const Dim& symbol, const Place& scalar, const Origin& origin) {
  if (is_defined(symbol)) fail("the size {} is set twice", symbol.str());
  block().read = {scalar.buffer, scalar.view.offset, *symbol.symbol(), first_name(origin)};
  defined_[symbol.symbol()->id] = true;
}

bool Emitter::is_defined(const Dim& size) const {
  bool defined = true;
  if (!size.is_static())
    size.for_each_symbol([&](const Symbol& symbol) { defined = defined && defined_.at(symbol.id); });
  return defined;
}

bool Emitter::is_defined(const Shape& shape) const {
  return std::all_of(shape.begin(), shape.end(), [&](const Dim& size) { return is_defined(size); });
}

bool Emitter::is_defined(const Place& place) const {
  return is_defined(place.view.strides) && is_defined(place.view.offset) &&
         is_defined(program_.buffers[place.buffer].elements);
}

void Emitter::drop_dead_layers() {
  std::vector<size_t> readers(program_.buffers.size());
  for (const Block& block : program_.blocks) {
    if (block.read) ++readers[block.read->buffer];
    for (const Layer& layer : block.layers) {
      for (const size_t id : layer.inputs) ++readers[id];
    }
  }
  const auto is_unread = [&](size_t id) {
    return readers[id] == 0 && program_.buffers[id].kind != Buffer::Kind::output && !program_.buffers[id].is_state;
  };
  for (auto block = program_.blocks.rbegin(); block != program_.blocks.rend(); ++block) {
    for (auto layer = block->layers.rbegin(); layer != block->layers.rend(); ++layer) {
      if (!std::all_of(layer->outputs.begin(), layer->outputs.end(), is_unread)) continue;
      for (const size_t id : layer->inputs) --readers[id];
      layer->outputs.clear();
    }
    std::erase_if(block->layers, [](const Layer& layer) { return layer.outputs.empty(); });
  }
}

Program Emitter::finish() {
  drop_dead_layers();
  share_weights_of_decoder(program_);
  program_.symbol_count = defined_.size();
  return std::move(program_);
}

}  // namespace camshaft::core
