#include "backends/cuda/tactics/wgmma_source.h"

#include <fmt/core.h>

#include "backends/cuda/print_expr.h"

namespace camshaft::core::cuda::wgmma {
namespace {

/// Whether every run of `width` columns that starts at a multiple of it can move as one vector.
bool moves_in_vectors(const Operand& operand, int64_t width) {
  return has_aligned_rows(operand, width) && operand.shape.back().divisible_by(width);
}

std::string print_operands(const OutputAccess& access) {
  std::string text;
  size_t per_column = 0, strided = 0;
  for (const OutputAccess::Kind kind : access.kinds) {
    if (kind == OutputAccess::Kind::per_column) {
      text += fmt::format(", PerColumn<{}>", per_column++);
    } else if (kind == OutputAccess::Kind::residual) {
      text += fmt::format(", Residual<{}>", type_name(access.residual->dtype));
    } else {
      const Bound& operand = access.strided[strided];
      const int width = operand.strides.back() == 0 ? 0 : moves_in_vectors(operand, 2) ? 2 : 1;
      text += fmt::format(", Strided<{}, {}, {}>", strided++, type_name(operand.dtype), width);
    }
  }
  return text;
}

std::string print_output(std::string_view name, const Plan& plan, const Finish& finish, const OutputAccess& access) {
  const Bound& output = access.output;
  const bool is_half = output.dtype == DType::f16 || output.dtype == DType::bf16;
  // A staged kernel does not use it, so all of them take one value and share their code.
  const int store_width = plan.tiling.is_staged != 0 || (is_half && moves_in_vectors(output, 4)) ? 4
                          : moves_in_vectors(output, 2)                                          ? 2
                                                                                                 : 1;
  return print_expr(fmt::format("{}Maths", name), finish.expr, maths_for(output.dtype)) +
         fmt::format(
             "struct {0}Form {{\n"
             "  static constexpr int kColumnOperands = {1}, kStrided = {2}, kRowAxes = {3}, kStoreWidth = {4};\n"
             "  static constexpr int kAccumulators = kFollowerColumns / 2;\n"
             "  static constexpr bool kHasResidual = {5}, kIsStored = {6};\n"
             "}};\n"
             "using {0} = Fragment<{0}Form, {0}Maths{7}>;\n",
             name, access.per_column.size(), access.strided.size(), access.row_sizes.size(), store_width,
             access.residual.has_value(), finish.is_stored, print_operands(access));
}

}  // namespace

std::string print_wgmma(DType element, int columns, bool left_in_registers) {
  const int count = columns / 2;
  std::string registers, outputs;
  for (int i = 0; i < count; ++i) {
    registers += fmt::format("{}%{}", i > 0 ? "," : "", i);
    outputs += fmt::format("{}\"+f\"(d[{}])", i > 0 ? "," : "", i);
  }
  const bool is_tf32 = element == DType::f32;
  const std::string left = left_in_registers
                               ? fmt::format("{{%{},%{},%{},%{}}}", count + 2, count + 3, count + 4, count + 5)
                               : fmt::format("%{}", count + 2);
  return fmt::format(
      "DEVICE void wgmma(f32 (&d)[{0}], {1}, u64 b, bool accumulate) {{\n"
      "  asm volatile(\"{{.reg .pred p; setp.ne.b32 p, %{0}, 0; "
      "wgmma.mma_async.sync.aligned.m64n{2}k{3}.f32.{4}.{4}\"\n"
      "               \" {{{5}}}, {6}, %{7}, p, 1, 1{8};}}\"\n"
      "               : {9} : \"r\"(int(accumulate)), \"l\"(b), {10});\n"
      "}}\n",
      count, left_in_registers ? "const u32 (&a)[4]" : "u64 a", columns, is_tf32 ? 8 : 16,
      is_tf32 ? "tf32" : type_name(element), registers, left, count + 1,
      is_tf32             ? ""
      : left_in_registers ? ", 0"
                          : ", 0, 0",
      outputs, left_in_registers ? R"("r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]))" : R"("l"(a))");
}

std::string product_source(const Plan& plan) {
  const Tiling& tiling = plan.tiling;
  const Product& product = plan.product;
  std::string text = fmt::format(
      "#include \"wgmma_epilogue.cuh\"\n"
      "using Element = {};\n"
      "constexpr int kGroups = {}, kRowTiles = {}, kColumns = {}, kRowBytes = {}, kSplit = {}, kMulticast = {};\n"
      "constexpr int kTapsAcross = {}, kSources = {}, kFollowerColumns = {};\n"
      "constexpr int kThreads = {}, kBlocks = {}, kRegisters = {}, kHelperRegisters = {};\n"
      "constexpr bool kPingPong = {}, kStaged = {}, kHalo = {};\n",
      type_name(product.element), tiling.groups(), tiling.row_tiles, tiling.columns, plan.row_bytes, tiling.split,
      tiling.multicast, plan.halo ? plan.inputs[0].window[0].taps : 1, product.sources.size(), plan.follower_columns,
      plan.threads, tiling.blocks, plan.registers, plan.helper_registers, tiling.form == Tiling::Form::ping_pong,
      tiling.is_staged, tiling.has_halo);
  text += print_wgmma(product.element, tiling.columns, false);
  text += print_output("First", plan, product.finish, plan.output);
  if (plan.follower) {
    text += print_wgmma(product.element, plan.follower_columns, true);
    text += print_output("Second", plan, product.follower->finish, *plan.follower);
  } else {
    text += "using Second = First;\n";
  }
  return text + "#include \"wgmma_product.cuh\"\n";
}

std::string gather_source(DType from, DType element) {
  return fmt::format("#include \"types.cuh\"\nusing From = {};\nusing Element = {};\n#include \"wgmma_gather.cuh\"\n",
                     type_name(from), type_name(element));
}

}  // namespace camshaft::core::cuda::wgmma
