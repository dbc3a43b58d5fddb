// The ONNX parser. Each node becomes one layer, which keeps the node's exact meaning.
#include <algorithm>
#include <functional>
#include <utility>

#include "NvOnnxParser.h"
#include "parser/parsed_layers.h"
#include "plugins/plugin.h"

using namespace camshaft::trt;

namespace camshaft::trt {
namespace {

using nvonnxparser::IParserError;
using Code = nvonnxparser::ErrorCode;

class Unsupported : public Error {
  using Error::Error;
};

/// A node's attributes as the fields that a plugin's creator lists.
class NodeFields {
 public:
  NodeFields(const OnnxNode& node, const PluginFieldCollection* listed) {
    for (int32_t i = 0; listed != nullptr && i < listed->nbFields; ++i) {
      const auto found = node.attributes.find(listed->fields[i].name);
      if (found != node.attributes.end()) add(listed->fields[i].name, found->second);
    }
    collection_ = {static_cast<int32_t>(fields_.size()), fields_.data()};
  }

  const PluginFieldCollection* get() const { return &collection_; }

 private:
  template <class Stored, class Given>
  void add_list(const char* name, PluginFieldType type, const Given& values) {
    // One spare element ends a string.
    const auto stored = std::make_shared<std::vector<Stored>>(values.size() + 1);
    std::copy(values.begin(), values.end(), stored->begin());
    owners_.push_back(stored);
    fields_.emplace_back(name, stored->data(), type, static_cast<int32_t>(values.size()));
  }

  void add(const char* name, const Attribute& value) {
    using enum PluginFieldType;
    if (const auto* list = std::get_if<Ints>(&value)) return add_list<int32_t>(name, kINT32, *list);
    if (const auto* list = std::get_if<std::vector<double>>(&value)) return add_list<float>(name, kFLOAT32, *list);
    if (const auto* list = std::get_if<std::vector<std::string>>(&value)) {
      return add_list<char>(name, kCHAR, joined(*list, std::string_view("\0", 1)));
    }
    const auto& tensor = std::get<Tensor>(value);
    static const std::map<DType, PluginFieldType> kTypes = {{DType::f16, kFLOAT16}, {DType::f32, kFLOAT32},
                                                            {DType::f64, kFLOAT64}, {DType::i8, kINT8},
                                                            {DType::i32, kINT32},   {DType::i64, kINT64}};
    if (!kTypes.contains(tensor.dtype()))
      fail("its attribute {} is of type {}, which no field has", name, name_of(tensor.dtype()));
    fields_.emplace_back(name, tensor.data(), kTypes.at(tensor.dtype()), static_cast<int32_t>(tensor.size()));
  }

  std::vector<std::shared_ptr<void>> owners_;
  std::vector<PluginField> fields_;
  PluginFieldCollection collection_{};
};

std::string text_attribute(const OnnxNode& node, const std::string& name, const std::string& otherwise) {
  const auto found = node.attributes.find(name);
  const auto* texts = found != node.attributes.end() ? std::get_if<std::vector<std::string>>(&found->second) : nullptr;
  return texts != nullptr ? texts->front() : otherwise;
}

/// Leaves null in their places.
Tensors take_shape_inputs(const OnnxNode& node, Tensors& inputs) {
  const auto found = node.attributes.find("tensorrt_plugin_shape_input_indices");
  const Ints* indices = found != node.attributes.end() ? std::get_if<Ints>(&found->second) : nullptr;
  Tensors shapes;
  for (const int64_t index : indices != nullptr ? *indices : Ints()) {
    if (index < 0 || index >= std::ssize(inputs) || inputs[index] == nullptr)
      fail("its input {} is to be a shape input, but there is none", index);
    shapes.push_back(std::exchange(inputs[index], nullptr));
  }
  return shapes;
}

using Initializers = nvonnxparser::ModelReader::Initializers;

/// Throws unless each is one of the model's, and of its size.
void check_initializers(const OnnxModel& model, const Initializers& initializers) {
  for (const auto& [name, given] : initializers) {
    const std::optional<Tensor> own = model.weight(name);
    if (!own) fail("\"{}\" was loaded, but the model has no initializer of that name", name);
    if (own->bytes() != given.second)
      fail("initializer \"{}\" has {} bytes, but {} were loaded", name, own->bytes(), given.second);
  }
}

class ModelParser {
 public:
  ModelParser(INetworkDefinition& network, OnnxModel model, std::vector<IParserError>& errors,
              Initializers initializers = {})
      : network_(network), model_(std::move(model)), errors_(errors), initializers_(std::move(initializers)) {}

  void run() {
    check_initializers(model_, initializers_);
    network_.state().is_parsed = true;
    for (const TensorInfo& input : model_.inputs()) add_input(input);
    const size_t earlier = errors_.size();
    for (size_t i = 0; i < model_.nodes().size(); ++i) try_node(i);
    if (errors_.size() > earlier) return;
    for (const std::string& name : model_.outputs()) network_.markOutput(*tensor(name));
  }

 private:
  void add_input(const TensorInfo& info) try {
    const DataType type = to_data_type(info.dtype);
    ITensor* input = network_.addInput(info.name.c_str(), in_release(type), to_dims(info.shape));
    if (input == nullptr) fail("it cannot be added");
    input->record.layer_type.type = type;
    std::copy(info.dim_names.begin(), info.dim_names.end(), input->record.dim_names);
    tensors_[info.name] = input;
  } catch (const Error& error) {
    fail("input \"{}\": {}", info.name, error.what());
  }

  /// A weight gets its layer when it is first read.
  ITensor* tensor(const std::string& name) {
    if (name.empty()) return nullptr;
    if (const auto known = tensors_.find(name); known != tensors_.end()) return known->second;
    if (!model_.weight(name)) fail("nothing defines \"{}\"", name);
    ILayer& layer = add_parsed_layer(network_, {model_, std::nullopt, name}, {});
    if (initializers_.contains(name)) {
      auto* constant = dynamic_cast<IConstantLayer*>(&layer);
      if (constant == nullptr) fail("initializer \"{}\" is of a type that cannot be loaded apart", name);
      constant->setWeights({constant->getWeights().type, initializers_[name].first, constant->getWeights().count});
    }
    name_layer(layer, name, {name});
    return tensors_[name];
  }

  void name_layer(ILayer& layer, const std::string& name, const std::vector<std::string>& outputs) {
    if (!name.empty()) layer.setName(name.c_str());
    for (size_t i = 0; i < outputs.size(); ++i) {
      if (outputs[i].empty()) continue;
      ITensor* output = layer.getOutput(static_cast<int32_t>(i));
      if (output == nullptr) fail("it has {} outputs, but its plugin has {}", outputs.size(), layer.getNbOutputs());
      output->setName(outputs[i].c_str());
      tensors_[outputs[i]] = output;
    }
  }

  void try_node(size_t index) {
    const OnnxNode& node = model_.nodes()[index];
    const auto failed = [&](const std::string& name) { return failed_.contains(name); };
    const auto note = [&](Code code, const Error& error) {
      errors_.emplace_back(code, error.what(), static_cast<int>(index), node.name, node.type);
    };
    try {
      IPluginCreatorInterface* creator = node.is_supported ? nullptr : &plugin_creator(node);
      // A node that reads from one that failed cannot be typed.
      if (std::none_of(node.inputs.begin(), node.inputs.end(), failed)) return add_node(index, creator);
    } catch (const Unsupported& error) {
      note(Code::kUNSUPPORTED_NODE, error);
    } catch (const Error& error) {
      note(Code::kINVALID_NODE, error);
    }
    failed_.insert(node.outputs.begin(), node.outputs.end());
    failed_.erase("");
  }

  static IPluginCreatorInterface& plugin_creator(const OnnxNode& node) try {
    initLibNvInferPlugins(nullptr, "");
    return creator_for(
        {node.type, text_attribute(node, "plugin_version", "1"), text_attribute(node, "plugin_namespace", "")});
  } catch (const Error& error) {
    throw Unsupported(fmt::format("the operator {} is not supported, and {}", node.type, error.what()));
  }

  void add_node(size_t index, IPluginCreatorInterface* creator) {
    const OnnxNode& node = model_.nodes()[index];
    std::vector<ITensor*> inputs;
    for (const std::string& name : node.inputs) inputs.push_back(tensor(name));
    ILayer& layer =
        creator != nullptr ? add_plugin(node, *creator, inputs) : add_parsed_layer(network_, {model_, index}, inputs);
    name_layer(layer, node.name, node.outputs);
    layer.setMetadata(fmt::format("[ONNX Layer: {}]", layer.getName()).c_str());
    if (layer.getNbOutputs() > 0) network_.state().preview(network_).find(*layer.getOutput(0));
  }

  ILayer& add_plugin(const OnnxNode& node, IPluginCreatorInterface& creator, std::vector<ITensor*> inputs) {
    const Tensors shapes = take_shape_inputs(node, inputs);
    std::erase(inputs, nullptr);
    const auto count = static_cast<int32_t>(inputs.size()), shape_count = static_cast<int32_t>(shapes.size());
    const NodeFields fields(node, creator.getFieldNames());
    ILayer* layer = nullptr;
    if (auto* v2 = dynamic_cast<IPluginCreator*>(&creator)) {
      if (IPluginV2* plugin = v2->createPlugin(node.name.c_str(), fields.get())) {
        layer = network_.addPluginV2(inputs.data(), count, *plugin, shapes.data(), shape_count);
        plugin->destroy();
      }
    } else if (const std::unique_ptr<IPluginV3> plugin{dynamic_cast<IPluginCreatorV3One&>(creator).createPlugin(
                   node.name.c_str(), fields.get(), TensorRTPhase::kBUILD)}) {
      layer = network_.addPluginV3(inputs.data(), count, shapes.data(), shape_count, *plugin);
    }
    if (layer == nullptr) fail("the creator of the plugin {} made none from its attributes", node.type);
    return *layer;
  }

  INetworkDefinition& network_;
  OnnxModel model_;
  std::vector<IParserError>& errors_;
  Initializers initializers_;
  std::unordered_map<std::string, ITensor*> tensors_;
  std::set<std::string> failed_;
};

using Read = std::function<OnnxModel()>;

Read from_bytes(const void* model, size_t size, const char* path) {
  return [=] {
    const std::string file = path != nullptr ? path : "";
    const size_t slash = file.rfind('/');
    return OnnxModel({static_cast<const std::byte*>(model), model != nullptr ? size : 0},
                     slash == std::string::npos ? "." : file.substr(0, slash + 1));
  };
}

Read from_file(const char* path) {
  return [=] { return OnnxModel(std::string(require_text(path, "the path"))); };
}

/// Reads a model and calls `use`, whose exceptions get `code`. It logs the new errors, and is true if there are none.
bool with_model(const Read& read, Code code, ILogger& logger, std::vector<IParserError>& errors,
                const std::function<void(const OnnxModel&)>& use) {
  const size_t earlier = errors.size();
  bool is_read = false;
  try {
    const OnnxModel model = read();
    is_read = true;
    use(model);
  } catch (const std::exception& error) {
    errors.emplace_back(is_read ? code : Code::kMODEL_DESERIALIZE_FAILED, error.what(), -1, "", "");
  }
  for (size_t i = earlier; i < errors.size(); ++i)
    logger.log(Level::kERROR, fmt::format("parse: {}", errors[i].desc()).c_str());
  return errors.size() == earlier;
}

bool parse_with(INetworkDefinition& network, ILogger& logger, std::vector<IParserError>& errors, const Read& read,
                const Initializers& initializers = {}) {
  return with_model(read, Code::kINVALID_GRAPH, logger, errors,
                    [&](const OnnxModel& model) { ModelParser(network, model, errors, initializers).run(); });
}

void give_weights(IRefitter& refitter, const OnnxModel& model, const Initializers& initializers) {
  check_initializers(model, initializers);
  std::map<std::string, Tensor> constants;
  for (const OnnxNode& node : model.nodes()) {
    const auto value = node.attributes.find("value");
    if (node.type == "Constant" && value != node.attributes.end() && std::holds_alternative<Tensor>(value->second))
      constants[node.outputs.at(0)] = std::get<Tensor>(value->second);
  }
  std::vector<const char*> names(refitter.getAllWeights(0, nullptr));
  refitter.getAllWeights(static_cast<int32_t>(names.size()), names.data());
  if (names.empty()) fail("the engine has no weights to refit. Build it with the flag REFIT");
  for (const char* name : names) {
    const std::optional<Tensor> tensor = constants.contains(name) ? constants[name] : model.weight(name);
    if (!tensor) fail("the model has no weights \"{}\", so it is not the one that the engine was built from", name);
    const void* data = initializers.contains(name) ? initializers.at(name).first : tensor->data();
    if (!refitter.setNamedWeights(name, {to_data_type(tensor->dtype()), data, tensor->size()}))
      fail("the model's weights \"{}\" do not fit the engine", name);
  }
}

bool refit_with(IRefitter& refitter, ILogger& logger, std::vector<IParserError>& errors, const Read& read,
                const Initializers& initializers = {}) {
  return with_model(read, Code::kREFIT_FAILED, logger, errors,
                    [&](const OnnxModel& model) { give_weights(refitter, model, initializers); });
}

}  // namespace
}  // namespace camshaft::trt

namespace nvonnxparser {

bool IParser::parse(const void* model, size_t size, const char* path) noexcept {
  return parse_with(mNetwork, mLogger, mErrors, from_bytes(model, size, path));
}

bool IParser::parseFromFile(const char* path, int /*verbosity*/) noexcept {
  return parse_with(mNetwork, mLogger, mErrors, from_file(path));
}

bool IParser::parseModelProto() noexcept {
  return parse_with(mNetwork, mLogger, mErrors, from_bytes(mModel.data(), mModel.size(), mPath.c_str()), mInitializers);
}

bool IParser::supportsModelV2(const void* bytes, size_t size, const char* path) noexcept {
  mSubgraphs.clear();
  return with_model(from_bytes(bytes, size, path), Code::kINVALID_GRAPH, mLogger, mErrors,
                    [&](const camshaft::OnnxModel& model) {
                      const size_t earlier = mErrors.size();
                      ModelParser(mNetwork, model, mErrors).run();
                      std::set<int64_t> failed;
                      for (const IParserError& error : std::span(mErrors).subspan(earlier)) failed.insert(error.node());
                      for (int64_t node = 0; node < std::ssize(model.nodes()); ++node) {
                        if (failed.contains(node)) continue;
                        if (node == 0 || failed.contains(node - 1)) mSubgraphs.emplace_back();
                        mSubgraphs.back().push_back(node);
                      }
                    });
}

bool IParser::supportsModel(const void* bytes, size_t size, SubGraphCollection_t& runs, const char* path) noexcept {
  const bool is_whole = supportsModelV2(bytes, size, path);
  runs.clear();
  for (const Ints& nodes : mSubgraphs) runs.emplace_back(std::vector<size_t>(nodes.begin(), nodes.end()), true);
  return is_whole;
}

bool IParser::supportsOperator(const char* type) const noexcept {
  return type != nullptr && camshaft::supports_onnx_operator(type);
}

const ITensor* IParser::getLayerOutputTensor(const char* node, int64_t index) const noexcept {
  for (const auto& layer : mNetwork.state().layers) {
    if (node != nullptr && layer->record.name == node) return layer->getOutput(static_cast<int32_t>(index));
  }
  return nullptr;
}

bool IParserRefitter::refitFromBytes(const void* model, size_t size, const char* path) noexcept {
  return refit_with(mRefitter, mLogger, mErrors, from_bytes(model, size, path));
}

bool IParserRefitter::refitFromFile(const char* path) noexcept {
  return refit_with(mRefitter, mLogger, mErrors, from_file(path));
}

bool IParserRefitter::refitModelProto() noexcept {
  return refit_with(mRefitter, mLogger, mErrors, from_bytes(mModel.data(), mModel.size(), mPath.c_str()),
                    mInitializers);
}

}  // namespace nvonnxparser
