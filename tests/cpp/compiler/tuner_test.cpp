// The tuner's decisions, on a back end whose tactics have scripted times and faults.
#include <gtest/gtest.h>

#include <algorithm>
#include <regex>
#include <utility>

#include "backends/reference/reference.h"
#include "camshaft/tuning.h"
#include "compiler/compile_plan.h"
#include "compiler/tune/timing_key.h"
#include "ops/make.h"
#include "ops/reduce.h"
#include "runtime/host_backend.h"
#include "runtime/session.h"
#include "support/errors.h"
#include "support/harness.h"

namespace camshaft::core::test {
namespace {

struct Script {
  std::string name;
  double estimate = 0, milliseconds = 0;
  bool right = true;
  /// What each row adds, to both the estimate and the time.
  double per_row = 0;
  bool must_be_timed = false;
  /// What it saves inside a program, by overlapping its neighbours.
  double overlap = 0;
  std::vector<std::string> parts = {};
};

double rows_at(Symbols symbols) { return symbols.empty() ? 1 : static_cast<double>(symbols[0]); }

/// The milliseconds that the kernels launched so far would have taken.
double scripted_clock = 0;

/// Copies its input, which is what a running sum along an axis of size 1 comes to.
struct ScriptedKernel final : Kernel {
  Script script;
  std::string* last_launched = nullptr;

  void launch(const Launch& launch) const override {
    *last_launched = script.name;
    scripted_clock += script.milliseconds - script.overlap;
    const size_t bytes = static_cast<size_t>(rows_at(launch.symbols)) * 64 * sizeof(float);
    launch.queue->copy(launch.outputs[0], launch.inputs[0], script.right ? bytes : bytes / 2,
                       Queue::Direction::on_device);
  }
};

struct ScriptedQueue final : HostQueue {
  void start_timer() override { scripted_clock = 0; }
  double stop_timer() override { return scripted_clock; }
  double measure(const Call& call) override {
    const Script& script = static_cast<const ScriptedKernel*>(call.kernel)->script;
    return script.milliseconds + script.per_row * rows_at(call.launch.symbols);
  }
};

struct ScriptedBackend final : HostBackend {
  DeviceInfo info{"scripted", "Scripted", "none"};
  /// The first for a layer is the trusted one.
  std::vector<Script> for_layers, for_chains;
  bool acts_as_gpu = false;
  mutable std::string last_launched;

  bool is_host() const override { return !acts_as_gpu; }
  const DeviceInfo& device() const override { return info; }
  std::string fingerprint() const override { return info.id; }
  bool keeps_whole(const Op& /*op*/, std::span<const Type> /*inputs*/) const override { return false; }
  size_t shortlist() const override { return 3; }
  size_t longest_chain() const override { return 2; }
  std::unique_ptr<Queue> queue() const override { return std::make_unique<ScriptedQueue>(); }

  std::vector<Tactic> tactics(const Problem& problem, Symbols symbols) const override {
    std::vector<Tactic> all;
    for (const Script& script : problem.links.empty() ? for_layers : for_chains) {
      all.push_back({"scripted",
                     script.name,
                     script.estimate + script.per_row * rows_at(symbols),
                     problem.links.empty() && all.empty(),
                     {static_cast<int32_t>(all.size())}});
      all.back().must_be_timed = script.must_be_timed;
      all.back().parts = script.parts;
    }
    return all;
  }

  std::unique_ptr<Kernel> kernel(const KernelRequest& request) const override {
    auto kernel = std::make_unique<ScriptedKernel>();
    kernel->script = (request.problem.links.empty() ? for_layers : for_chains)[request.tactic.knobs[0]];
    kernel->last_launched = &last_launched;
    return kernel;
  }
};

class Tuner : public testing::Test {
 protected:
  /// The variants chosen for three equal layers in a row.
  std::vector<std::string> choose() {
    GraphBuilder b;
    Value x = b.input("x", {DType::f32, {rows ? b.symbol("rows") : Dim(1), 1, 64}});
    for (const char* name : {"a", "b", "c"}) {
      b.set_origin({name});
      x = b.add1(ops::Cumulative{1}, {x});
    }
    b.output("y", x);
    Monitor monitor(options);
    Model model{b.finish()};
    if (rows) model.profiles = {{{"x", {{rows->at(0), 1, 64}, {rows->at(1), 1, 64}, {rows->at(2), 1, 64}}}}};
    plan = compile_plan(model, tuning, {backend, reference::make_backend()}, options, monitor);
    warnings = monitor.notes();
    std::vector<std::string> names;
    for (const ReadyLayer& layer : plan->profile_plans[0].layers[0]) names.push_back(layer.tactic.variant);
    return names;
  }

  /// What the last layer runs at each of those sizes.
  std::vector<std::string> launched_at(const Ints& sizes) {
    Session session(plan);
    std::vector<std::string> names;
    for (const int64_t size : sizes) {
      const Tensor x(DType::f32, {size, 1, 64});
      session.run({{x.view()}, {{}}});
      names.push_back(backend->last_launched);
    }
    return names;
  }

  void range_on_a_gpu(int64_t min, int64_t opt, int64_t max) {
    rows = Ints{min, opt, max};
    backend->acts_as_gpu = true;
    backend->info.memory_bytes = size_t{1} << 30;
    backend->for_layers = {{"plain", 900, 900, true, 9},
                           {"small", 1, 1, true, 4},
                           {"middling", 20, 20, true, 1},
                           {"large", 80, 80, true, 0.1}};
  }

  /// The least, optimum and most, where they are dynamic.
  std::optional<Ints> rows;
  std::shared_ptr<ScriptedBackend> backend = std::make_shared<ScriptedBackend>();
  LoadOptions options{.cache_dir = "", .log = [](Severity, std::string_view) {}};
  Tuning tuning;
  std::shared_ptr<const Plan> plan;
  std::vector<std::string> warnings;
};

using Names = std::vector<std::string>;

TEST_F(Tuner, TimesOnlyTheShortlistAndTakesTheQuickest) {
  backend->for_layers = {{"plain", 9, 9}, {"hoped", 1, 5}, {"quick", 2, 3}, {"near_tie", 3, 2.99}, {"unlisted", 4, 1}};
  EXPECT_EQ(choose(), Names(3, "quick"));
}

TEST_F(Tuner, AMarkedTacticIsTimedBesidesTheShortlist) {
  backend->for_layers = {{"plain", 9, 9}, {"hoped", 1, 5}, {"fair", 2, 4}, {"quick", 3, 3}, {"unlisted", 4, 1}};
  backend->for_layers.push_back({.name = "marked", .estimate = 8, .milliseconds = 2, .must_be_timed = true});
  EXPECT_EQ(choose(), Names(3, "marked"));
  tuning = {};
  backend->for_layers.back().milliseconds = 7;
  EXPECT_EQ(choose(), Names(3, "quick"));
  tuning = {};
  options.tune = false;
  EXPECT_EQ(choose(), Names(3, "hoped"));
}

TEST_F(Tuner, OnAGpuAModelOfManyDistinctLayersTimesOnlyThePromisingRivals) {
  backend->acts_as_gpu = true;
  backend->for_layers = {{"plain", 10, 9}, {"likely", 11, 8}, {"unlikely", 30, 7}};
  const auto first_choice = [&](int64_t layers) {
    GraphBuilder b;
    for (int64_t i = 0; i < layers; ++i) {
      const Value x = b.input("x" + std::to_string(i), {DType::f32, {1, 1, 64}});
      const Value sums = b.add1(ops::Cumulative{1}, {x});
      b.output("y" + std::to_string(i), ops::apply(b, Opcode::add, sums, static_cast<double>(i)));
    }
    Monitor monitor(options);
    Tuning fresh;
    plan = compile_plan({b.finish()}, fresh, {backend, reference::make_backend()}, options, monitor);
    return plan->profile_plans[0].layers[0].back().tactic.variant;
  };
  EXPECT_EQ(first_choice(10), "unlikely");
  EXPECT_EQ(first_choice(200), "likely");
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

TEST_F(Tuner, AChainTriesTheCombinationsWhosePartsDidBestAlone) {
  backend->for_layers = {{"plain", 1, 9}, {"quick", 2, 3}};
  const auto combining = [](std::string name, double estimate, double time, const std::string& part) {
    return Script{.name = std::move(name), .estimate = estimate, .milliseconds = time, .parts = Names(2, part)};
  };
  backend->for_chains = {combining("first", 1, 5, "scripted/plain"), combining("second", 2, 5, "scripted/plain"),
                         combining("displaced", 3, 1, "scripted/plain"), combining("winners", 4, 4, "scripted/quick")};
  EXPECT_EQ(choose(), (Names{"winners", "quick"}));
  tuning = {};
  backend->for_chains[2].must_be_timed = true;
  EXPECT_EQ(choose(), (Names{"displaced", "quick"}));
}

TEST_F(Tuner, OnAGpuACloseRunnerUpWinsIfItIsQuickerInsideTheModel) {
  backend->for_layers = {{"plain", 9, 9}, {"alone", 1, 0.010}, {"close", 2, 0.011}, {"far", 3, 0.015}};
  backend->for_layers[3].overlap = 0.014;
  backend->acts_as_gpu = true;
  EXPECT_EQ(choose(), Names(3, "alone"));
  tuning = {};
  backend->for_layers[2].overlap = 0.002;
  options.timing_cache = std::make_shared<TimingCache>();
  EXPECT_EQ(choose(), Names(3, "close"));
  tuning = {};
  backend->for_layers[2].overlap = 0;  // The cache holds the outcome.
  EXPECT_EQ(choose(), Names(3, "close"));
}

TEST_F(Tuner, OnAGpuTheWholeModelSettlesACloseChain) {
  backend->acts_as_gpu = true;
  backend->for_layers = {{"plain", 1, 0.010}};
  const auto layers_with = [&](double chain_milliseconds, double overlap) {
    tuning = {};
    backend->for_chains = {{.name = "chain", .milliseconds = chain_milliseconds, .overlap = overlap}};
    return choose().size();
  };
  EXPECT_EQ(layers_with(0.021, 0), 3U);
  EXPECT_EQ(layers_with(0.021, 0.002), 2U);
  EXPECT_EQ(layers_with(0.025, 0.010), 3U);
  EXPECT_EQ(layers_with(0.019, 0), 2U);
  options.timing_cache = std::make_shared<TimingCache>();
  EXPECT_EQ(layers_with(0.019, -0.002), 3U);
  EXPECT_EQ(layers_with(0.019, 0), 3U);  // The cache holds the outcome.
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

TEST_F(Tuner, AnotherReleasesTacticsAreKeptWhereTheyMatchAndTheRestIsTuned) {
  backend->for_layers = {{"plain", 9, 9}, {"first", 1, 1}, {"second", 2, 2}};
  backend->for_chains = {{"chain", 1, 1}};
  ASSERT_EQ(choose(), (Names{"chain", "first"}));
  const std::string text = tuning.tactics;
  backend->for_layers[2].milliseconds = 0.1;
  for (const char* release_line : {"", "release 0.0.1\n"}) {
    const std::string old_text = std::regex_replace(text, std::regex("release .*\n"), release_line);
    options.tactics = old_text;
    EXPECT_EQ(choose(), (Names{"chain", "first"}));
    EXPECT_TRUE(warnings.empty());

    options.tactics = std::regex_replace(old_text, std::regex("scripted/first"), "scripted/gone");
    EXPECT_EQ(choose(), (Names{"chain", "second"}));
    ASSERT_EQ(warnings.size(), 1U);
    EXPECT_NE(warnings[0].find("are being tuned: \"c\"."), std::string::npos) << warnings[0];

    options.tactics = std::regex_replace(old_text, std::regex("scripted/chain"), "scripted/gone");
    EXPECT_EQ(choose(), Names(3, "first"));

    options.tactics = std::regex_replace(old_text, std::regex("[0-9a-f]{32}"), std::string(32, '0'));
    EXPECT_EQ(choose(), Names(3, "second"));
    EXPECT_EQ(warnings.size(), 1U);
  }
}

TEST_F(Tuner, TheFarPartsOfARangeGetTacticsOfTheirOwn) {
  const Names expected{"small", "small", "middling", "middling", "middling", "large", "large"};
  const Ints sizes{1, 5, 6, 16, 45, 46, 1000};
  range_on_a_gpu(1, 16, 1000);
  EXPECT_EQ(choose(), Names(3, "middling"));
  EXPECT_EQ(launched_at(sizes), expected);
  EXPECT_NE(tuning.tactics.find(" scripted/middling -1=scripted/small +1=scripted/large  #"), std::string::npos);

  backend->for_layers[2].per_row = 0;  // Loading times nothing.
  choose();
  EXPECT_EQ(launched_at(sizes), expected);
  EXPECT_TRUE(warnings.empty());
  options.tactics = tuning.tactics;
  rows = Ints{16, 16, 1000};
  expect_error([&] { choose(); }, {"cannot use -1=scripted/small"});
}

TEST_F(Tuner, BeyondTheTimedShapesTheCostModelChoosesTactics) {
  for (const bool is_timed : {true, false}) {
    range_on_a_gpu(1, 1, 1 << 20);
    backend->for_layers = {{"plain", 900, 900, true, 9}, {"few", 1, 1, true, 1e-3}, {"many", 9, 9, true, 1e-5}};
    options.tune = is_timed;
    tuning = {};
    choose();
    EXPECT_NE(tuning.tactics.find(" scripted/few +5=scripted/many  #"), std::string::npos) << tuning.tactics;
    choose();  // As a plan is loaded.
    EXPECT_EQ(launched_at({1, 4096, 40000}), (Names{"few", "few", "many"}));
    EXPECT_TRUE(warnings.empty());
  }
}

TEST_F(Tuner, ABucketsTacticMustBeQuickerAndRight) {
  range_on_a_gpu(1, 16, 1000);
  backend->for_layers[1].milliseconds = 50;
  backend->for_layers[3].right = false;
  choose();
  EXPECT_EQ(launched_at({1, 1000}), Names(2, "middling"));
  ASSERT_FALSE(warnings.empty());
  EXPECT_NE(warnings[0].find("scripted/large is not used"), std::string::npos);
}

TEST(TimingKey, OnlyTheScalesOfEightBitLayersAreOverlooked) {
  const auto scaling = [](DType result, double scale, Opcode opcode = Opcode::mul) {
    Problem problem;
    problem.inputs.emplace_back().dtype = DType::f32;
    problem.outputs.emplace_back().dtype = result;
    Expr& e = problem.epilogue;
    const Reg x = e.load(0, DType::f32);
    e.finish(e.cast(e.apply(opcode, x, e.constant(DType::f32, scale)), result));
    return timing_key(problem);
  };
  EXPECT_EQ(scaling(DType::i8, 3), scaling(DType::i8, 5));
  EXPECT_NE(scaling(DType::i8, 3), scaling(DType::u8, 3));
  EXPECT_NE(scaling(DType::i8, 3), scaling(DType::i8, 3, Opcode::add));
  EXPECT_NE(scaling(DType::f16, 3), scaling(DType::f16, 5));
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
  EXPECT_EQ(selector->offered[0].inputs[0].shapes.max, (Ints{1, 1, 64}));
  EXPECT_EQ(selector->reported.at(1).tactics.at(0).name, "scripted/hoped");
  options.selector = nullptr;
  EXPECT_EQ(choose(), (Names{"plain", "hoped", "quick"}));
  selector->picks["c"] = {3};
  options.selector = selector;
  expect_error([&] { choose(); }, {"tactic 3", "\"c\""});
}

TEST_F(Tuner, ASelectorsChoiceHoldsOverTheWholeRange) {
  range_on_a_gpu(1, 16, 1000);
  options.selector = std::make_shared<ByName>();
  choose();
  EXPECT_EQ(launched_at({1, 1000}), Names(2, "middling"));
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
