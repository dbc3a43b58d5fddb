#include "compiler/plan/assembler.h"

#include <atomic>
#include <set>

#include "base/error.h"
#include "base/parallel.h"
#include "compiler/plan/host_fallback.h"
#include "ops/plugin.h"
#include "runtime/plugins.h"
#include "runtime/session.h"

namespace camshaft::core {
namespace {

/// Collects the distinct kernels that a plan needs, and makes them in parallel.
class KernelBatch {
 public:
  /// `kernel` is set by `make_all`.
  void add(const ProfilePlan& profile_plan, const Layer& layer, const Tactic& tactic,
           std::shared_ptr<const Kernel>& kernel) {
    std::vector<const void*> weights;
    for (const size_t id : layer.inputs) weights.push_back(profile_plan.program.buffers[id].constant.data());
    const auto [entry, is_new] = positions_.try_emplace({layer.problem.digest(), tactic.name(), weights}, jobs_.size());
    if (is_new) jobs_.push_back({&profile_plan, &layer, &tactic});
    jobs_[entry->second].users.push_back(&kernel);
  }

  CodeTable make_all(KernelMaker& maker, const Monitor& monitor) const {
    std::vector<KernelMaker::Order> orders;
    for (const Job& job : jobs_) orders.push_back({&job.layer->problem, job.tactic});
    maker.compile(orders, monitor);
    const auto report = [&](size_t done) { monitor.tick("prepare", done, jobs_.size()); };
    parallel_jobs(
        jobs_.size(), [&](size_t i) { make(jobs_[i], maker); }, report);
    CodeTable code;
    for (const KernelMaker::Order& order : orders) maker.collect(order, code);
    return code;
  }

 private:
  struct Job {
    const ProfilePlan* profile_plan;
    const Layer* layer;
    const Tactic* tactic;
    std::vector<std::shared_ptr<const Kernel>*> users = {};
  };

  static void make(const Job& job, const KernelMaker& maker) try {
    const std::shared_ptr<const Kernel> kernel =
        maker.make(*job.layer, *job.tactic, job.profile_plan->program, job.profile_plan->tuning);
    for (std::shared_ptr<const Kernel>* user : job.users) *user = kernel;
  } catch (const Error& error) {
    fail("layer \"{}\" with the tactic {}: {}", job.layer->name(), job.tactic->name(), error.what());
  }

  std::vector<Job> jobs_;
  /// By problem, tactic and the addresses of the weights.
  std::map<std::tuple<Digest, std::string, std::vector<const void*>>, size_t> positions_;
};

ReadyLayer plugin_layer(const Layer& layer, const Backend& backend) try {
  return {.tactic = {"plugin", "own"}, .kernel = make_plugin_kernel(layer.problem, backend)};
} catch (const Error& error) {
  fail("layer \"{}\": {}", layer.name(), error.what());
}

ReadyLayer fallback_layer(const Layer& layer, const ProfilePlan& profile_plan, const Backend& device,
                          const Backend& reference) {
  const Tactic tactic = reference.tactics(layer.problem, profile_plan.tuning).at(0);
  std::unique_ptr<Kernel> kernel =
      KernelMaker(reference, "").make(layer, tactic, profile_plan.program, profile_plan.tuning);
  if (!device.is_host()) kernel = host_fallback(std::move(kernel), layer.problem);
  return {.tactic = tactic, .fallback = true, .kernel = std::move(kernel)};
}

void report_fallback(const Layer& layer, const Backend& device, bool is_allowed, Monitor& monitor) {
  const std::string what =
      fmt::format("layer \"{}\" ({}) has no kernel on {}", layer.name(), layer.problem.kind(), device.device().id);
  if (!is_allowed) fail("{}, and falling back to the reference is turned off", what);
  monitor.log(Severity::warning, what + ", so it runs on the slow reference back end");
}

struct Upload {
  Tensor constant;
  std::vector<std::shared_ptr<void>*> users = {};
};

/// The buffers of the constants that some kernel, or the host, reads from the device.
std::set<size_t> constants_in_use(const ProfilePlan& profile_plan) {
  std::set<size_t> ids;
  const auto add = [&](const Layer& layer, const Kernel& kernel) {
    for (size_t i = 0; i < layer.inputs.size(); ++i) {
      if (!kernel.packs(i)) ids.insert(layer.inputs[i]);
    }
  };
  for_each_layer(profile_plan, [&](const Layer& layer, const ReadyLayer& ready) {
    add(layer, *ready.kernel);
    for (const BucketTactic& bucket : ready.bucket_tactics) add(layer, *bucket.kernel);
  });
  for (const Block& block : profile_plan.program.blocks) {
    if (block.read) ids.insert(block.read->buffer);
  }
  std::erase_if(ids, [&](size_t id) { return profile_plan.program.buffers[id].kind != Buffer::Kind::constant; });
  return ids;
}

}  // namespace

CodeTable make_kernels(Plan& plan, const Backend& reference, bool allow_fallback, KernelMaker& maker,
                       Monitor& monitor) {
  const Backend& device = *plan.backend;
  KernelBatch batch;
  for (ProfilePlan& profile_plan : plan.profile_plans) {
    for_each_layer(profile_plan, [&](const Layer& layer, ReadyLayer& ready) {
      if (layer.problem.op.is<ops::Plugin>()) {
        ready = plugin_layer(layer, device);
      } else if (ready.fallback) {
        report_fallback(layer, device, allow_fallback, monitor);
        ready = fallback_layer(layer, profile_plan, device, reference);
      } else {
        batch.add(profile_plan, layer, ready.tactic, ready.kernel);
        for (BucketTactic& bucket : ready.bucket_tactics) batch.add(profile_plan, layer, bucket.tactic, bucket.kernel);
      }
    });
  }
  return batch.make_all(maker, monitor);
}

void upload_constants(Plan& plan) {
  // Profiles may number their buffers differently, but share their constants.
  std::map<std::pair<const void*, size_t>, size_t> positions;
  std::vector<Upload> uploads;
  for (ProfilePlan& profile_plan : plan.profile_plans) {
    const Program& program = profile_plan.program;
    profile_plan.constants.assign(program.buffers.size(), nullptr);
    for (const size_t id : constants_in_use(profile_plan)) {
      const Tensor& constant = program.buffers[id].constant;
      const auto [entry, is_new] = positions.try_emplace({constant.data(), constant.bytes()}, uploads.size());
      if (is_new) uploads.push_back({constant});
      uploads[entry->second].users.push_back(&profile_plan.constants[id]);
    }
  }
  // One thread cannot read mapped weights as quickly as a bus takes them.
  constexpr size_t kBytesPerThread = size_t{64} << 20;
  constexpr size_t kMostThreads = 8;
  size_t bytes = 0;
  for (const Upload& upload : uploads) bytes += upload.constant.bytes();
  std::atomic<size_t> next = 0;
  parallel_jobs(std::min(1 + bytes / kBytesPerThread, kMostThreads), [&](size_t /*thread*/) {
    const std::unique_ptr<Queue> queue = plan.backend->queue();
    const QueueScope scope(*queue);
    for (size_t i = next++; i < uploads.size(); i = next++) {
      const std::shared_ptr<void> memory = place_constant(*plan.backend, *queue, uploads[i].constant);
      for (std::shared_ptr<void>* user : uploads[i].users) *user = memory;
    }
    queue->synchronize();
  });
}

}  // namespace camshaft::core
