#include "camshaft/generator.h"

#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "camshaft/onnx.h"
#include "runner.h"

namespace camshaft::python {
namespace {

using Prompts = std::vector<Tokens>;
using NamedValues = std::map<std::string, Value>;

/// From the package's `Settings`.
GenerateOptions settings_of(nb::handle given) {
  return {nb::cast<std::optional<int64_t>>(given.attr("max_new_tokens")),
          nb::cast<double>(given.attr("temperature")),
          nb::cast<int64_t>(given.attr("top_k")),
          nb::cast<double>(given.attr("top_p")),
          nb::cast<uint64_t>(given.attr("seed")),
          nb::cast<std::optional<Tokens>>(given.attr("stop_tokens"))};
}

Prompts generate(const Generator& self, const Prompts& prompts, nb::handle settings, const nb::dict& arrays) {
  const BorrowedInputs inputs(self.decoder(), arrays, 0);
  const GenerateOptions options = settings_of(settings);
  const Interruptible unlocked;
  return self.generate(prompts, options, inputs.views);
}

Generation start(const Generator& self, const Prompts& prompts, nb::handle settings, const nb::dict& arrays) {
  const BorrowedInputs inputs(self.decoder(), arrays, 0);
  const GenerateOptions options = settings_of(settings);
  const Interruptible unlocked;
  return self.start(prompts, options, inputs.views);
}

nb::object logits(const Generator& self, const Prompts& prompts, const nb::dict& arrays) {
  const BorrowedInputs inputs(self.decoder(), arrays, 0);
  Tensor scores;
  {
    const Interruptible unlocked;
    scores = self.logits(prompts, inputs.views);
  }
  return to_numpy(std::move(scores));
}

Tokens next_tokens(Generation& self) {
  const Interruptible unlocked;
  const std::span<const int64_t> tokens = self.next();
  return {tokens.begin(), tokens.end()};
}

nb::object metadata_entry(const Generator& self, const std::string& key) {
  const auto entry = self.metadata().find(key);
  return entry != self.metadata().end() ? nb::object(text(entry->second)) : nb::none();
}

void save(const Generator& self, const nb::bytes& path) {
  const std::string file = path_of(path);
  const nb::gil_scoped_release release;
  self.save(file);
}

void make(Generator* self, const SharedEngine& decoder, const SharedEngine* encoder, const Metadata& metadata) {
  new (self)
      Generator(decoder.engine(), encoder != nullptr ? std::optional(encoder->engine()) : std::nullopt, metadata);
}

/// Adds all of a model's nodes to a graph, and gives its outputs. The model must last until the graph has been built.
NamedValues add_model(const OnnxModel& model, Graph& graph, const NamedValues& inputs) {
  OnnxImporter importer(model, graph);
  std::map<std::string, std::optional<Value>> values(inputs.begin(), inputs.end());
  values[""] = std::nullopt;
  const auto value_of = [&](const std::string& name) {
    if (!values.contains(name)) values[name] = importer.add_weight(name);
    return values[name];
  };
  for (size_t index = 0; index < model.nodes().size(); ++index) {
    InterruptScope::poll();
    const OnnxNode& node = model.nodes()[index];
    std::vector<std::optional<Value>> operands;
    for (const std::string& name : node.inputs) operands.push_back(value_of(name));
    const std::vector<std::optional<Value>> results = importer.add_node(index, operands, node.name);
    for (size_t i = 0; i < results.size(); ++i) {
      if (!node.outputs[i].empty()) values[node.outputs[i]] = results[i];
    }
  }
  NamedValues outputs;
  for (const std::string& name : model.outputs()) {
    if (const std::optional<Value> value = value_of(name)) outputs[name] = *value;
  }
  return outputs;
}

nb::list inputs_of(const OnnxModel& model) {
  nb::list inputs;
  for (const TensorInfo& input : model.inputs()) inputs.append(describe(input));
  return inputs;
}

nb::list operators_of(const OnnxModel& model) {
  nb::list types;
  for (const OnnxNode& node : model.nodes()) types.append(text(node.type));
  return types;
}

}  // namespace

void bind_generator(nb::module_& module) {
  module.def("is_generator_plan", [](const nb::bytes& path) { return is_generator_plan(path_of(path)); });
  nb::class_<Generation>(module, "Generation").def("next", next_tokens);

  using Self = const Generator&;
  nb::class_<Generator>(module, "Generator")
      .def("__init__", make, nb::arg(), nb::arg().none(), nb::arg())
      .def("generate", generate)
      .def("start", start)
      .def("logits", logits)
      .def("save", save)
      .def("max_length", &Generator::max_length)
      .def("max_batch", &Generator::max_batch)
      .def("stop_tokens", &Generator::stop_tokens)
      .def("metadata", metadata_entry)
      .def("decoder", [](Self self) { return SharedEngine(self.decoder()); })
      .def("encoder", [](Self self) { return self.encoder() ? nb::cast(SharedEngine(*self.encoder())) : nb::none(); });

  nb::class_<OnnxModel>(module, "OnnxModel")
      .def("__init__", [](OnnxModel* self, const nb::bytes& path) { new (self) OnnxModel(path_of(path)); })
      .def("inputs", inputs_of)
      .def("operators", operators_of)
      .def("add_to", add_model);
}

}  // namespace camshaft::python
