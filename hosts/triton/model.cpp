#include "triton/model.h"

#include <algorithm>
#include <fstream>
#include <nlohmann/json.hpp>

namespace camshaft::hosts::triton {
namespace {

using Json = nlohmann::json;
using OwnedMessage = std::unique_ptr<Message, Error* (*)(Message*)>;
using Describe = const CamshaftTensorInfo* (*)(const CamshaftEngine*, size_t) noexcept;

/// For a plan whose shapes set no bound.
constexpr int64_t kUsualMostRows = 256;
constexpr std::pair<const char*, Describe> kSides[] = {{"input", camshaft_engine_input},
                                                       {"output", camshaft_engine_output}};

Json read_config(ModelHandle* model) {
  Message* message = nullptr;
  check(TRITONBACKEND_ModelConfig(model, kConfigVersion, &message));
  const OwnedMessage owned(message, TRITONSERVER_MessageDelete);
  const char* text = nullptr;
  size_t size = 0;
  check(TRITONSERVER_MessageSerializeToJson(message, &text, &size));
  return Json::parse(text, text + size);
}

void write_config(ModelHandle* model, const Json& config) {
  const std::string text = config.dump();
  Message* message = nullptr;
  check(TRITONSERVER_MessageNewFromSerializedJson(&message, text.data(), text.size()));
  const OwnedMessage owned(message, TRITONSERVER_MessageDelete);
  check(TRITONBACKEND_ModelSetConfig(model, kConfigVersion, message));
}

std::string plan_path(ModelHandle* model, const Json& config) {
  int artifact_type = 0;
  const char* folder = nullptr;
  uint64_t version = 0;
  check(TRITONBACKEND_ModelRepository(model, &artifact_type, &folder));
  check(TRITONBACKEND_ModelVersion(model, &version));
  const std::string file = config.value("default_model_filename", "");
  return std::string(folder) + "/" + std::to_string(version) + "/" + (file.empty() ? "model.plan" : file);
}

/// Not mapped, since a new plan is often copied over one that is being served.
std::string read_file(const std::string& path) {
  std::ifstream file(path, std::ios::binary | std::ios::ate);
  const std::streamoff size = file.tellg();
  if (size < 0 || !file.seekg(0) || (size > 0 && file.peek() == EOF)) throw Failure("cannot read " + path);
  std::string bytes(size, '\0');
  if (!file.read(bytes.data(), size)) throw Failure("cannot read " + path);
  return bytes;
}

Settings settings_of(const Json& config) {
  Settings settings;
  const Json parameters = config.value("parameters", Json::object());
  for (const auto& [name, value] : parameters.items()) settings[name] = value.value("string_value", "");
  if (settings.contains("device")) throw Failure("there is no parameter \"device\": instance_group gives the devices");
  return settings;
}

int32_t first_device(const Json& config) {
  for (const Json& group : config.value("instance_group", Json::array())) {
    const Json gpus = group.value("gpus", Json::array());
    return group.value("kind", "") == "KIND_GPU" && !gpus.empty() ? gpus[0].get<int32_t>() : CAMSHAFT_CPU;
  }
  return CAMSHAFT_CPU;
}

/// The most rows that the plan's shapes allow, or -1.
int64_t most_rows(const CamshaftEngine* engine) {
  int64_t most = -1;
  for (size_t i = 0; const CamshaftTensorInfo* input = camshaft_engine_input(engine, i); ++i) {
    const int64_t rows = input->rank > 0 ? input->largest[0] : -1;
    if (rows >= 0 && (most < 0 || rows < most)) most = rows;
  }
  return most;
}

Json describe(const CamshaftTensorInfo& tensor, bool has_rows) {
  if (has_rows && tensor.rank == 0)
    throw Failure(in_quotes(tensor.name) + " has no axis for a batch, so max_batch_size must be 0");
  const std::vector<int64_t> dims(tensor.shape + (has_rows ? 1 : 0), tensor.shape + tensor.rank);
  Json entry = {{"name", tensor.name}, {"data_type", element_type(tensor).name}, {"dims", dims}};
  // Triton wants an axis besides the batch's. It drops that one itself in a batch, and `Request` does so otherwise.
  if (dims.empty()) entry["dims"] = Json::array({1});
  if (dims.empty() && has_rows) entry["reshape"] = {{"shape", Json::array()}};
  return entry;
}

void complete(Json& config, const CamshaftEngine* engine, bool is_batchable) {
  // Tensors that the user has listed show by their dims whether there is a batch.
  const bool lists_tensors = !config["input"].empty() || !config["output"].empty();
  if (is_batchable && !lists_tensors && config.value("max_batch_size", 0) == 0) {
    const int64_t most = most_rows(engine);
    config["max_batch_size"] = most < 0 ? kUsualMostRows : std::min<int64_t>(most, INT32_MAX);
  }
  const int rows = config.value("max_batch_size", 0);
  for (const auto& [side, tensor_at] : kSides) {
    if (!config[side].empty()) continue;
    config[side] = Json::array();
    for (size_t i = 0; tensor_at(engine, i) != nullptr; ++i)
      config[side].push_back(describe(*tensor_at(engine, i), rows > 0));
  }
  if (is_batchable && rows > 1 && !config.contains("dynamic_batching") && !config.contains("sequence_batching"))
    config["dynamic_batching"] = Json::object();
}

/// Outputs may be left out.
void require_agreement(const Json& config, const CamshaftEngine* engine) {
  for (const auto& [side, tensor_at] : kSides) {
    std::map<std::string, std::string> listed;
    for (const Json& entry : config.value(side, Json::array())) listed[entry.at("name")] = entry.at("data_type");
    for (size_t i = 0; const CamshaftTensorInfo* tensor = tensor_at(engine, i); ++i) {
      const std::string what = std::string(side) + " " + in_quotes(tensor->name);
      const auto entry = listed.extract(tensor->name);
      if (!entry && tensor_at == camshaft_engine_input) throw Failure("the configuration lacks the plan's " + what);
      if (entry && entry.mapped() != element_type(*tensor).name)
        throw Failure(what + " is " + element_type(*tensor).name + " in the plan, not " + entry.mapped());
    }
    if (!listed.empty()) throw Failure("the plan has no " + std::string(side) + " " + in_quotes(listed.begin()->first));
  }
}

}  // namespace

Model::Model(ModelHandle* handle) {
  const char* name = nullptr;
  check(TRITONBACKEND_ModelName(handle, &name));
  name_ = name;
  Json config = read_config(handle);
  plan_path_ = plan_path(handle, config);
  settings_ = settings_of(config);
  const CamshaftEngine* engine = engine_on(first_device(config));
  if (camshaft_engine_info(engine)->state_count > 0)
    throw Failure("the plan has state, which this back end does not keep; build it without");

  const Owned<CamshaftStatus> obstacle(camshaft_engine_check_batchable(engine));
  is_batchable_ = !obstacle;
  if (obstacle)
    log(LogLevel::warning, name_ + ": requests are not batched, because " + camshaft_status_message(obstacle.get()));
  bool completes = false;
  check(TRITONBACKEND_ModelAutoCompleteConfig(handle, &completes));
  if (completes) {
    complete(config, engine, is_batchable_);
    write_config(handle, config);
  }
  require_agreement(config, engine);
  has_rows_ = config.value("max_batch_size", 0) > 0;
}

const CamshaftEngine* Model::engine_on(int32_t gpu) {
  const std::lock_guard lock(mutex_);
  Owned<CamshaftEngine>& engine = engines_[gpu];
  if (engine) return engine.get();
  settings_["device"] = device_name(gpu);
  Options options(settings_);
  options.user_data = &name_;
  options.log = [](void* name, CamshaftSeverity severity, const char* message) {
    if (severity == CAMSHAFT_VERBOSE) return;
    log(severity == CAMSHAFT_WARNING ? LogLevel::warning : LogLevel::info,
        *static_cast<std::string*>(name) + ": " + message);
  };
  const std::string plan = read_file(plan_path_);
  engine = make<CamshaftEngine>(camshaft_load_bytes, plan.data(), plan.size(), &options);
  return engine.get();
}

}  // namespace camshaft::hosts::triton
