#include "runtime/input_check.h"

#include <algorithm>

#include "base/error.h"
#include "camshaft/advice.h"

namespace camshaft::core {
namespace {

bool fits(const Shape& expected, const Ints& shape) {
  return std::equal(expected.begin(), expected.end(), shape.begin(), shape.end(),
                    [](const Dim& size, int64_t given) { return !size.is_static() || size == given; });
}

/// What seems to have happened to a tensor of the wrong shape, and the fix.
std::string diagnose(const Shape& expected, const Ints& shape) {
  Ints sizes;
  for (const Dim& size : expected) sizes.push_back(size.is_static() ? size.value() : -1);
  if (std::string advice = shape_advice(sizes, shape); !advice.empty()) return advice;
  if (shape.size() != expected.size()) return fmt::format("It has {} axes, not {}", shape.size(), expected.size());
  size_t axis = 0;
  while (!expected[axis].is_static() || expected[axis] == shape[axis]) ++axis;
  return fmt::format("Axis {} is fixed at {} in this engine", axis, expected[axis].str());
}

/// The same for a wrong type. Between pixels and floats, a bare conversion would run and give wrong results.
std::string diagnose(const Type& expected, DType given) {
  const std::string convert = fmt::format("x.astype(\"{}\")", name_of(expected.dtype));
  if (expected.rank() >= 3 && given == DType::u8 && is_float(expected.dtype)) {
    return fmt::format("It seems to hold raw pixels: scale {} as in training, or build with pixels as the input",
                       convert);
  }
  if (expected.rank() >= 3 && expected.dtype == DType::u8 && is_float(given))
    return fmt::format("The engine seems to take raw pixels: pass them unscaled, from 0 to 255, as {}", convert);
  const bool is_default = given == DType::f64 || given == DType::i64;
  return fmt::format("{}Convert it, as with {}", is_default ? "That is NumPy's default. " : "", convert);
}

struct Misfit {
  size_t input, axis;
  const ShapeRange* range;
};

std::optional<Misfit> find_misfit(const std::vector<Port>& ports, const Profile& profile,
                                  std::span<const TensorView> inputs) {
  for (size_t i = 0; i < inputs.size(); ++i) {
    const auto entry = profile.find(ports[i].name);
    if (entry == profile.end()) continue;
    const ShapeRange& range = entry->second;
    for (size_t axis = 0; axis < range.min.size(); ++axis) {
      const int64_t size = inputs[i].shape[axis];
      if (size < range.min[axis] || size > range.max[axis]) return Misfit{i, axis, &range};
    }
  }
  return std::nullopt;
}

[[noreturn]] void fail_disagreement(const std::vector<Port>& ports, std::span<const TensorView> inputs,
                                    const Dim& size) {
  std::vector<std::string> places;
  for (size_t i = 0; i < ports.size(); ++i) {
    for (size_t axis = 0; axis < ports[i].type.rank(); ++axis) {
      if (ports[i].type.shape[axis] != size) continue;
      places.push_back(fmt::format("{} on axis {} of input \"{}\"", inputs[i].shape[axis], axis, ports[i].name));
    }
  }
  fail("the size \"{}\" must be the same everywhere, but is {}", size.str(), join(places, " and "));
}

}  // namespace

size_t find_port(const std::vector<Port>& ports, std::string_view name, std::string_view role) {
  const auto found = std::find_if(ports.begin(), ports.end(), [&](const Port& port) { return port.name == name; });
  if (found != ports.end()) return found - ports.begin();
  std::vector<std::string> names;
  for (const Port& port : ports) names.push_back(fmt::format("\"{}\"", port.name));
  fail("the model has no {0} \"{1}\"; its {0}s are: {2}", role, name, names.empty() ? "none" : join(names));
}

void check_input(const Port& port, const TensorView& tensor) {
  if (tensor.dtype != port.type.dtype) {
    fail("input \"{}\" must be {}, but is {}. {}", port.name, name_of(port.type.dtype), name_of(tensor.dtype),
         diagnose(port.type, tensor.dtype));
  }
  if (!fits(port.type.shape, tensor.shape)) {
    fail("input \"{}\" must have shape {}, but has {}. {}", port.name, to_string(port.type.shape),
         to_string(tensor.shape), diagnose(port.type.shape, tensor.shape));
  }
  if (!tensor.strides.empty() && tensor.strides.size() != tensor.shape.size()) {
    fail("input \"{}\" has {} strides for {} axes", port.name, tensor.strides.size(), tensor.shape.size());
  }
  if (product(tensor.shape) > 0 && tensor.data == nullptr) fail("input \"{}\" has a null address", port.name);
}

void check_ranges(const std::vector<Port>& ports, const std::vector<Profile>& profiles,
                  std::span<const TensorView> inputs) {
  std::vector<std::string> reasons;
  for (const Profile& profile : profiles) {
    const std::optional<Misfit> misfit = find_misfit(ports, profile, inputs);
    if (!misfit) return;
    const auto [i, axis, range] = *misfit;
    reasons.push_back(fmt::format("{}input \"{}\" has size {} on axis {}, outside the range [{}, {}]",
                                  profiles.size() > 1 ? fmt::format("in profile {}, ", reasons.size()) : "",
                                  ports[i].name, inputs[i].shape[axis], axis, range->min[axis], range->max[axis]));
  }
  fail("{}. Build the engine with wider shapes", join(reasons, "; "));
}

size_t bind_symbols(const Plan& plan, std::span<const TensorView> inputs, std::span<int64_t> symbols) {
  const std::vector<Port>& ports = plan.program().inputs;
  size_t profile_plan = 0;
  while (profile_plan < plan.profile_plans.size() &&
         find_misfit(ports, plan.profile_plans[profile_plan].profile, inputs))
    ++profile_plan;
  if (profile_plan == plan.profile_plans.size()) {
    std::vector<Profile> profiles;
    for (const ProfilePlan& each : plan.profile_plans) profiles.push_back(each.profile);
    check_ranges(ports, profiles, inputs);
  }

  constexpr int64_t kUnset = -1;
  std::fill(symbols.begin(), symbols.end(), kUnset);
  for (size_t i = 0; i < ports.size(); ++i) {
    for (size_t axis = 0; axis < ports[i].type.rank(); ++axis) {
      const Symbol* symbol = ports[i].type.shape[axis].symbol();
      if (symbol == nullptr) continue;
      const int64_t size = inputs[i].shape[axis];
      if (symbols[symbol->id] != kUnset && symbols[symbol->id] != size) fail_disagreement(ports, inputs, Dim(*symbol));
      symbols[symbol->id] = size;
    }
  }
  for (size_t i = 0; i < ports.size(); ++i) {
    for (size_t axis = 0; axis < ports[i].type.rank(); ++axis) {
      const Dim& size = ports[i].type.shape[axis];
      if (inputs[i].shape[axis] >= size.lower() && inputs[i].shape[axis] <= size.upper()) continue;
      fail("input \"{}\" has size {} on axis {}, outside the range [{}, {}]", ports[i].name, inputs[i].shape[axis],
           axis, size.lower(), size.upper());
    }
  }
  std::replace(symbols.begin(), symbols.end(), kUnset, int64_t{0});
  return profile_plan;
}

}  // namespace camshaft::core
