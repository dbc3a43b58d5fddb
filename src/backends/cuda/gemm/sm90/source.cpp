#include "backends/cuda/gemm/sm90/source.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>

#include "backends/cuda/codegen/print_expr.h"

namespace camshaft::core::cuda::wgmma {
namespace {

/// If `expr` ends by rounding and casting to an 8-bit integer, the part before that, which a saturating store
/// completes. Clamps that are tighter than the type's range are kept.
std::optional<Expr> before_rounding(Expr expr) {
  const Instruction cast = expr[expr.result()];
  if (cast.opcode != Opcode::cast || (cast.type != DType::i8 && cast.type != DType::u8) ||
      expr[cast.args[0]].type != DType::f32) {
    return std::nullopt;
  }
  const double highest = largest(cast.type), lowest = cast.type == DType::u8 ? 0 : -highest - 1;
  std::vector<std::pair<Opcode, double>> clamps;
  bool rounds = false;
  Reg value = cast.args[0];
  for (;; value = expr[value].args[0]) {
    const Instruction& step = expr[value];
    if (step.opcode == Opcode::round) {
      rounds = true;
      continue;
    }
    if (step.opcode == Opcode::relu) {
      if (lowest < 0) clamps.emplace(clamps.begin(), Opcode::max, 0);
      continue;
    }
    if ((step.opcode != Opcode::min && step.opcode != Opcode::max) || expr[step.args[1]].opcode != Opcode::constant)
      break;
    const double bound = expr[step.args[1]].real;
    if (bound != std::floor(bound)) break;
    const bool is_idle = step.opcode == Opcode::min ? bound >= highest : bound <= lowest;
    if (!is_idle) clamps.emplace(clamps.begin(), step.opcode, bound);
  }
  if (!rounds) return std::nullopt;
  for (const auto& [opcode, bound] : clamps) {
    // ptxas would merge a maximum with zero into the conversion, as an instruction that Hopper refuses to run.
    const double alike = opcode == Opcode::max && bound == 0 ? -0.25 : bound;
    value = expr.apply(opcode, value, expr.constant(DType::f32, alike));
  }
  return expr.finish(value);
}

/// `expr` with an integer operand, which it only casts to FP32, loaded as FP32.
Expr loading_wide(const Expr& expr, int64_t operand) {
  Expr wide;
  return wide.finish(wide.splice(expr, [&](const Instruction& leaf) {
    return leaf.opcode == Opcode::load && leaf.integer == operand ? wide.load(operand, DType::f32) : wide.add(leaf);
  }));
}

std::string print_operands(const OutputAccess& access) {
  std::string text;
  size_t per_column = 0, strided = 0;
  for (const OutputAccess::Kind kind : access.kinds) {
    if (kind == OutputAccess::Kind::per_column) {
      text += fmt::format(", PerColumn<{}>", per_column++);
    } else if (kind == OutputAccess::Kind::gate) {
      text += ", GateSums<kResultColumns / 2>";
    } else if (kind == OutputAccess::Kind::residual) {
      text += fmt::format(", Residual<{}>", type_name(access.residual->dtype));
    } else {
      const Bound& operand = access.strided[strided];
      const int width = operand.strides.back() == 0 ? 0 : moves_in_vectors(operand, 2) ? 2 : 1;
      const std::string arguments = fmt::format("{}, {}", strided++, type_name(operand.dtype));
      text += width == 0 && is_common_float(operand.dtype) ? fmt::format(", PerRow<{}>", arguments)
                                                           : fmt::format(", Strided<{}, {}>", arguments, width);
    }
  }
  return text;
}

std::string print_output(std::string_view name, const Epilogue& epilogue, const OutputAccess& access) {
  Expr expr = epilogue.expr;
  if (access.residual && is_integer(access.residual->dtype)) {
    const auto position =
        std::find(access.kinds.begin(), access.kinds.end(), OutputAccess::Kind::residual) - access.kinds.begin();
    expr = loading_wide(expr, loaded_operands(expr)[static_cast<size_t>(position)]);
  }
  return print_maths(fmt::format("{}Maths", name), expr) +
         fmt::format(
             "struct {0}Form {{\n"
             "  using Stored = {8};\n"
             "  static constexpr int kColumnOperands = {1}, kStrided = {2}, kRowAxes = {3}, kRun = {4}, kWidth = "
             "{10};\n"
             "  static constexpr int kAccumulators = kSecondGemmColumns / 2;\n"
             "  static constexpr bool kHasResidual = {5}, kIsStored = {6}, kStoresRuns = {9};\n"
             "}};\n"
             "using {0} = Fragment<{0}Form, {0}Maths{7}>;\n",
             name, access.per_column.size(), access.strided.size(), access.row_sizes.size(), access.run,
             access.loads_residual(), epilogue.is_stored(), print_operands(access), type_name(access.output.dtype),
             access.stores_runs, access.chunk_columns);
}

}  // namespace

std::string print_maths(std::string_view name, const Expr& expr) {
  const std::optional<Expr> unrounded = before_rounding(expr);
  return unrounded ? print_expr(name, *unrounded, Maths::stepped) : print_expr(name, expr, maths_for(expr.type()));
}

std::string print_wgmma(DType left, DType right, int columns, bool left_in_registers, bool transposes_right) {
  const auto spelling = [](DType type) {
    return type == DType::f32 ? "tf32" : type == DType::i8 ? "s8" : type == DType::f8e4m3 ? "e4m3" : type_name(type);
  };
  const bool is_real = is_float(left);
  const int count = columns / 2;
  std::string registers, outputs;
  for (int i = 0; i < count; ++i) {
    registers += fmt::format("{}%{}", i > 0 ? "," : "", i);
    outputs += fmt::format("{}\"+{}\"(d[{}])", i > 0 ? "," : "", is_real ? 'f' : 'r', i);
  }
  const std::string a = left_in_registers
                            ? fmt::format("{{%{},%{},%{},%{}}}", count + 2, count + 3, count + 4, count + 5)
                            : fmt::format("%{}", count + 2);
  // Floats take two signs, and 16-bit floats also say whether each operand in shared memory is transposed.
  std::string options = is_real ? ", 1, 1" : "";
  if (size_of(left) == 2) options += fmt::format("{}, {:d}", left_in_registers ? "" : ", 0", transposes_right);
  const std::string instruction =
      fmt::format("wgmma.mma_async.sync.aligned.m64n{}k{}.{}.{}.{}", columns, 32 / size_of(left),
                  is_real ? "f32" : "s32", spelling(left), spelling(right));
  return fmt::format(
      "DEVICE void wgmma({0} (&d)[{1}], {2}, u64 b, bool accumulate) {{\n"
      "  asm volatile(\"{{.reg .pred p; setp.ne.b32 p, %{1}, 0; {3} {{{4}}}, {5}, %{6}, p{7};}}\"\n"
      "               : {8} : \"r\"(int(accumulate)), \"l\"(b), {9});\n"
      "}}\n",
      is_real ? "f32" : "i32", count, left_in_registers ? "const u32 (&a)[4]" : "u64 a", instruction, registers, a,
      count + 1, options, outputs, left_in_registers ? R"("r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]))" : R"("l"(a))");
}

void declare_gemm(KernelSpec& spec, const GemmConfig& config) {
  const Tiling& tiling = config.tiling;
  const GemmDesc& gemm = config.gemm;
  spec.define_type("Element", gemm.element);
  spec.define_type("Accumulator", is_float(gemm.element) ? DType::f32 : DType::i32);
  spec.define("kGroups", tiling.groups());
  spec.define("kRowTiles", tiling.row_tiles);
  spec.define("kColumns", tiling.columns);
  spec.define("kResultColumns", config.result_columns());
  spec.define("kBandTiles", config.band_tiles);
  spec.define("kPingPong", tiling.form == Tiling::Form::ping_pong);
  spec.define("kRowBytes", config.row_bytes);
  spec.define("kStaged", tiling.is_staged);
  spec.define("kSplit", tiling.split);
  spec.define("kMulticast", tiling.multicast);
  spec.define("kMapsWeights", !config.mapped_weights.empty());
  spec.define("kHalo", tiling.has_halo);
  spec.define("kTapsAcross", config.halo ? config.inputs[0].window[0].taps : 1);
  spec.define("kPools", gemm.pools);
  spec.define("kVolume", config.inputs[0].window.size() == 3);
  spec.define("kSources", std::ssize(gemm.sources));
  spec.define("kSecondGemmColumns", config.second_gemm_columns);
  spec.define("kLongSums", config.has_long_sums);
  spec.define("kSplitsOperands", gemm.splits_operands());
  spec.define("kHandsOver", config.hands_over);
  spec.define("kShowsChunks", config.shows_chunks);
  spec.define("kFirstTile", config.first_tile);
  spec.define("kThreads", config.threads);
  spec.define("kBlocks", tiling.blocks);
  spec.define("kRegisters", config.registers);
  spec.define("kProducerRegisters", config.producer_registers);
  spec.declare_global(
      fmt::format("constexpr NormPart kNormPart = NormPart({});\n", static_cast<int>(config.norm_part)));
  spec.declare_global(cluster_macro(tiling.cluster()));
  spec.declare_global(print_wgmma(gemm.element, gemm.sources[0].weights.dtype, tiling.columns, gemm.splits_operands()));
  spec.declare_global(print_output("First", gemm.epilogue, config.output));
  spec.define("kHasShortcut", config.shortcut.has_value());
  spec.declare_global(config.shortcut ? print_output("Shortcut", *gemm.shortcut, *config.shortcut)
                                      : "using Shortcut = First;\n");
  if (!config.second_gemm) return spec.declare_global("using Second = First;\n");
  const Source& source = gemm.second_gemm->source;
  spec.declare_global(print_wgmma(source.input.dtype, source.weights.dtype, config.second_gemm_columns, true));
  spec.declare_global(print_output("Second", gemm.second_gemm->epilogue, *config.second_gemm));
}

}  // namespace camshaft::core::cuda::wgmma
