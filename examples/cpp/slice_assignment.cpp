// Slice assignment in a hand-written graph, run on a context with the caller's own buffers.
#include <camshaft/camshaft.h>

#include <array>
#include <iostream>

int main() try {
  using camshaft::DType, camshaft::Slice;

  camshaft::Graph graph;
  camshaft::Value x = graph.input("x", DType::f32, {"rows", 4});
  x = graph.assign(x, {Slice{}, Slice{.step = 2}}, 5.0);                     // x[:, ::2] = 5
  x = graph.update(x, {-1}, "Add", graph.index(x, {0, Slice{.step = -1}}));  // x[-1] += x[0, ::-1]
  const camshaft::Value large = graph.op("Greater", {x, graph.scalar(DType::f32, 10)})[0];
  graph.output("y", graph.assign(x, {large}, 0.0));  // x[x > 10] = 0

  std::array<float, 8> in = {1, 2, 3, 4, 5, 6, 7, 1}, out = {};
  camshaft::Context context = camshaft::build(graph).context();
  context.set_input("x", {DType::f32, {2, 4}, in.data()});
  context.set_output("y", out.data(), sizeof(out), camshaft::Memory::host);
  context.run();

  for (const float element : out) std::cout << element << " ";
  std::cout << "\n";
} catch (const camshaft::Error& error) {
  std::cerr << "error: " << error.what() << "\n";
  return 1;
}
