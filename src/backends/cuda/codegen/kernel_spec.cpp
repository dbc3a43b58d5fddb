#include "backends/cuda/codegen/kernel_spec.h"

#include <algorithm>
#include <bit>
#include <limits>

#include "backends/cuda/codegen/expr_edits.h"
#include "backends/cuda/driver/launch.h"
#include "base/error.h"

namespace camshaft::core::cuda {
namespace {

constexpr size_t kAxes = 4;
/// What fits the 4 KB of a kernel's arguments, beside the `ByteRange`.
constexpr size_t kMaxWords = 500;

int64_t as_int(const Dim& size, Symbols symbols) {
  // Kernels add a tile's size to an index before they compare it.
  constexpr int64_t kLimit = std::numeric_limits<int32_t>::max() - (1 << 20);
  const int64_t value = size.eval(symbols);
  if (value > kLimit) {
    fail("the size {} is {}, and this layer's GPU kernel takes at most {}: run a smaller batch", size.str(), value,
         kLimit);
  }
  return value;
}

}  // namespace

std::vector<Bound> bound_operands(const Problem& problem) {
  std::vector<Bound> operands;
  for (size_t i = 0; i < problem.inputs.size(); ++i) operands.push_back({problem.inputs[i], i});
  for (size_t i = 0; i < problem.outputs.size(); ++i) operands.push_back({problem.outputs[i], i});
  return operands;
}

bool bind_to_chain(std::vector<Bound>& operands, const Problem& chain, size_t index) {
  const Link& link = chain.links[index];
  if ((link.output >= 0) != (index + 1 == chain.links.size())) return false;
  for (size_t i = 0; i < link.sources.size(); ++i) {
    if (link.sources[i].is_link != (i == 0 && index > 0)) return false;
    operands[i].buffer = link.sources[i].index;
  }
  operands.back().buffer = std::max(link.output, 0);
  if (index == 0) return true;
  const View& written = chain.links[index - 1].problem.outputs[0];
  return link.sources[0].index == index - 1 && written == static_cast<const View&>(link.problem.inputs[0]) &&
         !link.problem.epilogue.loads(0);
}

bool regroup(std::vector<Bound>& operands, const Ints& chosen, const Shape& shape, std::span<const AxisGroup> groups) {
  std::vector<View> results(chosen.size());
  for (const AxisGroup& group : groups) {
    std::vector<View> parts(chosen.size(), View{{1}, {0}, 0});
    for (size_t i = 0; i < chosen.size(); ++i) {
      for (const int64_t axis : group.axes) {
        parts[i].shape.push_back(shape[axis]);
        parts[i].strides.push_back(operands[chosen[i]].strides[axis]);
      }
    }
    coalesce(parts);
    if (parts[0].rank() > group.rank) return false;
    for (size_t i = 0; i < chosen.size(); ++i) {
      View& result = results[i];
      result.shape.insert(result.shape.end(), group.rank - parts[i].rank(), 1);
      result.strides.insert(result.strides.end(), group.rank - parts[i].rank(), 0);
      result.shape.insert(result.shape.end(), parts[i].shape.begin(), parts[i].shape.end());
      result.strides.insert(result.strides.end(), parts[i].strides.begin(), parts[i].strides.end());
    }
  }
  for (size_t i = 0; i < chosen.size(); ++i) {
    operands[chosen[i]].shape = results[i].shape;
    operands[chosen[i]].strides = results[i].strides;
  }
  return true;
}

bool is_per_channel_constant(const Operand& operand) {
  return operand.constant &&
         std::all_of(operand.strides.begin(), operand.strides.end() - 1, [](const Dim& stride) { return stride == 0; });
}

int dividing_power(const Dim& size, int most) {
  while (most > 1 && !size.divisible_by(most)) most /= 2;
  return most;
}

int vector_width(const Operand& operand) {
  if (operand.strides.back() != 1) return 1;
  int width = dividing_power(operand.shape.back(), static_cast<int>(kBufferAlignment / size_of(operand.dtype)));
  for (size_t axis = 0; axis + 1 < operand.rank(); ++axis) width = dividing_power(operand.strides[axis], width);
  return dividing_power(operand.offset, width);
}

int resident_blocks(const Target& target, int threads, int registers, int shared_bytes) {
  if (registers > 255 || shared_bytes > target.shared_per_block) return 0;
  // Each quarter of a multiprocessor has its own 512 registers a lane, and each block takes 1 KB more than it asks for.
  const int by_registers = 512 / static_cast<int>(round_up(registers, 8)) * 128 / threads;
  return std::min({by_registers, target.shared_per_multiprocessor / (shared_bytes + 1024), 1536 / threads, 16});
}

std::vector<Tactic> cheapest(std::vector<Tactic> tactics, size_t count) {
  std::vector<Tactic> kept;
  while (kept.size() < count && !tactics.empty()) {
    const auto cheaper = [](const Tactic& a, const Tactic& b) { return a.cost < b.cost; };
    kept.push_back(*std::min_element(tactics.begin(), tactics.end(), cheaper));
    std::erase_if(tactics, [&](const Tactic& tactic) { return tactic.variant == kept.back().variant; });
  }
  return kept;
}

void KernelSpec::define(std::string_view name, int64_t value) {
  declarations_ += fmt::format("constexpr int {} = {};\n", name, value);
}

void KernelSpec::define_real(std::string_view name, double value) {
  declarations_ += fmt::format("constexpr f32 {} = {:a}f;\n", name, static_cast<float>(value));
}

void KernelSpec::define_type(std::string_view name, DType type) {
  declarations_ += fmt::format("using {} = {};\n", name, type_name(type));
}

void KernelSpec::size(std::string_view name, const Dim& value) {
  if (value.is_static()) {
    members_ += fmt::format("  static constexpr int {} = {};\n", name, as_int(value, {}));
  } else {
    members_ += fmt::format("  alignas(8) int {};\n", name);
    words_.push_back({Word::Kind::size, value});
  }
}

std::string KernelSpec::declare_tensor(const Bound& operand, Word::Kind kind) {
  std::string type = fmt::format("Tensor{}", tensors_++);
  declarations_ += fmt::format("struct {} {{\n  using Type = {};\n  static constexpr int kWidth = {};\n  Type* data;\n",
                               type, type_name(operand.dtype), vector_width(operand));
  words_.push_back({kind, operand.offset * static_cast<int64_t>(size_of(operand.dtype)), operand.buffer});
  Shape strides(kAxes - operand.rank(), 0);
  strides.insert(strides.end(), operand.strides.begin(), operand.strides.end());
  for (size_t axis = 0; axis < kAxes; ++axis) {
    if (strides[axis].is_static()) {
      declarations_ += fmt::format("  static constexpr i64 stride{} = {};\n", axis, strides[axis].value());
    } else {
      declarations_ += fmt::format("  i64 stride{};\n", axis);
      words_.push_back({Word::Kind::stride, strides[axis]});
    }
  }
  declarations_ += "};\n";
  return type;
}

void KernelSpec::input(std::string_view name, const Bound& operand) {
  members_ += fmt::format("  {} {};\n", declare_tensor(operand, Word::Kind::input), name);
}

void KernelSpec::output(std::string_view name, const Bound& operand) {
  members_ += fmt::format("  {} {};\n", declare_tensor(operand, Word::Kind::output), name);
}

void KernelSpec::expression(std::string_view name, const Expr& expr, Maths maths, std::span<const Bound> operands) {
  std::string tensors, values, early, late, arguments;
  const Ints loaded = loaded_operands(expr);
  for (size_t slot = 0; slot < loaded.size(); ++slot) {
    const Bound& operand = operands[loaded[slot]];
    tensors += fmt::format("  {} in{};\n", declare_tensor(operand, Word::Kind::input), slot);
    values += fmt::format(" Vec<{}, N> in{};", type_name(operand.dtype), slot);
    (is_per_channel_constant(operand) ? early : late) += fmt::format(" v.in{0} = load<N>(in{0}, at);", slot);
    arguments += fmt::format(", widen(v.in{}.at[i])", slot);
  }
  if (loaded.empty()) {
    tensors = "  i64 unused;\n";
    words_.emplace_back();
  }
  declarations_ += print_expr(fmt::format("{}_maths", name), expr, maths);
  declarations_ += fmt::format(
      "struct {0}_type {{\n{1}  template <int N> struct Values {{{2} }};\n"
      "  template <int N> DEVICE void load_early(Values<N>& v, At at) const {{{3} }}\n"
      "  template <int N> DEVICE void load_late(Values<N>& v, At at) const {{{4} }}\n"
      "  template <int N, class Acc> DEVICE auto apply(Acc acc, const Values<N>& v, int i) const {{\n"
      "    return {0}_maths::apply(acc{5});\n  }}\n}};\n",
      name, tensors, values, early, late, arguments);
  members_ += fmt::format("  {0}_type {0};\n", name);
}

void KernelSpec::stored_expression(std::string_view name, const Expr& expr, std::span<const Bound> operands) {
  expression(name, without_idle_casts(expr), maths_for(expr.type()), operands);
}

void KernelSpec::packed(std::string_view name, Packer packer, std::vector<size_t> replaces) {
  members_ += fmt::format("  const char* {};\n", name);
  words_.push_back({Word::Kind::packed, 0});
  packer_ = std::move(packer);
  replaced_ = std::move(replaces);
}

void KernelSpec::workspace(std::string_view name, const Dim& bytes) {
  members_ += fmt::format("  char* {};\n", name);
  words_.push_back({Word::Kind::workspace, 0});
  workspace_bytes_ = bytes;
}

void KernelSpec::fault_report(std::string_view name) {
  members_ += fmt::format("  FaultReport {};\n", name);
  words_.insert(words_.end(), {{Word::Kind::fault, 0}, {Word::Kind::layer, 0}});
}

std::string KernelSpec::source() const {
  if (words_.size() > kMaxWords) fail("a layer has {} kernel arguments, and at most {} fit", words_.size(), kMaxWords);
  return fmt::format(
      "#include \"codegen/kernel_spec.cuh\"\n{}struct Parameters {{\n{}  ByteRange next_weights;\n}};\n#include "
      "\"{}\"\n",
      declarations_, members_, skeleton_);
}

class SpecKernel : public WeightedKernel {
 public:
  SpecKernel(KernelSpec spec, const KernelRequest& request, const Device& device) : spec_(std::move(spec)) {
    for (const KernelSpec::Stage& stage : spec_.stages_) {
      functions_.push_back(device.function(request.code[0], stage.function));
    }
    if (spec_.packer_) {
      const Tensor packed = spec_.packer_(request.constants);
      packed_ = device.upload(packed.data(), packed.bytes());
      packed_bytes_ = packed.bytes();
      spec_.packer_ = {};
    }
  }

  void launch(const Launch& launch) const override {
    std::array<int64_t, kMaxWords + 2> words;  // NOLINT(cppcoreguidelines-pro-type-member-init)
    size_t count = 0;
    for (const KernelSpec::Word& word : spec_.words_) words[count++] = value_of(word, launch);
    const ByteRange next = next_weights(launch);
    words[count] = reinterpret_cast<int64_t>(next.data);
    words[count + 1] = static_cast<int64_t>(next.bytes);
    for (size_t i = 0; i < functions_.size(); ++i) {
      const KernelSpec::Stage& stage = spec_.stages_[i];
      const int64_t blocks = as_int(stage.blocks, launch.symbols);
      enqueue(launch, functions_[i], {{blocks, 1, 1}, stage.threads, stage.shared_bytes}, words);
    }
  }

  size_t workspace_bytes(Symbols symbols) const override { return spec_.workspace_bytes_.eval(symbols); }

  bool packs(size_t input) const override {
    const auto reads = [&](const KernelSpec::Word& word) {
      return word.kind == KernelSpec::Word::Kind::input && word.buffer == input;
    };
    return std::count(spec_.replaced_.begin(), spec_.replaced_.end(), input) > 0 &&
           std::none_of(spec_.words_.begin(), spec_.words_.end(), reads);
  }

  ByteRange weights(const Launch& /*launch*/) const override { return {packed_.get(), packed_bytes_}; }

 private:
  int64_t value_of(const KernelSpec::Word& word, const Launch& launch) const {
    const auto offset = [&](const void* base) {
      return reinterpret_cast<int64_t>(base) + word.value.eval(launch.symbols);
    };
    switch (word.kind) {
      using enum KernelSpec::Word::Kind;
      case size:
        return as_int(word.value, launch.symbols);
      case stride:
        return word.value.eval(launch.symbols);
      case input:
        return offset(launch.inputs[word.buffer]);
      case output:
        return offset(launch.outputs[word.buffer]);
      case packed:
        return offset(packed_.get());
      case workspace:
        return offset(launch.workspace);
      case fault:
        return offset(launch.fault);
      case layer:
        return launch.layer;
    }
    return 0;
  }

  KernelSpec spec_;
  std::vector<Function> functions_;
  std::shared_ptr<void> packed_;
  uint64_t packed_bytes_ = 0;
};

std::unique_ptr<Kernel> KernelSpec::kernel(const KernelRequest& request, const Device& device) && {
  return std::make_unique<SpecKernel>(std::move(*this), request, device);
}

}  // namespace camshaft::core::cuda
