#include "compiler/compile_plan.h"

#include <algorithm>
#include <utility>

#include "base/error.h"
#include "base/file.h"
#include "base/parallel.h"
#include "compiler/lower/lower.h"
#include "compiler/lower/memory_plan.h"
#include "compiler/overflow/guard_plan.h"
#include "compiler/plan/host_fallback.h"
#include "compiler/profiles.h"
#include "compiler/tune/bucket_tuner.h"
#include "compiler/tune/choices.h"
#include "compiler/tune/end_to_end.h"
#include "compiler/tune/selection.h"
#include "ir/rewrite.h"
#include "ops/plugin.h"
#include "passes/fusion/fusion_diagnostics.h"
#include "passes/precision/tf32.h"
#include "passes/precision/widen.h"
#include "runtime/plugins.h"
#include "runtime/session.h"

namespace camshaft::core {
namespace {

/// Makes the kernels and places the constants of all variants, sharing them wherever variants agree.
class Assembler {
 public:
  Assembler(Plan& plan, const Backends& backends, KernelMaker& maker, Monitor& monitor)
      : plan_(plan), backends_(backends), maker_(maker), monitor_(monitor) {}

  void make_kernels(bool allow_fallback, CodeTable& code) {
    std::vector<KernelMaker::Order> orders;
    for_each_layer([&](ProfilePlan& profile_plan, const Layer& layer, ReadyLayer& ready) {
      if (layer.problem.op.is<ops::Plugin>()) return use_plugin(layer, ready);
      if (ready.fallback) return fall_back(profile_plan, layer, ready, allow_fallback);
      std::vector<size_t> weights;
      for (const size_t id : layer.inputs) {
        weights.push_back(profile_plan.program.buffers[id].kind == Buffer::Kind::constant ? id : SIZE_MAX);
      }
      const auto order = [&](const Tactic& tactic, std::shared_ptr<const Kernel>& kernel) {
        const auto [entry, is_new] =
            jobs_by_key_.try_emplace({layer.problem.digest(), tactic.name(), weights}, jobs_.size());
        if (is_new) {
          jobs_.push_back({&profile_plan, &layer, &tactic, {}});
          orders.push_back({&layer.problem, &tactic});
        }
        jobs_[entry->second].users.push_back(&kernel);
      };
      order(ready.tactic, ready.kernel);
      for (BucketTactic& other : ready.bucket_tactics) order(other.tactic, other.kernel);
    });
    maker_.compile(orders, monitor_);
    parallel_jobs(
        jobs_.size(), [&](size_t i) { make(jobs_[i]); },
        [&](size_t done) { monitor_.tick("prepare", done, jobs_.size()); });
    for (const KernelMaker::Order& order : orders) maker_.collect(order, code);
  }

  void place_constants() {
    const std::unique_ptr<Queue> queue = plan_.backend->queue();
    const QueueScope scope(*queue);
    std::vector<std::shared_ptr<void>> placed(plan_.program().buffers.size());
    for_each_layer([&](ProfilePlan&, const Layer& layer, const ReadyLayer& ready) {
      for (size_t k = 0; k < layer.inputs.size(); ++k) {
        place(layer.inputs[k], !ready.kernel->packs(k), placed, *queue);
        for (const BucketTactic& other : ready.bucket_tactics)
          place(layer.inputs[k], !other.kernel->packs(k), placed, *queue);
      }
    });
    for (const Block& block : plan_.program().blocks) {
      if (block.read) place(block.read->buffer, true, placed, *queue);
    }
    queue->synchronize();
    for (ProfilePlan& profile_plan : plan_.profile_plans) profile_plan.constants = placed;
  }

 private:
  struct Job {
    const ProfilePlan* profile_plan;
    const Layer* layer;
    const Tactic* tactic;
    std::vector<std::shared_ptr<const Kernel>*> users;
  };

  void place(size_t id, bool is_read, std::vector<std::shared_ptr<void>>& placed, Queue& queue) const {
    const Buffer& buffer = plan_.program().buffers[id];
    if (is_read && buffer.kind == Buffer::Kind::constant && !placed[id])
      placed[id] = place_constant(*plan_.backend, queue, buffer.constant);
  }

  void for_each_layer(const std::function<void(ProfilePlan&, const Layer&, ReadyLayer&)>& visit) {
    for (ProfilePlan& profile_plan : plan_.profile_plans) {
      for (size_t b = 0; b < profile_plan.layers.size(); ++b) {
        for (size_t i = 0; i < profile_plan.layers[b].size(); ++i)
          visit(profile_plan, profile_plan.program.blocks[b].layers[i], profile_plan.layers[b][i]);
      }
    }
  }

  void make(const Job& job) const {
    const Tactic& tactic = *job.tactic;
    try {
      const std::shared_ptr<const Kernel> kernel =
          maker_.make(*job.layer, tactic, job.profile_plan->program, job.profile_plan->tuning);
      for (std::shared_ptr<const Kernel>* user : job.users) *user = kernel;
    } catch (const Error& error) {
      fail("layer \"{}\" with the tactic {}: {}", job.layer->name(), tactic.name(), error.what());
    }
  }

  void use_plugin(const Layer& layer, ReadyLayer& ready) const try {
    ready = {.tactic = {"plugin", "own"}, .kernel = make_plugin_kernel(layer.problem, *plan_.backend)};
  } catch (const Error& error) {
    fail("layer \"{}\": {}", layer.name(), error.what());
  }

  void fall_back(const ProfilePlan& profile_plan, const Layer& layer, ReadyLayer& ready, bool allowed) {
    const std::string what = fmt::format("layer \"{}\" ({}) has no kernel on {}", layer.name(), layer.problem.kind(),
                                         plan_.backend->device().id);
    if (!allowed) fail("{}, and falling back to the reference is turned off", what);
    monitor_.log(Severity::warning, what + ", so it runs on the slow reference back end");
    const Backend& reference = *backends_.reference;
    ready.tactic = reference.tactics(layer.problem, profile_plan.tuning).at(0);
    std::unique_ptr<Kernel> kernel =
        KernelMaker(reference, "").make(layer, ready.tactic, profile_plan.program, profile_plan.tuning);
    ready.kernel = plan_.backend->is_host() ? std::move(kernel) : host_fallback(std::move(kernel), layer.problem);
  }

  Plan& plan_;
  const Backends& backends_;
  KernelMaker& maker_;
  Monitor& monitor_;
  std::vector<Job> jobs_;
  std::map<std::tuple<Digest, std::string, std::vector<size_t>>, size_t> jobs_by_key_;
};

void report_unmatched(const std::vector<std::string>& layers, Monitor& monitor) {
  if (layers.empty()) return;
  constexpr size_t kMostNamed = 5;
  const std::string names = join(std::span(layers).first(std::min(layers.size(), kMostNamed)), "\", \"");
  monitor.log(
      Severity::warning,
      fmt::format("the tactics are from another release, and the layers that they do not match are being "
                  "tuned: \"{}\"{}. Record them again to keep the result",
                  names, layers.size() > kMostNamed ? fmt::format(" and {} more", layers.size() - kMostNamed) : ""));
}

void add_guards(Plan& plan, const Model& model, const Backends& backends) {
  const std::vector<std::string>& disabled = model.disabled_passes;
  if (!model.is_narrowed || std::count(disabled.begin(), disabled.end(), passes::kGuardOverflow) > 0) return;
  for (ProfilePlan& profile_plan : plan.profile_plans) profile_plan.guard = plan_guard(profile_plan);
  const auto is_guarded = [](const ProfilePlan& profile_plan) { return !profile_plan.guard.checkpoints.empty(); };
  if (std::none_of(plan.profile_plans.begin(), plan.profile_plans.end(), is_guarded)) return;
  plan.in_fp32 = [model, on_host = Backends{backends.host, backends.reference}] {
    const LoadOptions options{.tune = false, .cache_dir = "", .log = [](Severity, std::string_view) {}};
    Monitor monitor(options);
    Tuning tuning;
    return compile_plan({passes::widen(model.graph), Precision::fp32, {}, model.profiles}, tuning, on_host, options,
                        monitor);
  };
}

}  // namespace

Graph own_weights(const Graph& graph) {
  std::map<std::tuple<const void*, DType, int64_t>, Tensor> copies;
  return rewrite(graph, [&](Rewriter& r, const Node& node) -> Values {
    const auto* constant = node.op.as<Constant>();
    if (constant == nullptr || !is_borrowed(constant->tensor)) return {};
    const Tensor& tensor = constant->tensor;
    const auto [entry, is_new] = copies.try_emplace({tensor.data(), tensor.dtype(), tensor.size()});
    if (is_new) entry->second = owned(tensor);
    return {r.builder.constant(entry->second.reshaped(tensor.shape()))};
  });
}

Program lower_for(const Model& model, const Backend& backend, Origins origins) {
  const passes::Options options{
      model.precision, {}, model.disabled_passes, [](Severity, std::string_view) {}, [](size_t, size_t) {}};
  const auto keeps_whole = [&](const Op& op, std::span<const Type> inputs) { return backend.keeps_whole(op, inputs); };
  const auto fuse = origins == Origins::nodes ? passes::fuse : passes::fuse_with_diagnostics;
  const bool tf32 = model.precision == Precision::tf32;
  if (tf32 && backend.is_host()) return lower(fuse(passes::round_to_tf32(model.graph), options, keeps_whole), false);
  return lower(fuse(model.graph, options, keeps_whole), tf32);
}

std::shared_ptr<const Plan> compile_plan(const Model& model, Tuning& tuning, const Backends& backends,
                                         const LoadOptions& options, Monitor& monitor) {
  const Backend& backend = *backends.device;
  const std::string device = fmt::format("{} ({})", backend.device().name, backend.device().architecture);
  const bool was_tuned_here = tuning.device == device;
  if (!was_tuned_here && !tuning.device.empty()) {
    monitor.log(
        Severity::warning,
        fmt::format("the plan was tuned for {}, so it is being re-tuned for {}. Save it again to keep the result",
                    tuning.device, device));
  }
  Tuning updated{device, backend.fingerprint()};
  KernelMaker maker(backend, options.cache_dir, tuning.fingerprint == updated.fingerprint ? tuning.code : CodeTable{});
  const TimingStore timings(options);
  const TunerSetup setup{backend, maker, monitor, timings, options.tune};
  if (options.tactics && options.selector) fail("give either tactics to replay or a selector, not both");
  const bool replays = options.tactics || (was_tuned_here && !options.selector);
  Choices choices = replays ? parse_choices(options.tactics.value_or(tuning.tactics)) : Choices{};
  if (options.tactics && choices.profiles.size() != model.profiles.size()) {
    fail("the tactics are for {} profiles, but the engine has {}. Record them again", choices.profiles.size(),
         model.profiles.size());
  }
  choices.profiles.resize(model.profiles.size());

  auto plan = std::make_shared<Plan>();
  plan->backend = backends.device;
  Program program = lower_for(model, backend);
  for (size_t i = 0; i < model.profiles.size(); ++i) {
    ProfilePlan& profile_plan = plan->profile_plans.emplace_back();
    profile_plan.profile = model.profiles[i];
    profile_plan.tuning = tuning_symbols(program, profile_plan.profile);
    profile_plan.program = i + 1 < model.profiles.size() ? program : std::exchange(program, {});
    const std::string misfit = replays ? replay(profile_plan, choices.profiles[i], backend) : "";
    if (!misfit.empty() && options.tactics) {
      if (!choices.is_from_another_release())
        fail("the tactics do not fit this model, these options and this device: {}. Record them again", misfit);
      report_unmatched(replay_matches(profile_plan, choices.profiles[i], backend), monitor);
    } else if (!misfit.empty()) {
      monitor.log(Severity::warning, fmt::format("the plan's tactics do not fit this release, thread count or set of "
                                                 "libraries ({}), so "
                                                 "it is being re-tuned. Save it again to keep the result",
                                                 misfit));
    }
    const bool tunes = !replays || !misfit.empty();
    const Standings standings = tunes ? tune(profile_plan, setup, options.selector != nullptr) : Standings{};
    plan_memory(profile_plan.program, profile_plan.tuning);
    if (options.selector) apply_selector(profile_plan, i, standings, *options.selector);
    if (!tunes || options.selector) continue;
    // Replayed layers have no times, by which to tell whether the whole is short enough to try.
    if (!options.tactics) tune_end_to_end(profile_plan, standings, backends.device, setup);
    tune_shape_buckets(profile_plan, standings, setup);
  }
  updated.tactics = choices_text(*plan);
  add_guards(*plan, model, backends);
  Assembler assembler(*plan, backends, maker, monitor);
  assembler.make_kernels(options.allow_fallback, updated.code);
  assembler.place_constants();
  tuning = std::move(updated);
  return plan;
}

}  // namespace camshaft::core
