// Sequences and optionals, which are resolved while importing.
#include <algorithm>

#include "import/onnx/converters/tables.h"
#include "import/onnx/scope.h"

namespace camshaft::core::onnx {
namespace {

constexpr int64_t kMaxLength = 1 << 16;

Results sequence_of(Arrays elements) { return Items{Item::sequence(std::move(elements))}; }

/// Input `input` as a position from 0 to `last`, where a negative one counts from `length`.
int64_t position_in(Call& c, size_t input, int64_t length, int64_t last) {
  const int64_t position = c.has(input) ? c.known_int(input, "a position in a sequence") : last;
  if (position < -length || position > last || last < 0)
    fail("position {} is outside a sequence of {}", position, length);
  return position < 0 ? position + length : position;
}

Results sequence_empty(Call& c) {
  c.ignore("dtype");  // The first element will say.
  return sequence_of({});
}

Results sequence_construct(Call& c) { return sequence_of(c.tensors()); }
Results sequence_length(Call& c) { return size_array(c.b, std::ssize(c.sequence(0))); }

Results sequence_at(Call& c) {
  const Arrays elements = c.sequence(0);
  const bool alike =
      std::all_of(elements.begin(), elements.end(), [&](const Array& x) { return x.type() == elements[0].type(); });
  if (alike && !c.b.is_known(c[1].value())) return stack(elements, 0).take(c.scalar(1), 0);
  return elements[position_in(c, 1, std::ssize(elements), std::ssize(elements) - 1)];
}

Results sequence_insert(Call& c) {
  Arrays elements = c.sequence(0);
  elements.insert(elements.begin() + position_in(c, 2, std::ssize(elements), std::ssize(elements)), c[1]);
  return sequence_of(elements);
}

Results sequence_erase(Call& c) {
  Arrays elements = c.sequence(0);
  elements.erase(elements.begin() + position_in(c, 1, std::ssize(elements), std::ssize(elements) - 1));
  return sequence_of(elements);
}

Results concat_from_sequence(Call& c) {
  return c.flag("new_axis") ? stack(c.sequence(0), c.integer("axis")) : concat(c.sequence(0), c.integer("axis"));
}

Results split_to_sequence(Call& c) {
  const Array x = c[0];
  const int64_t axis = c.integer("axis", 0);
  const bool keeps_axis = c.flag("keepdims", true) || c.has(1);
  Shape sizes;
  if (c.has(1) && c[1].rank() != 0) {
    sizes = c.dims(c[1], 0);
  } else {
    const int64_t part = c.has(1) ? c.known_int(1, "the size of the parts") : 1;
    const int64_t whole = c.known_size(x.size(axis), "the length of a sequence");
    if (part < 1) fail("{} elements cannot be split into parts of {}", whole, part);
    if (const int64_t count = (whole - 1) / part + 1; count > kMaxLength) {
      fail("it makes a sequence of {} tensors, and the most is {}", count, kMaxLength);
    }
    for (int64_t left = whole; left > 0; left -= part) sizes.emplace_back(std::min(left, part));
  }
  Arrays parts = split_into(x, axis, sizes);
  for (Array& part : parts) part = keeps_axis ? part : part.squeeze({axis});
  return sequence_of(parts);
}

Results sequence_map(Call& c) {
  const GraphProto& graph = c.graph("body");
  const size_t length = c.sequence(0).size();
  Items inputs, results(graph.outputs.size(), Item::sequence({}));
  for (size_t i = 0; i < c.input_count(); ++i) inputs.push_back(c.item(i));
  for (size_t position = 0; position < length; ++position) {
    Items elements;
    for (const Item& input : inputs) {
      const bool is_sequence = input.kind == Item::Kind::sequence;
      if (is_sequence && input.arrays.size() != length)
        fail("its sequences have {} and {} elements", length, input.arrays.size());
      elements.push_back(is_sequence ? Item(input.arrays[position]) : input);
    }
    const Items outputs = c.scope().run_nested(graph, elements);
    for (size_t i = 0; i < outputs.size(); ++i) {
      if (outputs[i].kind != Item::Kind::tensor) fail("output {} of its graph must be a tensor", i);
      results[i].arrays.push_back(outputs[i].arrays[0]);
    }
  }
  return results;
}

Results optional(Call& c) {
  c.ignore("type");  // An empty optional needs none.
  return Items{c.item(0)};
}

Results optional_has_element(Call& c) {
  return full(c.b, DType::boolean, {}, c.item(0).kind != Item::Kind::nothing ? 1 : 0);
}

Results optional_get_element(Call& c) {
  if (!c.has(0)) fail("the optional is empty");
  return Items{c.item(0)};
}

constexpr Entry kTable[] = {
    {"ConcatFromSequence", concat_from_sequence},
    {"Optional", optional},
    {"OptionalGetElement", optional_get_element},
    {"OptionalHasElement", optional_has_element},
    {"SequenceAt", sequence_at},
    {"SequenceConstruct", sequence_construct},
    {"SequenceEmpty", sequence_empty},
    {"SequenceErase", sequence_erase},
    {"SequenceInsert", sequence_insert},
    {"SequenceLength", sequence_length},
    {"SequenceMap", sequence_map},
    {"SplitToSequence", split_to_sequence},
};

}  // namespace

Table sequence_table() { return kTable; }

}  // namespace camshaft::core::onnx
