#include "onnxruntime/provider.h"

#include <algorithm>

#include "onnxruntime/partition.h"

namespace camshaft::hosts::ort {
namespace {

void log_partition(const OrtLogger* logger, const Partition& partition) {
  const std::vector<std::string>& reasons = partition.reasons();
  for (size_t i = 0; i < reasons.size(); ++i) {
    const Ort::ConstNode node = partition.whole().nodes[i];
    if (!reasons[i].empty())
      log(logger, ORT_LOGGING_LEVEL_INFO, "Camshaft leaves " + in_quotes(name_of(node)) + ": " + reasons[i]);
  }
  log(logger, ORT_LOGGING_LEVEL_INFO,
      "Camshaft takes " + std::to_string(std::ranges::count(reasons, "")) + " of " + std::to_string(reasons.size()) +
          " nodes. Engines: " + std::to_string(partition.parts().size()));
}

void forward_log(void* logger, CamshaftSeverity severity, const char* message) {
  constexpr OrtLoggingLevel kLevels[] = {ORT_LOGGING_LEVEL_VERBOSE, ORT_LOGGING_LEVEL_INFO, ORT_LOGGING_LEVEL_WARNING};
  log(static_cast<const OrtLogger*>(logger), kLevels[severity], message);
}

}  // namespace

Provider::Provider(const OrtSessionOptions* session, const OrtLogger* logger, int32_t gpu)
    : OrtEp{}, logger_(logger), gpu_(gpu) {
  try {
    settings_ = ProviderSettings(session, gpu);
  } catch (const Failure&) {
    bad_option_ = std::current_exception();
  }
  ort_version_supported = ORT_API_VERSION;
  GetName = [](const OrtEp*) noexcept { return kProviderName; };
  GetCapability = [](OrtEp* self, const OrtGraph* graph, OrtEpGraphSupportInfo* claims) noexcept {
    return guarded([&] { static_cast<Provider*>(self)->claim(Ort::ConstGraph(graph), claims); });
  };
  Compile = [](OrtEp* self, const OrtGraph** graphs, const OrtNode** fused, size_t count, OrtNodeComputeInfo** kernels,
               OrtNode**) noexcept {
    return guarded([&] { static_cast<Provider*>(self)->compile({graphs, count}, fused, kernels); });
  };
  ReleaseNodeComputeInfos = [](OrtEp*, OrtNodeComputeInfo** kernels, size_t count) noexcept {
    for (size_t i = 0; i < count; ++i) delete static_cast<Kernel*>(kernels[i]);
  };
  OnRunStart = [](OrtEp* self, const OrtRunOptions*) noexcept {
    const Kernel* const kernel = static_cast<Provider*>(self)->sole_kernel_;
    return kernel != nullptr ? guarded([&] { kernel->begin_session_run(); }) : nullptr;
  };
  OnRunEnd = [](OrtEp* self, const OrtRunOptions*, bool /*sync_stream*/) noexcept {
    Kernel* const kernel = static_cast<Provider*>(self)->sole_kernel_;
    return kernel != nullptr ? guarded([&] { kernel->end_session_run(); }) : nullptr;
  };
}

void Provider::claim(Ort::ConstGraph graph, OrtEpGraphSupportInfo* claims) {
  // An If or a Loop is taken whole, with the graph that holds it, or not at all.
  if (graph.GetParentNode()) return;
  Partition partition(graph, settings_);
  log_partition(logger_, partition);
  is_undivided_ = partition.is_undivided();
  types_ = partition.take_types();
  try {
    bad_name_ = nullptr;
    // ONNX Runtime asks again after it has expanded functions, when the parts already built hide their nodes.
    if (!has_compiled_) settings_.require_names(partition.whole());
  } catch (const Failure&) {
    bad_name_ = std::current_exception();
  }
  const OrtNodeFusionOptions fusion{.ort_version_supported = ORT_API_VERSION, .drop_constant_initializers = true};
  for (const Subgraph& part : partition.parts()) {
    const std::vector<const OrtNode*> nodes(part.nodes.begin(), part.nodes.end());
    Ort::ThrowOnError(Ort::GetEpApi().EpGraphSupportInfo_AddNodesToFuse(claims, nodes.data(), nodes.size(), &fusion));
  }
}

void Provider::compile(std::span<const OrtGraph*> graphs, const OrtNode** fused, OrtNodeComputeInfo** kernels) {
  if (bad_option_) std::rethrow_exception(bad_option_);
  if (bad_name_) std::rethrow_exception(bad_name_);
  has_compiled_ = true;
  std::vector<std::unique_ptr<Kernel>> made;
  for (size_t i = 0; i < graphs.size(); ++i) {
    const Ort::ConstNode node(fused[i]);
    made.push_back(
        std::make_unique<Kernel>(build(Ort::ConstGraph(graphs[i]), node), node, is_undivided_ ? gpu_ : CAMSHAFT_CPU));
  }
  if (made.size() == 1 && made[0]->is_whole_session()) sole_kernel_ = made[0].get();
  for (size_t i = 0; i < made.size(); ++i) kernels[i] = made[i].release();
}

Owned<CamshaftEngine> Provider::build(Ort::ConstGraph graph, Ort::ConstNode fused) {
  Subgraph part{graph.GetNodes(), values_read(fused), values_written(fused)};
  const WrittenModel model = write_model(graph, part, types_.get());
  const Settings settings = settings_.for_part(part);
  Options options(settings);
  options.user_data = const_cast<OrtLogger*>(logger_);
  options.log = forward_log;
  return make<CamshaftEngine>(camshaft_build_bytes, model.bytes.data(), model.bytes.size(), model.folder.c_str(),
                              &options);
}

}  // namespace camshaft::hosts::ort
