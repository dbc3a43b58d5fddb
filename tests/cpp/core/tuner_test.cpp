// The tuner's decisions, on a back end whose tactics have scripted times and faults.
#include <gtest/gtest.h>

#include <algorithm>
#include <utility>

#include "backends/reference/reference.h"
#include "build/realize.h"
#include "camshaft/tuning.h"
#include "ops/make.h"
#include "ops/reduce.h"
#include "runtime/host_backend.h"
#include "support/errors.h"
#include "support/harness.h"

namespace camshaft::core::test {
namespace {

struct Script {
  std::string name;
  double estimate = 0, milliseconds = 0;
  bool right = true;
};

/// Copies its input, which is what a running sum along an axis of size 1 comes to.
struct ScriptedKernel final : Kernel {
  Script script;
  size_t bytes = 0;

  void launch(const Launch& launch) const override {
    launch.queue->copy(launch.outputs[0], launch.inputs[0], script.right ? bytes : bytes / 2,
                       Queue::Direction::on_device);
  }
};

struct ScriptedQueue final : HostQueue {
  double measure(const Call& call) override {
    return static_cast<const ScriptedKernel*>(call.kernel)->script.milliseconds;
  }
};

struct ScriptedBackend final : HostBackend {
  DeviceInfo info{"scripted", "Scripted", "none"};
  /// The first for a layer is the trusted one.
  std::vector<Script> for_layers, for_chains;

  const DeviceInfo& device() const override { return info; }
  std::string fingerprint() const override { return info.id; }
  bool keeps_whole(const Op& /*op*/, std::span<const Type> /*inputs*/) const override { return false; }
  size_t shortlist() const override { return 3; }
  size_t longest_chain() const override { return 2; }
  std::unique_ptr<Queue> queue() const override { return std::make_unique<ScriptedQueue>(); }

  std::vector<Tactic> tactics(const Problem& problem, Symbols /*symbols*/) const override {
    std::vector<Tactic> all;
    for (const Script& script : problem.links.empty() ? for_layers : for_chains) {
      all.push_back({"scripted",
                     script.name,
                     script.estimate,
                     problem.links.empty() && all.empty(),
                     {static_cast<int32_t>(all.size())}});
    }
    return all;
  }

  std::unique_ptr<Kernel> kernel(const KernelRequest& request) const override {
    auto kernel = std::make_unique<ScriptedKernel>();
    kernel->script = (request.problem.links.empty() ? for_layers : for_chains)[request.tactic.knobs[0]];
    kernel->bytes = element_count(request.problem.outputs[0].shape).eval(request.symbols) * sizeof(float);
    return kernel;
  }
};

class Tuner : public testing::Test {
 protected:
  /// The variants chosen for three equal layers in a row.
  std::vector<std::string> choose() {
    GraphBuilder b;
    Value x = b.input("x", {DType::f32, {1, 64}});
    for (const char* name : {"a", "b", "c"}) {
      b.set_origin({name});
      x = b.add1(ops::Cumulative{0}, {x});
    }
    b.output("y", x);
    Monitor monitor(options);
    const auto plan = realize({b.finish()}, tuning, {backend, reference::make_backend()}, options, monitor);
    warnings = monitor.notes();
    std::vector<std::string> names;
    for (const ReadyLayer& layer : plan->variants[0].layers[0]) names.push_back(layer.tactic.variant);
    return names;
  }

  std::shared_ptr<ScriptedBackend> backend = std::make_shared<ScriptedBackend>();
  LoadOptions options{.cache_dir = "", .log = [](Severity, std::string_view) {}};
  Tuning tuning;
  std::vector<std::string> warnings;
};

using Names = std::vector<std::string>;

TEST_F(Tuner, TimesOnlyTheShortlistAndTakesTheQuickest) {
  backend->for_layers = {{"plain", 9, 9}, {"hoped", 1, 5}, {"quick", 2, 3}, {"near_tie", 3, 2.99}, {"unlisted", 4, 1}};
  EXPECT_EQ(choose(), Names(3, "quick"));
}

TEST_F(Tuner, WithoutTimingTheCostModelDecides) {
  backend->for_layers = {{"plain", 9, 9}, {"hoped", 1, 5}, {"quick", 2, 3}};
  options.tune = false;
  EXPECT_EQ(choose(), Names(3, "hoped"));
}

TEST_F(Tuner, AWrongWinnerIsRejectedAloud) {
  backend->for_layers = {{"plain", 9, 9}, {"wrong", 1, 1, false}, {"right", 2, 3}};
  backend->for_chains = {{"wrong_chain", 1, 1, false}};
  EXPECT_EQ(choose(), Names(3, "right"));
  ASSERT_EQ(warnings.size(), 2U);
  EXPECT_NE(warnings[0].find("scripted/wrong is not used"), std::string::npos);
}

TEST_F(Tuner, AChainMustBeatItsLayers) {
  backend->for_layers = {{"plain", 1, 2}};
  backend->for_chains = {{"chain", 1, 4.5}};
  EXPECT_EQ(choose(), Names(3, "plain"));
  tuning = {};
  backend->for_chains = {{"chain", 1, 3.5}};
  const Names names = choose();
  EXPECT_EQ(names.size(), 2U);
  EXPECT_EQ(std::count(names.begin(), names.end(), "chain"), 1);
}

TEST_F(Tuner, APlansChoicesStandUntilTheyAreGone) {
  backend->for_layers = {{"plain", 9, 9}, {"first", 1, 1}, {"second", 2, 2}};
  EXPECT_EQ(choose(), Names(3, "first"));
  backend->for_layers[2].milliseconds = 0.1;
  EXPECT_EQ(choose(), Names(3, "first"));
  EXPECT_TRUE(warnings.empty());
  backend->for_layers.erase(backend->for_layers.begin() + 1);
  EXPECT_EQ(choose(), Names(3, "second"));
  EXPECT_EQ(warnings.size(), 1U);
}

TEST_F(Tuner, RecordedTacticsReplayAndAMissIsAnError) {
  backend->for_layers = {{"plain", 9, 9}, {"first", 1, 1}, {"second", 2, 2}};
  backend->for_chains = {{"chain", 1, 1}};
  const Names recorded = choose();
  const std::string text = std::exchange(tuning, {}).tactics;
  backend->for_layers[2].milliseconds = 0.1;
  options.tactics = "\xEF\xBB\xBF\r\n";
  for (const char c : text) *options.tactics += c == '\n' ? " \r\n\r\n\t" : std::string(1, c);
  EXPECT_EQ(choose(), recorded);
  EXPECT_EQ(tuning.tactics, text);
  backend->for_chains.clear();
  expect_error([&] { choose(); }, {"cannot use scripted/chain", "Record them again"});
  options.tactics = "profile\n";
  expect_error([&] { choose(); }, {"none for layer \"a\""});
  options.tactics = "profile\n\nnonsense";
  expect_error([&] { choose(); }, {"line 3"});
}

struct ByName final : TacticSelector {
  std::map<std::string, std::vector<size_t>> picks;
  std::vector<LayerTactics> offered, reported;

  std::vector<size_t> select(const LayerTactics& layer) override { return picks[offered.emplace_back(layer).name]; }
  void report(std::span<const LayerTactics> layers) override { reported.assign(layers.begin(), layers.end()); }
};

TEST_F(Tuner, ASelectorChoosesLayerByLayerAmongRightTactics) {
  backend->for_layers = {{"plain", 9, 9}, {"hoped", 1, 5}, {"wrong", 2, 1, false}, {"quick", 3, 3}};
  const auto selector = std::make_shared<ByName>();
  selector->picks = {{"a", {2}}, {"b", {0, 2}}};
  options.selector = selector;
  EXPECT_EQ(choose(), (Names{"plain", "hoped", "quick"}));
  ASSERT_EQ(selector->offered[0].tactics.size(), 3U);
  EXPECT_EQ(selector->offered[0].tactics[1].milliseconds, 3);
  EXPECT_EQ(selector->offered[0].inputs[0].shapes.max, (Ints{1, 64}));
  EXPECT_EQ(selector->reported.at(1).tactics.at(0).name, "scripted/hoped");
  options.selector = nullptr;
  EXPECT_EQ(choose(), (Names{"plain", "hoped", "quick"}));
  selector->picks["c"] = {3};
  options.selector = selector;
  expect_error([&] { choose(); }, {"tactic 3", "\"c\""});
}

TEST_F(Tuner, ATimingCacheCarriesMeasurements) {
  backend->for_layers = {{"plain", 9, 9}, {"first", 1, 2}, {"second", 2, 1}};
  options.timing_cache = std::make_shared<TimingCache>();
  EXPECT_EQ(choose(), Names(3, "second"));
  const std::string bytes = options.timing_cache->serialize();
  options.timing_cache = std::make_shared<TimingCache>(bytes);
  tuning = {};
  backend->for_layers[1].milliseconds = 0.1;
  EXPECT_EQ(choose(), Names(3, "second"));
  expect_error([&] { const TimingCache cut(bytes.substr(0, bytes.size() - 1)); }, {"damaged"});
}

TEST_F(Tuner, AFallbackIsReportedOrRefused) {
  EXPECT_EQ(choose(), Names(3, "loop"));
  EXPECT_EQ(warnings.size(), 3U);
  options.allow_fallback = false;
  expect_error([&] { choose(); }, {"\"a\"", "cumulative", "no kernel"});
}

TEST(TacticId, IsStableAcrossReleases) {
  // XXH3's low 64 bits of the empty string, from its published test vectors.
  EXPECT_EQ((Tactic{"", "x"}.id().implementation), 0x6001C324468D497FU);
  EXPECT_NE((Tactic{"a", "b"}.id()), (Tactic{"a", "c"}.id()));
}

}  // namespace
}  // namespace camshaft::core::test
