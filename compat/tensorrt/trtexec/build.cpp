#include <algorithm>
#include <chrono>
#include <fstream>

#include "NvOnnxParser.h"
#include "trtexec.h"

namespace trtexec {
namespace {

template <class Enum>
Enum named(const char* names, const std::string& name, std::string_view what) {
  const Texts all = split(names, ' ');
  const auto found = std::find(all.begin(), all.end(), name);
  if (found == all.end()) fail("\"{}\" is not {}; the choices are: {}", name, what, names);
  return static_cast<Enum>(found - all.begin());
}

DataType type_named(const std::string& name) {
  return named<DataType>("fp32 fp16 int8 int32 bool uint8 fp8 bf16 int64", name, "a type");
}

void set_formats(const std::vector<ITensor*>& tensors, const Arguments& arguments, const std::string& flag) {
  const Texts entries = split(arguments.text(flag), ',');
  if (entries.size() > 1 && entries.size() != tensors.size()) {
    fail("--{} has {} entries, but needs 1 or {}", flag, entries.size(), tensors.size());
  }
  for (size_t i = 0; !entries.empty() && i < tensors.size(); ++i) {
    const std::string& entry = entries[entries.size() > 1 ? i : 0];
    const size_t colon = entry.find(':');
    if (colon != std::string::npos) tensors[i]->setType(type_named(entry.substr(0, colon)));
    if (tensors[i]->getType() == DataType::kINT8 && entry.starts_with("int8")) {
      print('W', fmt::format("the range of \"{}\" is made up, so the engine is good only for timing",
                             tensors[i]->getName()));
      tensors[i]->setDynamicRange(-2, 2);
    }
    TensorFormats formats = 0;
    for (const std::string& name : split(entry.substr(colon + 1), '+')) {
      const char* const names = "chw chw2 hwc8 chw4 chw16 chw32 dhwc8 cdhw32 hwc dla_linear dla_hwc4 hwc16 dhwc";
      formats |= camshaft::trt::bit(named<TensorFormat>(names, name, "a format"));
    }
    tensors[i]->setAllowedFormats(formats);
  }
}

void set_layer_types(INetworkDefinition& network, const Arguments& arguments) {
  const NamedValues precisions = arguments.named("layerPrecisions"), outputs = arguments.named("layerOutputTypes");
  Texts names;
  for (int32_t i = 0; i < network.getNbLayers(); ++i) {
    ILayer& layer = *network.getLayer(i);
    names.emplace_back(layer.getName());
    if (const auto type = precisions.find(names.back())) layer.setPrecision(type_named(*type));
    const Texts types = split(outputs.find(names.back()).value_or(""), '+');
    for (int32_t k = 0; !types.empty() && k < layer.getNbOutputs(); ++k) {
      layer.setOutputType(k, type_named(types[std::min<size_t>(k, types.size() - 1)]));
    }
  }
  precisions.require_known(names, "layers");
  outputs.require_known(names, "layers");
}

/// With each dynamic size as 1.
Dims assumed_shape(const ITensor& input) {
  Dims dims = input.getDimensions();
  if (input.isShapeTensor()) {
    dims.nbDims = dims.nbDims == 0 ? 1 : static_cast<int32_t>(dims.d[0]);
    std::fill_n(dims.d, dims.nbDims, -1);
  }
  if (std::count(dims.d, dims.d + dims.nbDims, -1) == 0) return dims;
  std::replace(dims.d, dims.d + dims.nbDims, -1, 1);
  print('W', fmt::format("no shapes are given for the dynamic input \"{}\", so it is built for {}", input.getName(),
                         to_text(dims)));
  return dims;
}

void fill_profile(IOptimizationProfile& profile, const std::vector<ITensor*>& inputs,
                  std::map<std::string, std::string> flags) {
  Texts names;
  for (const ITensor* input : inputs) names.emplace_back(input->getName());
  std::vector<NamedValues> corners;
  for (const char* flag : {"minShapes", "optShapes", "maxShapes", "shapes"}) {
    corners.emplace_back(flags[flag], flag).require_known(names, "inputs");
  }
  // Each corner that is not given copies the nearest that is.
  constexpr int kSources[3][4] = {{0, 1, 2, 3}, {1, 2, 0, 3}, {2, 1, 0, 3}};
  for (const ITensor* input : inputs) {
    std::optional<Dims> assumed;
    for (int32_t corner = 0; corner < 3; ++corner) {
      std::optional<std::string> given;
      for (const int source : kSources[corner]) given = given ? given : corners[source].find(input->getName());
      if (!given && !assumed) assumed = assumed_shape(*input);
      const Dims dims = given ? to_dims(*given) : *assumed;
      const auto which = static_cast<OptProfileSelector>(corner);
      if (input->isShapeTensor()) {
        profile.setShapeValuesV2(input->getName(), which, dims.d, dims.nbDims);
      } else {
        profile.setDimensions(input->getName(), which, dims);
      }
    }
  }
}

class CacheFile final : public IInt8EntropyCalibrator2 {
 public:
  explicit CacheFile(const std::string& path) : text_(read_file(path)) {}

  int32_t getBatchSize() const noexcept override { return 1; }
  bool getBatch(void**, const char**, int32_t) noexcept override { return false; }
  const void* readCalibrationCache(size_t& length) noexcept override { return length = text_.size(), text_.data(); }
  void writeCalibrationCache(const void*, size_t) noexcept override {}

 private:
  std::string text_;
};

bool is_quantized(const INetworkDefinition& network) {
  for (int32_t i = 0; i < network.getNbLayers(); ++i) {
    if (network.getLayer(i)->getType() == LayerType::kDEQUANTIZE) return true;
  }
  return false;
}

void make_up_ranges(const INetworkDefinition& network) {
  print('W', "there is no --calib, so INT8's ranges are made up, and the engine is good only for timing");
  for (int32_t i = 0; i < network.getNbLayers(); ++i) {
    const ILayer& layer = *network.getLayer(i);
    for (int32_t k = 0; k < layer.getNbInputs(); ++k) {
      if (ITensor* x = layer.getInput(k); x != nullptr && !x->dynamicRangeIsSet()) x->setDynamicRange(-2, 2);
    }
    for (int32_t k = 0; k < layer.getNbOutputs(); ++k) {
      if (ITensor* y = layer.getOutput(k); !y->dynamicRangeIsSet()) y->setDynamicRange(-4, 4);
    }
  }
}

void configure(IBuilderConfig& config, const Arguments& arguments) {
  using enum BuilderFlag;
  const bool best = arguments.has("best");
  if (best || arguments.has("fp16")) config.setFlag(kFP16);
  if (best || arguments.has("bf16")) config.setFlag(kBF16);
  if (best || arguments.has("int8")) config.setFlag(kINT8);
  if (arguments.has("fp8")) config.setFlag(kFP8);
  if (arguments.has("noTF32")) config.clearFlag(kTF32);
  if (arguments.has("refit")) config.setFlag(kREFIT);
  if (arguments.has("workspace") || arguments.has("memPoolSize")) print('W', "memory limits are ignored");
  if (arguments.has("precisionConstraints")) {
    const int strictness = named<int>("none prefer obey", arguments.text("precisionConstraints"), "a constraint");
    if (strictness > 0) config.setFlag(strictness == 1 ? kPREFER_PRECISION_CONSTRAINTS : kOBEY_PRECISION_CONSTRAINTS);
  }
  if (arguments.has("profilingVerbosity")) {
    config.setProfilingVerbosity(named<ProfilingVerbosity>("layer_names_only none detailed",
                                                           arguments.text("profilingVerbosity"), "a verbosity"));
  }
  config.setBuilderOptimizationLevel(
      static_cast<int32_t>(std::min(arguments.number("builderOptimizationLevel", 3), 5.0)));
}

}  // namespace

std::unique_ptr<IHostMemory> build_plan(const Arguments& arguments, ILogger& logger) {
  IBuilder builder(logger);
  const std::unique_ptr<INetworkDefinition> network(builder.createNetworkV2(
      arguments.has("stronglyTyped") ? camshaft::trt::bit(NetworkDefinitionCreationFlag::kSTRONGLY_TYPED) : 0));
  if (!nvonnxparser::IParser(*network, logger).parseFromFile(arguments.text("onnx").c_str(), 0))
    fail("the model cannot be parsed");
  std::vector<ITensor*> inputs(network->getNbInputs()), outputs(network->getNbOutputs());
  std::generate(inputs.begin(), inputs.end(), [&, i = 0]() mutable { return network->getInput(i++); });
  std::generate(outputs.begin(), outputs.end(), [&, i = 0]() mutable { return network->getOutput(i++); });
  set_formats(inputs, arguments, "inputIOFormats");
  set_formats(outputs, arguments, "outputIOFormats");
  set_layer_types(*network, arguments);

  IBuilderConfig config(logger);
  configure(config, arguments);
  std::optional<CacheFile> calibration;
  if (arguments.has("calib")) {
    if (!config.getFlag(BuilderFlag::kINT8)) print('W', "--calib is ignored without --int8");
    config.setInt8Calibrator(&calibration.emplace(arguments.text("calib")));
  } else if (config.getFlag(BuilderFlag::kINT8) && !is_quantized(*network)) {
    make_up_ranges(*network);
  }
  for (std::map<std::string, std::string> flags : arguments.profiles) {
    flags["shapes"] = arguments.text("shapes");
    IOptimizationProfile* profile = builder.createOptimizationProfile();
    fill_profile(*profile, inputs, flags);
    if (config.addOptimizationProfile(profile) < 0) fail("the shapes do not make a valid profile");
  }
  const std::string cache_file = arguments.text("timingCacheFile");
  const std::string timings = std::ifstream(cache_file).good() ? read_file(cache_file) : "";
  const std::unique_ptr<ITimingCache> cache(config.createTimingCache(timings.data(), timings.size()));
  config.setTimingCache(*cache, false);

  const auto started = std::chrono::steady_clock::now();
  std::unique_ptr<IHostMemory> plan(builder.buildSerializedNetwork(*network, config));
  if (!plan) fail("the engine cannot be built");
  info("Engine built in {:g} sec.", std::chrono::duration<double>(std::chrono::steady_clock::now() - started).count());
  info("Created engine with size: {:g} MiB", static_cast<double>(plan->size()) / (1 << 20));
  if (!cache_file.empty()) {
    const std::unique_ptr<IHostMemory> bytes(cache->serialize());
    write_file(cache_file, {static_cast<const char*>(bytes->data()), bytes->size()});
  }
  return plan;
}

}  // namespace trtexec
