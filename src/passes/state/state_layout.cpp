#include "passes/state/state_layout.h"

#include <algorithm>

#include "base/bytes.h"
#include "base/error.h"

namespace camshaft::core {
namespace {

bool holds_capacity(const Type& type, int64_t axis, int64_t capacity) {
  return axis >= 0 && axis < std::ssize(type.shape) && capacity > 0 && type.shape[axis] == capacity;
}

bool fits(const StateLayout& layout, const Graph& graph) {
  const std::span<const NamedValue> inputs = graph.inputs();
  const std::span<const NamedValue> outputs = graph.outputs();
  const size_t count = layout.count();
  if (count == 0 || count > inputs.size() || count > outputs.size() || layout.capacity < 0) return false;
  for (size_t i = 0; i < count; ++i) {
    const Type& type = graph.type(inputs.last(count)[i].value);
    const int64_t axis = layout.growing_axes[i];
    if (type != graph.type(outputs.last(count)[i].value)) return false;
    if (axis != -1 && !holds_capacity(type, axis, layout.capacity)) return false;
  }
  if (layout.grows() && graph.type(inputs.back().value) != Type{DType::i32, {1}}) return false;
  const std::span<const NamedValue> given = inputs.first(inputs.size() - count);
  return std::ranges::all_of(layout.padded_inputs, [&](const auto& padded) {
    const auto input = std::ranges::find(given, padded.first, &NamedValue::name);
    return input != given.end() && holds_capacity(graph.type(input->value), padded.second, layout.capacity);
  });
}

}  // namespace

std::string StateLayout::encode() const {
  ByteWriter out;
  out.count(count());
  for (const int64_t axis : growing_axes) out.integer(axis);
  out.integer(capacity);
  growth.write(out);
  for (const auto& [name, axis] : padded_inputs) {
    out.text(name);
    out.integer(axis);
  }
  return out.bytes();
}

StateLayout StateLayout::decode(std::string_view bytes, const Graph& graph) {
  if (bytes.empty()) return {};
  ByteReader in(bytes);
  StateLayout layout{Ints(in.count())};
  for (int64_t& axis : layout.growing_axes) axis = in.integer();
  layout.capacity = in.integer();
  layout.growth = Dim::read(in, graph.symbol_count());
  while (!in.done()) {
    int64_t& axis = layout.padded_inputs[std::string(in.text())];
    axis = in.integer();
  }
  if (!fits(layout, graph)) fail("its state does not fit its graph");
  return layout;
}

}  // namespace camshaft::core
