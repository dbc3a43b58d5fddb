// The public ways to make an engine. `EngineBuild` has the steps that they share.
#include "api/engine_build.h"
#include "api/source/graph_source.h"
#include "api/source/onnx_source.h"
#include "camshaft/refit.h"
#include "passes/layout/images.h"
#include "passes/pipeline.h"

namespace camshaft {
namespace {

using core::Blob;
using core::EngineBuild;

Engine build_source(const core::ModelSource& source, const BuildOptions& options) {
  return EngineBuild::run("built", options, [&](EngineBuild& steps) { steps.build(source, options); });
}

std::string_view as_text(std::span<const std::byte> bytes) {
  return {reinterpret_cast<const char*>(bytes.data()), bytes.size()};
}

}  // namespace

std::vector<std::string> pass_names() { return core::passes::names(); }

Engine build(const std::string& path, const BuildOptions& options) { return build(path, options, ImageOptions{}); }

Engine build(const std::string& path, const BuildOptions& options, const ImageOptions& images) {
  return build_source(core::OnnxSource::from_file(path, images), options);
}

Engine build(std::span<const std::byte> onnx, const BuildOptions& options, const std::string& folder) {
  return build(onnx, options, folder, {});
}

Engine build(std::span<const std::byte> onnx, const BuildOptions& options, const std::string& folder,
             const ImageOptions& images) {
  return build_source(core::OnnxSource::from_bytes(as_text(onnx), folder, images), options);
}

Engine build(const Graph& graph, const BuildOptions& options) {
  return build_source(core::GraphSource(graph), options);
}

Engine build(const Graph& graph, const BuildOptions& options, const ImageOptions& images) {
  return core::changes_nothing(images) ? build(graph, options) : build(with_images(graph, images), options);
}

Engine rebuild(const Engine& earlier, const Graph& graph, const BuildOptions& options) {
  return EngineBuild::run("rebuilt", options, [&](EngineBuild& steps) {
    steps.start_from(*earlier.impl().compiled);
    steps.build(core::GraphSource(graph), options);
  });
}

Engine load(const std::string& path, const LoadOptions& options) {
  return EngineBuild::run("loaded", options, [&](EngineBuild& steps) {
    steps.load(core::read_plan(Blob::map(path), fmt::format("\"{}\"", path)));
  });
}

Engine load(std::span<const std::byte> plan, const LoadOptions& options) {
  return EngineBuild::run("loaded", options, [&](EngineBuild& steps) {
    core::PlanFile file = core::read_plan(Blob::borrow(as_text(plan)), "the plan");
    file.model.graph = core::own_weights(file.model.graph);
    steps.load(std::move(file));
  });
}

bool is_plan(const std::string& path) { return core::begins_as_plan(Blob::map(path).bytes()); }

}  // namespace camshaft
