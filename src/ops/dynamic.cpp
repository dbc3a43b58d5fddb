#include "ops/dynamic.h"

#include <algorithm>

#include "base/error.h"
#include "ir/graph.h"

namespace camshaft::core::ops {
namespace {

void require_scalar(const Type& type, DType dtype, std::string_view what) {
  if (type.dtype != dtype || element_count(type.shape) != 1)
    fail("{} must be one {}, not {}", what, name_of(dtype), type.str());
}

void require_symbols(const Shape& defines) {
  for (const Dim& size : defines) {
    if (size.symbol() == nullptr) fail("{} is not a symbol", size.str());
  }
}

/// A value passed into or out of a body keeps its element type and rank. Its sizes are checked as it is passed.
void require_passable(const Type& from, const Type& to, std::string_view what) {
  if (from.dtype != to.dtype || from.rank() != to.rank()) fail("{} is {}, but must be {}", what, from.str(), to.str());
}

}  // namespace

Types ReadDim::infer(TypeContext& c) const {
  c.require_inputs(1);
  require_scalar(c.input(0), DType::i64, "a size");
  require_symbols({symbol});
  return {};
}

Types NonZero::infer(TypeContext& c) const {
  c.require_inputs(1);
  if (c.input(0).dtype != DType::boolean || c.input(0).rank() != 1) fail("{} is not a bool vector", c.input(0).str());
  return {{DType::i64, c.input(0).shape}, {DType::i64, {}}};
}

void NonZero::reference(const Evaluation& e) const {
  const std::span<uint8_t> mask = e.in[0].as<uint8_t>();
  const std::span<int64_t> positions = e.out[0].as<int64_t>();
  int64_t& count = e.out[1].as<int64_t>()[0];
  for (size_t i = 0; i < mask.size(); ++i) {
    if (mask[i] != 0) positions[count++] = static_cast<int64_t>(i);
  }
}

Types If::infer(TypeContext& c) const {
  c.require_inputs(1, SIZE_MAX);
  require_scalar(c.input(0), DType::boolean, "the condition");
  require_symbols(defines);
  for (const Subgraph& branch : {then_branch, else_branch}) {
    c.require_inputs(1 + branch->inputs().size());
    if (branch->outputs().size() != results.size())
      fail("a branch has {} results, not {}", branch->outputs().size(), results.size());
    for (size_t i = 0; i < branch->inputs().size(); ++i) {
      require_passable(c.input(i + 1), branch->type(branch->inputs()[i].value), "a captured value");
    }
    for (size_t i = 0; i < results.size(); ++i) {
      require_passable(branch->type(branch->outputs()[i].value), results[i], fmt::format("result {} of a branch", i));
    }
  }
  return results;
}

Types Loop::infer(TypeContext& c) const {
  const auto& inputs = body->inputs();
  const auto& outputs = body->outputs();
  if (carried < 0 || carried >= std::ssize(inputs) || carried >= std::ssize(outputs)) {
    fail("the body does not take and give {} carried values", carried);
  }
  c.require_inputs(1 + inputs.size());
  require_scalar(c.input(0), DType::i64, "the trip count");
  require_scalar(c.input(1), DType::boolean, "the condition");
  require_scalar(body->type(inputs[0].value), DType::i64, "the trip number");
  require_scalar(body->type(outputs[0].value), DType::boolean, "the body's condition");
  require_symbols(defines);
  for (size_t i = 1; i < inputs.size(); ++i)
    require_passable(c.input(i + 1), body->type(inputs[i].value), "an input of the body");
  Types results;
  for (int64_t i = 1; i < std::ssize(outputs); ++i) {
    Type type = body->type(outputs[i].value);
    if (i <= carried) {
      require_passable(type, body->type(inputs[i].value), fmt::format("carried value {}", i - 1));
      type = body->type(inputs[i].value);
    } else {
      type.shape.insert(type.shape.begin(), trips);
    }
    results.push_back(std::move(type));
  }
  return results;
}

CAMSHAFT_DEFINE_OP(ReadDim);
CAMSHAFT_DEFINE_OP(NonZero);
CAMSHAFT_DEFINE_OP(If);
CAMSHAFT_DEFINE_OP(Loop);

}  // namespace camshaft::core::ops
