#include "ir/encode.h"

#include <algorithm>

#include "base/error.h"
#include "base/memory.h"
#include "ir/builder.h"
#include "ir/unset.h"

namespace camshaft::core {

/// With names, each field is its name and its value, and an empty name ends the op.
class Encoder::Fields final : public FieldVisitor {
 public:
  explicit Fields(Encoder& encoder) : encoder_(encoder) {}

  void operator()(std::string_view name, int64_t& value) override { start(name).out_.integer(value); }
  void operator()(std::string_view name, double& value) override {
    if (is_set(value)) start(name).out_.real(value);
  }
  void operator()(std::string_view name, Shape& value) override { start(name).shape(value); }
  void operator()(std::string_view name, Expr& value) override { start(name).expr(value); }
  void operator()(std::string_view name, Subgraph& value) override { start(name).graph(*value); }
  void operator()(std::string_view name, Op& value) override { start(name).op(value); }
  void operator()(std::string_view name, Tensor& value) override {
    start(name).out_.integer(static_cast<int64_t>(value.dtype()));
    encoder_.shape(shape_of(value.shape()));
    if (encoder_.elements_) return encoder_.elements_(value);
    encoder_.out_.text(bytes_of(value));
  }

 private:
  bool skips_usual() const override { return true; }
  Encoder& start(std::string_view name) {
    if (encoder_.names_) encoder_.out_.text(name);
    return encoder_;
  }

  Encoder& encoder_;
};

void Encoder::shape(const Shape& shape) {
  out_.count(shape.size());
  for (const Dim& size : shape) {
    out_.integer(size.is_static() ? 0 : 1);
    if (size.is_static()) {
      out_.integer(size.value());
    } else {
      size.write(out_, names_);
    }
  }
}

void Encoder::expr(const Expr& expr) {
  out_.count(expr.code().size());
  for (const Instruction& instruction : expr.code()) {
    const OpcodeInfo& opcode = info(instruction.opcode);
    out_.text(opcode.name);
    out_.integer(static_cast<int64_t>(instruction.type));
    for (int i = 0; i < opcode.arity; ++i) out_.integer(instruction.args[i]);
    if (opcode.arity > 0) continue;
    out_.integer(instruction.integer);
    out_.real(instruction.real);
  }
}

void Encoder::op(const Op& op) {
  out_.text(op ? op.name() : "");
  if (!op) return;
  Fields fields(*this);
  op.inspect(fields);
  out_.text("");
}

void Encoder::graph(const Graph& graph) {
  // Values are numbered in the order in which they appear, so dropped nodes leave no trace.
  std::vector<size_t> numbers(graph.value_count());
  size_t next = 0;
  out_.count(graph.symbol_count());
  out_.count(graph.inputs().size());
  for (const auto& [name, value] : graph.inputs()) {
    out_.text(name);
    out_.integer(static_cast<int64_t>(graph.type(value).dtype));
    shape(graph.type(value).shape);
    numbers[value.index()] = next++;
  }
  out_.count(graph.guards().size());
  for (const Guard& guard : graph.guards()) {
    shape({guard.condition});
    out_.text(guard.rule);
    shape(guard.values);
    out_.text(guard.node);
  }
  out_.count(graph.nodes().size());
  for (const Node& node : graph.nodes()) {
    out_.count(node.origin.size());
    for (const std::string& name : node.origin) out_.text(name);
    op(node.op);
    out_.count(node.inputs.size());
    for (const Value input : node.inputs) out_.count(numbers[input.index()]);
    for (const Value output : node.outputs) numbers[output.index()] = next++;
  }
  out_.count(graph.outputs().size());
  for (const auto& [name, value] : graph.outputs()) {
    out_.text(name);
    out_.count(numbers[value.index()]);
  }
}

namespace {

class Decoder {
 public:
  Decoder(ByteReader& in, const DecodeHooks& hooks, int depth) : in_(in), hooks_(hooks), depth_(depth) {
    constexpr int kDeepest = 64;
    constexpr size_t kMostSymbols = 1 << 20;
    if (depth > kDeepest) fail("graphs are nested more than {} deep", kDeepest);
    symbol_count_ = in_.index(kMostSymbols);
  }

  Graph graph() {
    GraphBuilder builder(symbol_count_);
    Values values;
    for (size_t i = in_.count(); i > 0; --i) values.push_back(input(builder));
    for (size_t i = in_.count(); i > 0; --i) builder.add_guard(guard());
    for (size_t i = in_.count(); i > 0; --i) {
      Origin origin(in_.count());
      for (std::string& name : origin) name = in_.text();
      builder.set_origin(std::move(origin));
      const Op node = op();
      Values inputs(in_.count());
      for (Value& input : inputs) input = values[in_.index(values.size())];
      for (const Value output : builder.add(node, inputs)) values.push_back(output);
    }
    for (size_t i = in_.count(); i > 0; --i) {
      std::string name(in_.text());
      builder.output(std::move(name), values[in_.index(values.size())]);
    }
    return builder.finish();
  }

 private:
  class Fields final : public FieldVisitor {
   public:
    explicit Fields(Decoder& decoder) : d_(decoder), next_(decoder.in_.text()) {}

    void operator()(std::string_view name, int64_t& value) override {
      read(name, [&] { value = d_.in_.integer(); });
    }
    void operator()(std::string_view name, double& value) override {
      read(name, [&] { value = d_.in_.real(); });
    }
    void operator()(std::string_view name, Shape& value) override {
      read(name, [&] { value = d_.shape(); });
    }
    void operator()(std::string_view name, Expr& value) override {
      read(name, [&] { value = d_.expr(); });
    }
    void operator()(std::string_view name, Tensor& value) override {
      read(name, [&] { value = d_.tensor(); });
    }
    void operator()(std::string_view name, Op& /*value*/) override { fail("the field {} cannot be stored", name); }
    void operator()(std::string_view name, Subgraph& value) override {
      read(name, [&] { value = std::make_shared<Graph>(Decoder(d_.in_, d_.hooks_, d_.depth_ + 1).graph()); });
      if (!value || value->symbol_count() > d_.symbol_count_) fail("the sub-graph {} is missing or malformed", name);
    }
    std::string_view unread() const { return next_; }

   private:
    void read(std::string_view name, const std::function<void()>& value) {
      if (name != next_) return;
      value();
      next_ = d_.in_.text();
    }

    Decoder& d_;
    std::string_view next_;
  };

  DType dtype() { return static_cast<DType>(in_.index(kDTypeCount)); }

  Shape shape() {
    Shape sizes(in_.count());
    for (Dim& size : sizes) size = in_.index(2) == 0 ? Dim(in_.integer()) : Dim::read(in_, symbol_count_);
    return sizes;
  }

  Tensor tensor() {
    const DType type = dtype();
    return hooks_.elements(type, eval(shape()));
  }

  Value input(GraphBuilder& builder) {
    std::string name(in_.text());
    return builder.input(std::move(name), Type{dtype(), shape()});
  }

  Guard guard() {
    const Shape condition = shape();
    if (condition.size() != 1) fail("a guard has {} conditions", condition.size());
    return {condition[0], std::string(in_.text()), shape(), std::string(in_.text())};
  }

  Expr expr() {
    Expr expr;
    for (size_t count = in_.count(), r = 0; r < count; ++r) {
      const std::string_view name = in_.text();
      const auto opcode = std::find_if(opcodes().begin(), opcodes().end(), [&](auto& row) { return row.name == name; });
      if (opcode == opcodes().end()) fail("it uses the unknown instruction \"{}\"", name);
      Instruction instruction{opcode->opcode, dtype()};
      for (int i = 0; i < opcode->arity; ++i) instruction.args[i] = static_cast<Reg>(in_.index(r));
      if (opcode->arity == 0) {
        instruction.integer = in_.integer();
        instruction.real = in_.real();
      }
      if (expr.add(instruction) != static_cast<Reg>(r)) fail("an instruction is repeated");
    }
    return expr;
  }

  Op op() {
    const std::string_view name = in_.text();
    const OpDef* def = hooks_.find_op(name);
    if (def == nullptr) fail("it uses the unknown op \"{}\"", name);
    Fields fields(*this);
    Op op = Op(*def).transformed(fields);
    if (!fields.unread().empty()) fail("the op {} has the unknown field \"{}\"", name, fields.unread());
    return op;
  }

  ByteReader& in_;
  const DecodeHooks& hooks_;
  int depth_;
  size_t symbol_count_ = 0;
};

}  // namespace

Graph decode_graph(ByteReader& in, const DecodeHooks& hooks) { return Decoder(in, hooks, 0).graph(); }

}  // namespace camshaft::core
