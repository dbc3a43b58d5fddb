#include "compiler/compile_plan.h"

#include <algorithm>
#include <utility>

#include "base/error.h"
#include "base/file.h"
#include "base/parallel.h"
#include "base/weight_store.h"
#include "compiler/lower/lower.h"
#include "compiler/lower/memory_plan.h"
#include "compiler/overflow/guard_plan.h"
#include "compiler/plan/assembler.h"
#include "compiler/plan/mapped_weights.h"
#include "compiler/plan/plan_file.h"
#include "compiler/profiles.h"
#include "compiler/stateful.h"
#include "compiler/tune/bucket_tuner.h"
#include "compiler/tune/replay.h"
#include "compiler/tune/selection.h"
#include "ir/nested_nodes.h"
#include "ir/rewrite.h"
#include "passes/fusion/fusion_diagnostics.h"
#include "passes/pipeline.h"
#include "passes/precision/tf32.h"
#include "passes/precision/widen.h"

namespace camshaft::core {
namespace {

/// "a", "b" and 7 more.
std::string first_few(const std::vector<std::string>& names) {
  constexpr size_t kMostNamed = 5;
  const std::string named = join(std::span(names).first(std::min(names.size(), kMostNamed)), "\", \"");
  if (names.size() <= kMostNamed) return fmt::format("\"{}\"", named);
  return fmt::format("\"{}\" and {} more", named, names.size() - kMostNamed);
}

/// The choices to replay: the caller's, or else those of the plan being loaded, if they are for this device.
std::optional<Choices> recorded_choices(const Model& model, const Tuning& stored, const std::string& device,
                                        const LoadOptions& options, Monitor& monitor) {
  if (stored.device != device && !stored.device.empty()) {
    monitor.log(
        Severity::warning,
        fmt::format("the plan was tuned for {}, so it is being re-tuned for {}. Save it again to keep the result",
                    stored.device, device));
  }
  if (options.tactics && options.selector) fail("give either tactics to replay or a selector, not both");
  if (!options.tactics && (stored.device != device || options.selector)) return std::nullopt;
  Choices choices = parse_choices(options.tactics.value_or(stored.tactics));
  if (options.tactics && choices.profiles.size() != model.profiles.size()) {
    fail("the tactics are for {} profiles, but the engine has {}. Record them again", choices.profiles.size(),
         model.profiles.size());
  }
  choices.profiles.resize(model.profiles.size());
  return choices;
}

/// The code that a plan brought along, unless it must be compiled again.
CodeTable usable_code(const Tuning& stored, const Backend& backend, Monitor& monitor) {
  if (stored.fingerprint != backend.fingerprint()) return {};
  for (const auto& [source, code] : stored.code) {
    const std::string reason = backend.why_unloadable(code);
    if (reason.empty()) continue;
    try {
      backend.compiler();
    } catch (const Error& error) {
      fail("the plan's kernels {}. Update the driver, or have them compiled again: {}", reason, error.what());
    }
    monitor.log(Severity::warning, fmt::format("the plan's kernels {}, so they are being compiled again. Save it again "
                                               "to keep the result",
                                               reason));
    return {};
  }
  return stored.code;
}

/// Passes on the back end's first advice about the layers.
void advise(const ProfilePlan& profile_plan, const TunerSetup& setup) {
  for (const Block& block : profile_plan.program.blocks) {
    for (const Layer& layer : block.layers) {
      const std::string advice = setup.backend.advice(layer.problem, profile_plan.tuning);
      if (!advice.empty()) return setup.monitor.log(Severity::warning, advice);
    }
  }
}

/// Returns whether that settled every layer. If not, it has said why, and the rest must be tuned.
bool replay_or_warn(ProfilePlan& profile_plan, const Choices& choices, size_t profile, bool is_from_caller,
                    const TunerSetup& setup) {
  const std::string misfit = replay(profile_plan, choices.profiles[profile], setup.backend);
  if (misfit.empty()) return true;
  if (!is_from_caller) {
    setup.monitor.log(Severity::warning,
                      fmt::format("the plan's tactics do not fit this release, thread count or set of libraries ({}), "
                                  "so it is being re-tuned. Save it again to keep the result",
                                  misfit));
    return false;
  }
  if (!choices.is_from_another_release())
    fail("the tactics do not fit this model, these options and this device: {}. Record them again", misfit);
  const std::vector<std::string> unmatched = replay_matches(profile_plan, choices.profiles[profile], setup.backend);
  if (unmatched.empty()) return true;
  setup.monitor.log(Severity::warning,
                    fmt::format("the tactics are from another release, and the layers that they do not match are being "
                                "tuned: {}. Record them again to keep the result",
                                first_few(unmatched)));
  return false;
}

void tune_profile(ProfilePlan& profile_plan, size_t profile, const Backends& backends, const LoadOptions& options,
                  const TunerSetup& setup) {
  if (profile == 0) advise(profile_plan, setup);
  const Rankings rankings = tune(profile_plan, setup, options.selector != nullptr);
  plan_memory_on(*backends.device, profile_plan);
  if (options.selector) return apply_selector(profile_plan, profile, rankings, *options.selector);
  tune_shape_buckets(profile_plan, rankings, setup);
}

void add_guards(Plan& plan, const Model& model, const Backends& backends) {
  const std::vector<std::string>& disabled = model.disabled_passes;
  if (!model.is_narrowed || std::count(disabled.begin(), disabled.end(), passes::kGuardOverflow) > 0) return;
  for (ProfilePlan& profile_plan : plan.profile_plans) profile_plan.guard = plan_guard(profile_plan, *plan.backend);
  const auto is_guarded = [](const ProfilePlan& profile_plan) { return !profile_plan.guard.checkpoints.empty(); };
  if (std::none_of(plan.profile_plans.begin(), plan.profile_plans.end(), is_guarded)) return;
  plan.tolerant_checkpoints = [graph = model.graph](const ProfilePlan& profile_plan, const LayerSet& layers) {
    return reading_weights(graph, [&] { return plan_tolerant_checkpoints(profile_plan, layers); });
  };
  plan.in_fp32 = [model, on_host = Backends{backends.host, backends.reference}] {
    const LoadOptions options{.tune = false, .cache_dir = "", .log = [](Severity, std::string_view) {}};
    Monitor monitor(options);
    Tuning tuning;
    return reading_weights(model.graph, [&] {
      return compile_plan({passes::widen(model.graph), Precision::fp32, {}, model.profiles}, tuning, on_host, options,
                          monitor);
    });
  };
}

}  // namespace

Graph own_weights(const Graph& graph, Tensor (*copy)(const Tensor&)) {
  const bool is_large = weight_bytes(graph) >= large_model_bytes();
  const auto key_of = [](const Tensor& tensor) { return std::tuple(tensor.data(), tensor.dtype(), tensor.size()); };
  std::map<std::tuple<void*, DType, int64_t>, Tensor> copies;
  std::vector<Tensor*> pending;
  for (const Node* node : nested_nodes(graph)) {
    const auto* constant = node->op.as<Constant>();
    const Blob* blob = constant != nullptr ? blob_of(constant->tensor) : nullptr;
    if (blob == nullptr || (is_large && !blob->path().empty())) continue;
    const auto [entry, is_new] = copies.try_emplace(key_of(constant->tensor), constant->tensor);
    if (is_new) pending.push_back(&entry->second);
  }
  if (pending.empty()) return graph;
  parallel_jobs(pending.size(), [&](size_t i) { *pending[i] = copy(*pending[i]); });
  return rewrite(graph, [&](Rewriter& r, const Node& node) -> Values {
    const auto* constant = node.op.as<Constant>();
    const auto copy = constant != nullptr ? copies.find(key_of(constant->tensor)) : copies.end();
    return copy != copies.end() ? Values{r.builder.constant(copy->second.reshaped(constant->tensor.shape()))}
                                : Values{};
  });
}

Program lower_for(const Model& model, const Backend& backend, bool diagnoses) {
  const passes::Options options{
      model.precision, {}, model.disabled_passes, [](Severity, std::string_view) {}, [](size_t, size_t) {}};
  const auto keeps_whole = [&](const Op& op, std::span<const Type> inputs) { return backend.keeps_whole(op, inputs); };
  // A GPU's products round to TF32 as they load. On the host, the graph does that.
  const bool is_tf32 = model.precision == Precision::tf32;
  const bool rounds_in_graph = is_tf32 && backend.is_host();
  const Graph fused = rounds_in_graph ? passes::fuse(passes::round_to_tf32(model.graph), options, keeps_whole)
                                      : passes::fuse(model.graph, options, keeps_whole);
  passes::FusionDiagnostics diagnostics;
  if (diagnoses) diagnostics = passes::diagnose_fusion(model.graph, fused, model.disabled_passes);
  return lower(fused, is_tf32 && !rounds_in_graph, diagnostics, model.state.count());
}

std::shared_ptr<const Plan> compile_plan(const Model& model, Tuning& tuning, const Backends& backends,
                                         const LoadOptions& options, Monitor& monitor) {
  const Backend& backend = *backends.device;
  Tuning updated{fmt::format("{} ({})", backend.device().name, backend.device().architecture), backend.fingerprint()};
  const std::optional<Choices> choices = recorded_choices(model, tuning, updated.device, options, monitor);
  KernelMaker maker(backend, options.cache_dir, usable_code(tuning, backend, monitor));
  const TimingStore timings(options);
  const TunerSetup setup{backend, maker, monitor, timings, options.tune};

  auto plan = std::make_shared<Plan>();
  plan->backend = backends.device;
  std::vector<Program> programs = lower_profiles(model, backend);
  for (size_t i = 0; i < model.profiles.size(); ++i) {
    ProfilePlan& profile_plan = plan->profile_plans.emplace_back();
    profile_plan.profile = model.profiles[i];
    profile_plan.program = std::move(programs[i]);
    profile_plan.tuning = tuning_symbols(profile_plan.program, profile_plan.profile);
    if (choices && replay_or_warn(profile_plan, *choices, i, options.tactics.has_value(), setup)) {
      plan_memory_on(*backends.device, profile_plan);
    } else {
      tune_profile(profile_plan, i, backends, options, setup);
    }
  }
  updated.tactics = choices_text(*plan);
  add_guards(*plan, model, backends);
  updated.code = make_kernels(*plan, *backends.reference, options.allow_fallback, maker, monitor);
  upload_constants(*plan);
  require_unchanged_weights(model.graph);
  tuning = std::move(updated);
  return plan;
}

}  // namespace camshaft::core
