#include <algorithm>
#include <functional>
#include <nlohmann/json.hpp>
#include <numeric>

#include "buffers.h"

namespace trtexec {
namespace {

using Json = nlohmann::ordered_json;
using Clock = std::chrono::steady_clock;
using Samples = std::vector<double>;

/// Milliseconds. The two instants are the host's, since the first run began.
struct Run {
  double enqueue_start, enqueue_end, upload = 0, compute = 0, download = 0;

  double enqueue() const { return enqueue_end - enqueue_start; }
  double latency() const { return upload + compute + download; }
};

double sum(const Samples& samples) { return std::accumulate(samples.begin(), samples.end(), 0.0); }
double mean(const Samples& samples) { return sum(samples) / static_cast<double>(samples.size()); }
double median(Samples samples) {
  std::sort(samples.begin(), samples.end());
  return (samples[(samples.size() - 1) / 2] + samples[samples.size() / 2]) / 2;
}

template <class Member>
Samples each(const std::vector<Run>& runs, Member member) {
  Samples samples;
  for (const Run& run : runs) samples.push_back(std::invoke(member, run));
  return samples;
}

/// Writes the file that a flag names, if it was given.
void export_json(const Arguments& arguments, const std::string& flag, const Json& json) {
  if (arguments.has(flag))
    write_file(arguments.text(flag), json.dump(1, ' ', false, Json::error_handler_t::replace) + "\n");
}

/// One context on a stream of its own.
class Runner {
 public:
  Runner(ICudaEngine& engine, std::optional<int> gpu, const Arguments& arguments)
      : device_(gpu), context_(engine.createExecutionContext()), transfers_(!arguments.has("noDataTransfers")) {
    if (!context_ || !context_->setOptimizationProfile(static_cast<int32_t>(arguments.number("useProfile", 0))))
      fail("there is no context to run in");
    buffers = bind_buffers(device_, *context_, arguments);
  }

  IExecutionContext& context() const { return *context_; }

  /// `turn` counts this runner's own runs, two of which may be in flight.
  Run enqueue(size_t turn, const std::function<double()>& now) {
    const size_t mark = marks(turn);
    if (transfers_) {
      device_.mark(mark);
      transfer(true);
    }
    device_.mark(mark + 1);
    const double start = now();
    if (!context_->enqueueV3(device_.stream())) fail("a run failed");
    const Run run{start, now()};
    device_.mark(mark + 2);
    if (transfers_) {
      transfer(false);
      device_.mark(mark + 3);
    }
    return run;
  }

  void finish(size_t turn, Run& run) const {
    const size_t mark = marks(turn);
    run.compute = device_.milliseconds(mark + 1, mark + 2);
    if (!transfers_) return;
    run.upload = device_.milliseconds(mark, mark + 1);
    run.download = device_.milliseconds(mark + 2, mark + 3);
  }

  void fetch_outputs() {
    device_.mark(0);
    transfer(false);
    device_.mark(1);
    device_.milliseconds(0, 1);
  }

  std::deque<Buffer> buffers;

 private:
  static size_t marks(size_t turn) { return turn % 2 * (Device::kMarks / 2); }

  void transfer(bool inputs) const {
    for (const Buffer& buffer : buffers) {
      if (buffer.is_input == inputs) buffer.transfer();
    }
  }

  Device device_;
  std::unique_ptr<IExecutionContext> context_;
  bool transfers_;
};

struct Trace {
  std::vector<Run> runs;
  double milliseconds = 0;
};

/// The runners take turns. Each always has a run queued behind the one that is waited for, so that the device never
/// waits for the host.
Trace run_all(std::deque<Runner>& runners, double least_turns, double least_milliseconds) {
  const std::function<double()> now = [started = Clock::now()] {
    return std::chrono::duration<double, std::milli>(Clock::now() - started).count();
  };
  std::vector<Run> runs;
  const size_t count = runners.size();
  const auto finish = [&](size_t i) { runners[i % count].finish(i / count, runs[i]); };
  for (size_t turn = 0; static_cast<double>(turn) < std::max(least_turns, 1.0) || now() < least_milliseconds; ++turn) {
    for (Runner& runner : runners) runs.push_back(runner.enqueue(turn, now));
    for (size_t i = 0; turn > 0 && i < count; ++i) finish((turn - 1) * count + i);
  }
  for (size_t i = runs.size() - count; i < runs.size(); ++i) finish(i);
  return {std::move(runs), now()};
}

std::string statistics(Samples samples, const Samples& percentiles) {
  std::sort(samples.begin(), samples.end());
  std::string text = fmt::format("min = {:g} ms, max = {:g} ms, mean = {:g} ms, median = {:g} ms", samples.front(),
                                 samples.back(), mean(samples), median(samples));
  for (const double percent : percentiles) {
    const auto above = static_cast<size_t>((1 - percent / 100) * static_cast<double>(samples.size()));
    text += fmt::format(", percentile({:g}%) = {:g} ms", percent,
                        samples[samples.size() - 1 - std::min(above, samples.size() - 1)]);
  }
  return text;
}

void summarise(const std::vector<Run>& runs, double seconds, size_t group, const Samples& percentiles) {
  info("Timing trace has {} queries over {:g} s", runs.size(), seconds);
  info("=== Trace details ===\nTrace averages of {} runs:", group);
  for (auto first = runs.begin(); static_cast<size_t>(runs.end() - first) >= group;
       first += static_cast<ptrdiff_t>(group)) {
    const std::vector<Run> part(first, first + static_cast<ptrdiff_t>(group));
    info("Average on {} runs - GPU latency: {:g} ms - Host latency: {:g} ms (enqueue {:g} ms)", group,
         mean(each(part, &Run::compute)), mean(each(part, &Run::latency)), mean(each(part, &Run::enqueue)));
  }
  info("=== Performance summary ===\nThroughput: {:g} qps", static_cast<double>(runs.size()) / seconds);
  info("Latency: {}", statistics(each(runs, &Run::latency), percentiles));
  info("Enqueue Time: {}", statistics(each(runs, &Run::enqueue), percentiles));
  info("H2D Latency: {}", statistics(each(runs, &Run::upload), percentiles));
  info("GPU Compute Time: {}", statistics(each(runs, &Run::compute), percentiles));
  info("D2H Latency: {}", statistics(each(runs, &Run::download), percentiles));
  info("Total Host Walltime: {:g} s\nTotal GPU Compute Time: {:g} s", seconds, sum(each(runs, &Run::compute)) / 1000);
}

/// The device's instants are worked out from its durations: a run begins when it is queued and its stream is free.
Json times_json(const std::vector<Run>& runs, size_t streams) {
  Json items = Json::array();
  Samples ends(streams);
  for (const Run& r : runs) {
    double& end = ends[items.size() % streams];
    const double start = std::max(end, r.enqueue_start), uploaded = start + r.upload, computed = uploaded + r.compute;
    end = computed + r.download;
    items.push_back({{"startEnqMs", r.enqueue_start},
                     {"endEnqMs", r.enqueue_end},
                     {"startH2dMs", start},
                     {"endH2dMs", uploaded},
                     {"startComputeMs", uploaded},
                     {"endComputeMs", computed},
                     {"startD2hMs", computed},
                     {"endD2hMs", end},
                     {"h2dMs", r.upload},
                     {"computeMs", r.compute},
                     {"d2hMs", r.download},
                     {"latencyMs", r.latency()}});
  }
  return items;
}

void report_outputs(Runner& runner, const Arguments& arguments) {
  runner.fetch_outputs();
  Json items = Json::array();
  if (arguments.has("dumpOutput")) info("Output Tensors:");
  for (const Buffer& b : runner.buffers) {
    if (b.is_input) continue;
    Json values = Json::array();
    std::string text;
    for (const Buffer::Number& number : b.values()) {
      std::visit([&](auto value) { values.push_back(value); }, number);
      std::visit([&](auto value) { text += fmt::format("{}{}", text.empty() ? "" : " ", value); }, number);
    }
    if (arguments.has("dumpOutput")) info("{}: ({})\n{}", b.name, to_text(b.dims), text);
    items.push_back({{"name", b.name}, {"dimensions", to_text(b.dims)}, {"values", std::move(values)}});
  }
  export_json(arguments, "exportOutput", items);
}

struct LayerTimes final : IProfiler {
  void reportLayerTime(const char* layer, float milliseconds) noexcept override {
    if (next == layers.size()) layers.emplace_back(layer, Samples());
    layers[next++].second.push_back(milliseconds);
  }

  std::vector<std::pair<std::string, Samples>> layers;
  size_t next = 0;
};

void report_layers(IExecutionContext& context, const Arguments& arguments) {
  const auto count = static_cast<int64_t>(std::max(arguments.number("iterations", 10), 1.0));
  LayerTimes times;
  context.setProfiler(&times);
  Samples totals(count);
  for (int64_t i = 0; i < count; ++i) {
    times.next = 0;
    if (!context.reportToProfiler()) fail("the layers cannot be timed");
    for (const auto& layer : times.layers) totals[i] += layer.second.back();
  }
  context.setProfiler(nullptr);
  std::string table =
      fmt::format("=== Profile ({} iterations ) ===\n   Time(ms)     Avg.(ms)   Median(ms)   Time(%)   Layer", count);
  Json items = Json::array({{{"count", count}}});
  const auto add = [&](const std::string& name, const Samples& s) {
    const double share = sum(totals) > 0 ? 100 * sum(s) / sum(totals) : 0;
    table += fmt::format("\n{:11.2f} {:12.4f} {:12.4f} {:9.1f}   {}", sum(s), mean(s), median(s), share, name);
    return Json{
        {"name", name}, {"timeMs", sum(s)}, {"averageMs", mean(s)}, {"medianMs", median(s)}, {"percentage", share}};
  };
  for (const auto& [name, samples] : times.layers) items.push_back(add(name, samples));
  add("Total", totals);
  if (arguments.has("dumpProfile")) print('I', table);
  export_json(arguments, "exportProfile", items);
}

int chosen_gpu() {
  const char* name = std::getenv("CAMSHAFT_DEVICE");
  return name != nullptr && std::string_view(name).starts_with("cuda:") ? std::atoi(name + std::size("cuda")) : 0;
}

}  // namespace

void benchmark(ICudaEngine& engine, const Arguments& arguments) {
  if (engine.hasImplicitBatchDimension()) fail("this plan has an implicit batch, which camshaft-trtexec cannot run");
  Samples percentiles;
  for (const std::string& text : split(arguments.has("percentile") ? arguments.text("percentile") : "90,95,99", ',')) {
    if (percentiles.emplace_back(to_number(text, "--percentile")) > 100)
      fail("a percentile is at most 100, not {}", text);
  }
  const double streams = arguments.number("infStreams", arguments.number("streams", 1));
  constexpr double kMostStreams = 256;
  if (streams < 1 || streams > kMostStreams) fail("--infStreams must be from 1 to {}, not {}", kMostStreams, streams);
  std::deque<Runner> runners;
  while (runners.size() < static_cast<size_t>(streams))
    runners.emplace_back(engine, engine.runsOnHost() ? std::nullopt : std::optional(chosen_gpu()), arguments);
  const Trace warm_up = run_all(runners, 1, arguments.number("warmUp", 200));
  info("Warmup completed {} queries over {:g} ms", warm_up.runs.size(), warm_up.milliseconds);
  const Trace trace = run_all(runners, arguments.number("iterations", 10), 1000 * arguments.number("duration", 3));
  summarise(trace.runs, trace.milliseconds / 1000, static_cast<size_t>(std::max(arguments.number("avgRuns", 10), 1.0)),
            percentiles);
  if (arguments.has("exportTimes")) export_json(arguments, "exportTimes", times_json(trace.runs, runners.size()));
  if (arguments.has("dumpOutput") || arguments.has("exportOutput")) report_outputs(runners[0], arguments);
  if (arguments.has("dumpProfile") || arguments.has("exportProfile")) report_layers(runners[0].context(), arguments);
}

}  // namespace trtexec
