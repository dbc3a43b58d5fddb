// Other weights for an engine, on the CPU.
#include "camshaft/refit.h"

#include <gtest/gtest.h>

#include <array>

#include "NvInfer.h"

namespace {

using Floats = std::vector<float>;

TEST(Refit, AContextRunsWithTheWeightsThatItsEngineIsGiven) {
  using namespace nvinfer1;
  setenv("CAMSHAFT_DEVICE", "cpu", 1);
  IBuilder builder(*getLogger());
  const std::unique_ptr<INetworkDefinition> network(builder.createNetwork());
  const Floats first = {1, 2}, second = {10, 20};
  ITensor& input = *network->addInput("x", DataType::kFLOAT, Dims3{2, 1, 1});
  ILayer& layer = *network->addFullyConnected(input, 1, {DataType::kFLOAT, first.data(), 2}, {});
  layer.setName("fc");
  network->markOutput(*layer.getOutput(0));
  builder.ownConfig.setFlag(BuilderFlag::kREFIT);
  ICudaEngine* engine = builder.buildCudaEngine(*network);
  ASSERT_NE(engine, nullptr);
  const std::unique_ptr<IExecutionContext> context(engine->createExecutionContext());
  IRefitter* refitter = createInferRefitter(*engine, *getLogger());
  engine->destroy();

  const char* name = nullptr;
  WeightsRole role = WeightsRole::kANY;
  ASSERT_EQ(refitter->getAll(0, nullptr, nullptr), 1);
  refitter->getAll(1, &name, &role);
  EXPECT_TRUE(refitter->setWeights(name, role, {DataType::kFLOAT, second.data(), 2}));
  Floats x = {3, 4}, y(1);
  const std::array<void*, 2> bindings = {x.data(), y.data()};
  EXPECT_TRUE(context->execute(1, bindings.data()));
  EXPECT_EQ(y[0], 11);
  EXPECT_TRUE(refitter->refitCudaEngine());
  refitter->destroy();
  EXPECT_TRUE(context->execute(1, bindings.data()));
  EXPECT_EQ(y[0], 110);
}

TEST(Refit, AStoredGraphIsBuiltAgainWithTheSameTactics) {
  using namespace camshaft;
  Graph graph;
  graph.output("y",
               graph.op("MatMul", {graph.input("x", DType::f32, {"n", 2}), graph.input("w", DType::f32, {2, 1})})[0]);
  const auto weights = [](Floats values) {
    const Tensor tensor = Tensor::copy_of({DType::f32, {std::ssize(values), 1}, values.data()});
    return std::map<std::string, Tensor>{{"w", tensor}};
  };
  BuildOptions options;
  options.device = "cpu";
  const Engine first = build(with_weights(graph, weights({1, 2})), options);
  std::string stored = serialize_graph(graph);
  const Engine second = rebuild(first, with_weights(deserialize_graph(stored), weights({10, 20})), options);
  Floats x = {3, 4};
  EXPECT_EQ(second.run({{"x", {DType::f32, {1, 2}, x.data()}}})[0].second.as<float>()[0], 110);
  EXPECT_EQ(second.tactics(), first.tactics());
  EXPECT_EQ(second.layers()[0].tuned_ms, 0);

  EXPECT_THROW(with_weights(graph, weights({1, 2, 3})), Error);
  stored.back() ^= 1;
  EXPECT_THROW(deserialize_graph(stored), Error);
}

}  // namespace
