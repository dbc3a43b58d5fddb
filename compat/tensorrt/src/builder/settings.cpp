#include "builder/settings.h"

#include <algorithm>

namespace camshaft::trt {
namespace {

ShapeRange range_of(const std::array<Dims, 3>& given) {
  return {to_ints(given[0]), to_ints(given[1]), to_ints(given[2])};
}

/// What one profile says of one input, checked.
ShapeRange input_range(const ITensor& input, const IOptimizationProfile* profile, const BuildSettings& settings) {
  const std::string& name = input.record.name;
  const Ints dims = to_ints(input.getDimensions());
  if (settings.shape_inputs.contains(&input)) {
    ShapeRange values = range_of(profile->values.at(name));
    if (std::ssize(values.opt) != volume(dims))
      fail("it holds {} values, but its profile gives {}", volume(dims), values.opt.size());
    return values;
  }
  const bool is_given = profile != nullptr && profile->shapes.contains(name);
  if (!is_given && std::count(dims.begin(), dims.end(), -1) > 0) {
    fail("its shape {} is dynamic, so every optimization profile must give its range, and there must be one",
         to_text(dims));
  }
  ShapeRange range = is_given ? range_of(profile->shapes.at(name)) : ShapeRange::fixed(dims);
  bool fits = range.min.size() == dims.size();
  for (size_t i = 0; fits && i < dims.size(); ++i)
    fits = dims[i] < 0 || (range.min[i] == dims[i] && range.max[i] == dims[i]);
  if (!fits)
    fail("its shape is {}, so it cannot be from {} to {}", to_text(dims), to_text(range.min), to_text(range.max));
  if (settings.max_batch > 0) {
    if (range.min != range.max) fail("a dynamic shape needs an explicit batch. Create the network with EXPLICIT_BATCH");
    range.min.insert(range.min.begin(), 1);
    range.max.insert(range.max.begin(), settings.max_batch);
    range.opt = range.max;
  }
  return range;
}

Profile checked_profile(const INetworkDefinition& network, const IOptimizationProfile* given,
                        const BuildSettings& settings) {
  Profile profile;
  std::vector<std::string> names;
  for (const ITensor* input : network.state().inputs) try {
      names.emplace_back(input->getName());
      if (!profile.emplace(names.back(), input_range(*input, given, settings)).second)
        fail("two inputs have this name");
    } catch (const Error& error) {
      fail("input \"{}\": {}", input->getName(), error.what());
    }
  if (given == nullptr) return profile;
  for (const auto* ranges : {&given->shapes, &given->values}) {
    for (const auto& [name, range] : *ranges) {
      if (profile.contains(name)) continue;
      fail(R"(a profile names "{}", which is not an input; the inputs are "{}")", name, joined(names, R"(", ")"));
    }
  }
  return profile;
}

/// Whether every floating-point input and output is FP32 to the layers, and bound as linear FP16.
bool all_io_is_half(const INetworkDefinition& network) {
  bool any = false;
  for (const auto* tensors : {&network.state().inputs, &network.state().outputs}) {
    for (const ITensor* tensor : *tensors) {
      const DType computed = info_of(*tensor).dtype;
      if (!is_float(computed)) continue;
      if (computed != DType::f32 || tensor->getType() != DataType::kHALF) return false;
      any = true;
    }
  }
  return any;
}

/// Refuses the placements that would have the caller bind memory that the engine cannot use.
void check_placement(const ITensor& tensor, const BuildSettings& settings) {
  if (tensor.record.asks_for_host && !settings.shape_inputs.contains(&tensor) && !tensor.record.is_shape_output)
    fail("\"{}\" is to be on the host, where only shape tensors can be", tensor.getName());
  if (tensor.record.asks_for_broadcast && tensor.isNetworkInput() && settings.max_batch > 0)
    fail("broadcast_across_batch is not supported for \"{}\". Give it values for each item", tensor.getName());
}

}  // namespace

BuildSettings build_settings(const INetworkDefinition& network, const IBuilderConfig& config) {
  if (network.getNbOutputs() == 0) fail("the network has no outputs. Call mark_output");
  BuildSettings settings{&config, network.hasImplicitBatchDimension() ? *network.state().max_batch : 0};
  for (const auto& profile : config.profiles) {
    if (!profile->isValid()) fail("an optimization profile has been changed, and is no longer valid");
  }
  for (const ITensor* input : network.state().inputs) {
    const auto has_values = [&](const auto& profile) { return profile->values.contains(input->getName()); };
    if (input->isShapeTensor()) {
      if (config.profiles.empty() || !std::all_of(config.profiles.begin(), config.profiles.end(), has_values)) {
        fail("input \"{}\" is a shape tensor, so every optimization profile must give its values with set_shape_input",
             input->getName());
      }
      settings.shape_inputs.insert(input);
    }
    const auto& outputs = network.state().outputs;
    if (std::any_of(outputs.begin(), outputs.end(),
                    [&](const ITensor* y) { return y->record.name == input->record.name; })) {
      fail("\"{}\" names both an input and an output. Add an identity layer, and give its output another name",
           input->getName());
    }
  }
  for (const ITensor* input : network.state().inputs) check_placement(*input, settings);
  for (const ITensor* output : network.state().outputs) check_placement(*output, settings);
  for (const auto& profile : config.profiles)
    settings.profiles.push_back(checked_profile(network, profile.get(), settings));
  if (settings.profiles.empty()) settings.profiles.push_back(checked_profile(network, nullptr, settings));
  settings.core_converts_io = all_io_is_half(network);
  using enum BuilderFlag;
  if ((config.getFlags() & (bit(kREFIT) | bit(kREFIT_IDENTICAL) | bit(kREFIT_INDIVIDUAL) | bit(kSTRIP_PLAN))) != 0)
    settings.unrefittable = structural_tensors(network);
  return settings;
}

}  // namespace camshaft::trt
