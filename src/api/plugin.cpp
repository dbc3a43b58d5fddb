#include "camshaft/plugin.h"

#include "api/graph_state.h"
#include "base/error.h"
#include "ops/make.h"
#include "ops/plugin.h"

namespace camshaft {
namespace {

Tensor as_tensor(std::string_view bytes) {
  return Tensor::copy_of({DType::u8, {std::ssize(bytes)}, const_cast<char*>(bytes.data())});
}

class PlainKernel final : public PluginKernel {
 public:
  explicit PlainKernel(std::function<void(const PluginCall&)> kernel) : kernel_(std::move(kernel)) {}
  void run(const PluginCall& call) override { kernel_(call); }

 private:
  std::function<void(const PluginCall&)> kernel_;
};

}  // namespace

void register_kernel(const std::string& type, std::function<void(const PluginCall&)> kernel) {
  if (!kernel) core::fail("the kernel of the plugin \"{}\" is empty", type);
  register_plugin(type,
                  [kernel = std::move(kernel)](std::string_view) { return std::make_unique<PlainKernel>(kernel); });
}

std::vector<Value> add_plugin(Graph& graph, const std::string& type, std::string_view settings,
                              const std::vector<Value>& inputs, const std::vector<PluginOutput>& outputs,
                              const std::string& name) try {
  Graph::State& state = state_of(graph);
  state.builder.set_origin({name.empty() ? fmt::format("{}_{}", type, state.operators++) : name});
  core::ops::Plugin op{as_tensor(type), as_tensor(settings)};
  for (const PluginOutput& output : outputs) {
    op.results.push_back({output.dtype, core::ops::read_dims(state.builder, state.unwrap(output.shape), 0)});
    for (const core::Dim& size : op.results.back().shape) {
      state.builder.require(is_at_most(0, size), "an output's size is {}, but must not be negative", {size});
    }
  }
  core::Values operands;
  for (const Value input : inputs) operands.push_back(state.unwrap(input));
  std::vector<Value> results;
  for (const core::Value result : state.builder.add(op, operands)) results.push_back(state.wrap(result));
  return results;
} catch (const Error& error) {
  core::fail("{} \"{}\": {}", type, name, error.what());
}

}  // namespace camshaft
