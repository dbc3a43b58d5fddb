// Loops and conditionals. A layer is inside one if it depends on one of its entries: a recurrence, an iterator or a
// conditional's input. All of its outputs are lowered together.
#include "camshaft/control_flow.h"

#include <algorithm>
#include <utility>

#include "lowering/lowering.h"

namespace camshaft::trt {
namespace {

bool is_entry(const ILayer& layer) {
  using enum LayerType;
  return layer.getType() == kRECURRENCE || layer.getType() == kITERATOR || layer.getType() == kCONDITIONAL_INPUT;
}

/// The loop or conditional that the layer is an output of, or null.
const ControlFlow* exit_of(const ILayer& layer) {
  const bool is_exit = layer.getType() == LayerType::kLOOP_OUTPUT || layer.getType() == LayerType::kCONDITIONAL_OUTPUT;
  return is_exit ? static_cast<const BoundaryLayer&>(layer).owner : nullptr;
}

template <class Layer>
std::vector<const Layer*> boundaries(const ControlFlow& flow) {
  std::vector<const Layer*> found;
  for (const ILayer* layer : flow.boundaries) {
    if (const auto* typed = dynamic_cast<const Layer*>(layer)) found.push_back(typed);
  }
  return found;
}

const ITensor& input_of(const ILayer& layer, int32_t index) {
  if (layer.getInput(index) == nullptr) fail("input {} of \"{}\" is not set", index, layer.getName());
  return *layer.getInput(index);
}

/// Finds the tensors from outside that a loop or conditional reads.
class Captures {
 public:
  Captures(Lowering& lowering, const ControlFlow& flow) : lowering_(lowering), flow_(flow) {
    for (const ILayer* layer : flow.boundaries) read_all(layer->record.inputs);
  }

  Tensors found;

 private:
  void read_all(const Tensors& tensors) {
    for (ITensor* x : tensors) {
      if (x != nullptr && !is_inside(*x) && std::count(found.begin(), found.end(), x) == 0) found.push_back(x);
    }
  }

  bool is_inside(const ITensor& tensor) {
    const ILayer* layer = tensor.record.producer;
    if (layer == nullptr) return false;
    if (is_entry(*layer)) return static_cast<const BoundaryLayer*>(layer)->owner == &flow_;
    if (!inside_.emplace(layer, false).second) return inside_[layer];
    const Tensors needed = lowering_.needs(*layer);
    if (std::none_of(needed.begin(), needed.end(), [&](ITensor* x) { return x != nullptr && is_inside(*x); }))
      return false;
    inside_[layer] = true;
    read_all(needed);
    return true;
  }

  Lowering& lowering_;
  const ControlFlow& flow_;
  std::unordered_map<const ILayer*, bool> inside_;
};

/// What the rules of loops and conditionals share.
class FlowBuilder {
 public:
  explicit FlowBuilder(const LayerContext& step) : s(step), outside_(step.lowering.needs(step.layer)) {
    s.require_explicit_batch();
    for (const ITensor* tensor : outside_) captures.push_back(s.lowering.value(*tensor));
  }

  const LayerContext& s;
  Values captures;

  /// The scope that a body begins with.
  Scope scope(const Values& captured) const {
    Scope values;
    for (size_t i = 0; i < captured.size(); ++i) values[outside_[i]] = captured[i];
    return values;
  }

  /// Gives each output layer its result, and returns that of the step's own.
  template <class Layer>
  Values publish(const std::vector<const Layer*>& outputs, const Values& results) const {
    for (size_t i = 0; i < outputs.size(); ++i) s.lowering.set(*outputs[i]->getOutput(0), results[i]);
    return {s.lowering.value(*s.layer.getOutput(0))};
  }

 private:
  Tensors outside_;
};

class LoopRule : FlowBuilder {
 public:
  LoopRule(const LayerContext& step, const ControlFlow& loop)
      : FlowBuilder(step),
        recurrences_(boundaries<IRecurrenceLayer>(loop)),
        iterators_(boundaries<IIteratorLayer>(loop)),
        outputs_(boundaries<ILoopOutputLayer>(loop)) {
    for (const ITripLimitLayer* limit : boundaries<ITripLimitLayer>(loop)) {
      const ITensor*& slot = limit->getTripLimit() == TripLimit::kCOUNT ? count_ : condition_;
      if (std::exchange(slot, limit->getInput(0)) != nullptr) fail("its loop has two limits of one kind");
    }
    if (count_ == nullptr && condition_ == nullptr) fail("its loop has no trip limit");
  }

  Values run() const {
    Values initial;
    for (const IRecurrenceLayer* recurrence : recurrences_)
      initial.push_back(s.lowering.value(input_of(*recurrence, 0)));
    const auto most = count_ != nullptr ? std::optional(s.cast(s.lowering.value(*count_), DType::i64)) : std::nullopt;
    const Values results = add_loop(
        s.graph, most, goes_on(s.integer(0), initial, captures), initial, captures,
        [&](Value number, const Values& carried, const Values& captured) { return trip(number, carried, captured); });
    Values values;
    for (size_t stacked = initial.size(); const ILoopOutputLayer* output : outputs_) {
      values.push_back(is_last_value(*output) ? results[recurrence_of(*output)] : arrange(*output, results[stacked++]));
    }
    return publish(outputs_, values);
  }

 private:
  static bool is_last_value(const ILoopOutputLayer& output) {
    return output.getLoopOutput() == LoopOutput::kLAST_VALUE;
  }

  size_t recurrence_of(const ILoopOutputLayer& output) const {
    const auto found = std::find(recurrences_.begin(), recurrences_.end(), output.getInput(0)->record.producer);
    if (found == recurrences_.end())
      fail("the LAST_VALUE output \"{}\" must read one of its loop's recurrences", output.getName());
    return found - recurrences_.begin();
  }

  /// The scope of one trip. The condition looks one trip ahead, so with `clamps` an iterator stops at its last item.
  Scope trip_scope(Value number, const Values& carried, const Values& captured, bool clamps) const {
    Scope values = scope(captured);
    for (size_t i = 0; i < carried.size(); ++i) values[recurrences_[i]->getOutput(0)] = carried[i];
    for (const IIteratorLayer* iterator : iterators_) {
      if (!values.contains(iterator->getInput(0)))
        fail("the iterator \"{}\" must read from outside its loop", iterator->getName());
      const Value x = *values[iterator->getInput(0)];
      const int64_t axis = s.axis(x, iterator->getAxis());
      const Value length = s.size(x, axis);
      // In reverse it starts from the last item that the trips reach, which need not be the tensor's last.
      const Value reached = count_ != nullptr && iterator->getReverse() ? s.cast(*values[count_], DType::i64) : length;
      const Value last = s.op("Sub", {s.reshape(reached, Ints{}), s.integer(1)});
      const Value step = clamps ? s.op("Min", {number, last}) : number;
      const Value position = iterator->getReverse() ? s.op("Sub", {last, step}) : step;
      values[iterator->getOutput(0)] = s.op("Gather", {x, position}, {{"axis", axis}});
    }
    return values;
  }

  std::optional<Value> goes_on(Value number, const Values& carried, const Values& captured) const {
    if (condition_ == nullptr) return std::nullopt;
    return s.lowering.values_in(trip_scope(number, carried, captured, true), {condition_})[0];
  }

  Trip trip(Value number, const Values& carried, const Values& captured) const {
    std::vector<const ITensor*> wanted;
    for (const IRecurrenceLayer* recurrence : recurrences_) wanted.push_back(&input_of(*recurrence, 1));
    for (const ILoopOutputLayer* output : outputs_) {
      if (!is_last_value(*output)) wanted.push_back(output->getInput(0));
    }
    const Values made = s.lowering.values_in(trip_scope(number, carried, captured, false), wanted);
    Values next;
    for (size_t i = 0; i < carried.size(); ++i) next.push_back(shaped_like(made[i], carried[i]));
    return {goes_on(s.op("Add", {number, s.integer(1)}), next, captured),
            next,
            {made.begin() + std::ssize(carried), made.end()}};
  }

  /// A recurrence keeps its shape in TensorRT. Saying so makes the shape known before the loop runs, even where the
  /// next value broadcasts it against a size of another name. One that plainly grows is left to grow.
  Value shaped_like(Value next, Value carried) const {
    if (s.dims(next) != s.dims(carried)) return next;
    const Value change = s.op("Sub", {s.shape(next), s.shape(carried)});
    return known_integers(s.graph, change) ? next : s.reshape(next, s.shape(carried));
  }

  /// Any length beyond the number of trips is filled with zeros.
  Value arrange(const ILoopOutputLayer& output, Value stacked) const {
    if (output.getLoopOutput() == LoopOutput::kREVERSE) stacked = s.graph.index(stacked, {Slice{{}, {}, -1}});
    if (const ITensor* given = output.getInput(1)) {
      const Value length = s.reshape(s.cast(s.lowering.value(*given), DType::i64), Ints{1});
      const Value pads = s.list({s.integer(0), s.op("Sub", {length, s.shape(stacked, 0, 1)})});
      stacked = s.op("Pad", {stacked, pads, std::nullopt, s.ints({0})});
    }
    return s.move_axis(stacked, 0, s.axis(stacked, output.getAxis()));
  }

  std::vector<const IRecurrenceLayer*> recurrences_;
  std::vector<const IIteratorLayer*> iterators_;
  std::vector<const ILoopOutputLayer*> outputs_;
  const ITensor *count_ = nullptr, *condition_ = nullptr;
};

/// An entry is given its value by its loop. A preview takes the first trip's, which has the right shape.
void require_preview(const LayerContext& s) {
  if (!s.lowering.is_preview()) fail("it is used outside its loop. Read it through add_loop_output");
}

}  // namespace

Tensors Lowering::needs(const ILayer& layer) {
  if (layer.getType() == LayerType::kRECURRENCE) return {layer.getInput(0)};
  const ControlFlow* flow = exit_of(layer);
  if (flow == nullptr) return layer.record.inputs;
  // The empty entry ends the search in a network that feeds a loop its own output.
  if (captures_.emplace(flow, Tensors()).second) captures_[flow] = Captures(*this, *flow).found;
  return captures_[flow];
}

Values Lowering::values_in(Scope scope, const std::vector<const ITensor*>& wanted) {
  std::swap(values_, scope);
  ++depth_;
  const std::shared_ptr<void> leave(nullptr, [&](void*) {
    std::swap(values_, scope);
    --depth_;
  });
  Values made;
  for (const ITensor* tensor : wanted) made.push_back(value(*tensor));
  return made;
}

Values lower(const LayerContext& s, const ILoopOutputLayer& layer) { return LoopRule(s, *layer.owner).run(); }

Values lower(const LayerContext& s, const IIfConditionalOutputLayer& layer) {
  const FlowBuilder flow(s);
  const auto conditions = boundaries<IConditionLayer>(*layer.owner);
  const auto outputs = boundaries<IIfConditionalOutputLayer>(*layer.owner);
  if (conditions.size() != 1) fail("its conditional needs one condition, but has {}", conditions.size());
  const auto branch = [&](int32_t side) {
    return [&, side](const Values& captured) {
      std::vector<const ITensor*> wanted;
      for (const ILayer* output : outputs) wanted.push_back(output->getInput(side));
      return s.lowering.values_in(flow.scope(captured), wanted);
    };
  };
  const Value condition = s.lowering.value(*conditions[0]->getInput(0));
  return flow.publish(outputs, add_if(s.graph, condition, flow.captures, branch(0), branch(1)));
}

Values lower(const LayerContext& s, const IRecurrenceLayer&) {
  require_preview(s);
  return {s[0]};
}

Values lower(const LayerContext& s, const IIteratorLayer& layer) {
  require_preview(s);
  return {s.op("Gather", {s[0], s.integer(0)}, {{"axis", s.axis(s[0], layer.getAxis())}})};
}

Values lower(const LayerContext& s, const IIfConditionalInputLayer&) { return {s[0]}; }
Values lower(const LayerContext&, const ITripLimitLayer&) { return {}; }
Values lower(const LayerContext&, const IConditionLayer&) { return {}; }
Values lower(const LayerContext& s, const IAssertionLayer& layer) {
  add_assertion(s.graph, s[0], layer.getMessage());
  return {};
}

}  // namespace camshaft::trt
