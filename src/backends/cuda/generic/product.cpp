// MatMul, Conv, ConvTranspose and Pool on ordinary ALUs, for every type and stride.
#include <algorithm>
#include <cmath>

#include "backends/cuda/codegen/expr_edits.h"
#include "backends/cuda/codegen/print_expr.h"
#include "backends/cuda/codegen/step.h"
#include "base/error.h"
#include "ops/conv.h"
#include "ops/matmul.h"
#include "runtime/preprocessing.h"

namespace camshaft::core::cuda {
namespace {

constexpr int kTileDepth = 16, kQuad = 4;
constexpr int64_t kLongestPlainSum = 4608;

/// An input whose windows are the rows of a matrix.
struct Windows {
  ops::Window window;
  Shape taps;
  Dim channels;  ///< In a group.
  bool transposed = false;
};

/// Adds the `Patches` of an input.
std::string patches(Step& step, size_t input, const Operand& image, const Operand& output, const Windows& windows,
                    int width) {
  const ops::Window& window = windows.window;
  step.pointer(BufferRef::input(input), image.offset * static_cast<int64_t>(size_of(image.dtype)));
  step.numbers({image.strides[0], image.strides.back() * windows.channels, image.strides.back()});
  step.divisors({windows.channels});
  for (size_t i = 0; i < window.rank(); ++i) {
    step.divisors({output.shape[i + 1], windows.taps[i], window.strides[i]});
    step.numbers({window.dilations[i], window.before[i], window.after[i], image.shape[i + 1], image.strides[i + 1]});
    step.counts_to((image.shape[i + 1] + output.shape[i + 1]) * window.strides[i] +
                   windows.taps[i] * window.dilations[i]);
  }
  return instance("Patches", {std::string(type_name(image.dtype)), text(width),
                              text(static_cast<int64_t>(window.rank())), flag(windows.transposed)});
}

/// The widest vector of channels, up to `most`, that lies in line in an image.
int channel_vector(const Operand& image, int most) {
  const size_t last = image.rank() - 1;
  return widest_vector(image, {{axis_range(0, last), axis_range(last, last + 1)}, 1}, most);
}

void split_axis(View& view, size_t axis, const Dim& outer, const Dim& inner) {
  const auto at = static_cast<ptrdiff_t>(axis);
  view.strides.insert(view.strides.begin() + at, outer == 1 ? Dim(0) : view.strides[axis] * inner);
  view.shape.insert(view.shape.begin() + at, outer);
  view.shape[axis + 1] = inner;
  if (inner == 1) view.strides[axis + 1] = 0;
}

/// A layer as a batch of matrix products. See generic/product.cuh.
struct Product {
  /// A convolution has its output channels split into groups, in the weights, the output and the epilogue's operands.
  Problem problem;
  std::vector<Ints> left, right, out;
  /// In place of `left`.
  std::optional<Windows> windows;
  /// Set if `problem` is the second link of this chain, whose first is an image's preprocessing.
  const Problem* chain = nullptr;
  bool keeps_narrow = true;

  Dim batches() const { return positions(problem.outputs[0], out[0]); }
  Dim rows() const { return positions(problem.outputs[0], out[1]); }
  Dim columns() const { return positions(problem.outputs[0], out[2]); }
  Dim depth() const { return positions(problem.inputs[1], right[2]); }
  DType result() const { return ops::product_type(problem.inputs[0].dtype, problem.inputs[1].dtype); }
  /// Whether one of `parts` parts of the depth may be too long for a plain FP32 sum.
  bool is_long(int parts) const { return is_float(result()) && depth().upper() / parts > kLongestPlainSum; }
};

Product matmul_product(const Problem& problem) {
  const auto rank = static_cast<int64_t>(problem.outputs[0].rank());
  Ints batch, rows;  // A batch axis that shares its right factor makes more rows.
  for (int64_t axis = 0; axis < rank - 2; ++axis) (problem.inputs[1].strides[axis] == 0 ? rows : batch).push_back(axis);
  rows.push_back(rank - 2);
  return {problem, {batch, rows, {rank - 1}}, {batch, {rank - 1}, {rank - 2}}, {batch, rows, {rank - 1}}};
}

Product conv_product(const Problem& problem, const ops::Window& window, int64_t groups, bool transposed) {
  const Shape& filter = problem.inputs[1].shape;
  const size_t last = filter.size() - 1;
  const Dim columns = floor_div(filter[0], groups);
  Product product{problem,
                  {},
                  {{0}, {1}, axis_range(2, last + 2)},
                  {axis_range(last, last + 1), axis_range(0, last), axis_range(last + 1, last + 2)},
                  Windows{window, Shape(filter.begin() + 1, filter.end() - 1), filter.back(), transposed}};
  split_axis(product.problem.inputs[1], 0, groups, columns);
  split_axis(product.problem.outputs[0], last, groups, columns);
  for (size_t input = 2; input < problem.inputs.size(); ++input)
    split_axis(product.problem.inputs[input], last, groups, columns);
  return product;
}

std::optional<Product> product_of(const Problem& problem) {
  if (problem.op.is<ops::MatMul>()) return matmul_product(problem);
  if (const auto* conv = problem.op.as<ops::Conv>()) return conv_product(problem, conv->window, conv->groups, false);
  if (const auto* conv = problem.op.as<ops::ConvTranspose>())
    return conv_product(problem, conv->window, conv->groups, true);
  // Tensor cores take the other types.
  if (problem.links.size() != 2 || !find_preprocessing(problem) ||
      problem.links[1].problem.inputs[0].dtype != DType::f32)
    return std::nullopt;
  std::optional<Product> product = product_of(problem.links[1].problem);
  if (product) product->chain = &problem;
  return product;
}

Step step_of(const Product& product) {
  Step step(product.chain != nullptr ? *product.chain : product.problem);
  if (product.chain != nullptr) step.read_as(product.chain->links[1]);
  if (product.keeps_narrow) step.keep_narrow();
  return step;
}

std::string preprocessed_patches(Step& step, const Product& product, const Windows& windows) {
  const Link& link = product.chain->links[0];
  const auto [image, load] = find_preprocessing(*product.chain).value();
  step.read_as(link);
  std::string type =
      instance("Preprocessed",
               {patches(step, image, link.problem.inputs[image], product.problem.outputs[0], windows, 1),
                step.formula(with_acc_at(link.problem.epilogue, load), link.problem.inputs, {{Ints{3}}}, DType::f32)});
  step.read_as(product.chain->links[1]);
  return type;
}

/// How a factor is read: in vectors along depth, or along rows.
struct Reading {
  bool along_depth = true;
  int width = 1;
};

Reading best_reading(const Product& product, size_t input) {
  const Operand& operand = product.problem.inputs[input];
  if (input == 0 && product.windows) {
    int width = channel_vector(operand, product.chain != nullptr ? 1 : kQuad);
    while (!product.windows->channels.divisible_by(width)) width /= 2;
    return {true, width};
  }
  const std::vector<Ints>& groups = input == 0 ? product.left : product.right;
  const bool along_depth = !has_fastest_axis(operand, groups[1]);
  return {along_depth, widest_vector(operand, {groups, along_depth ? 2u : 1u}, kQuad)};
}

std::string factor(Step& step, const Product& product, size_t input, Reading reading) {
  if (input == 0 && product.windows) {
    if (product.chain != nullptr) return preprocessed_patches(step, product, *product.windows);
    return patches(step, 0, product.problem.inputs[0], product.problem.outputs[0], *product.windows, reading.width);
  }
  const Layout layout{input == 0 ? product.left : product.right, reading.along_depth ? 2u : 1u, reading.width};
  return instance("Matrix", {step.strided(BufferRef::input(input), product.problem.inputs[input], layout)});
}

struct Tile {
  int rows, columns, row_quads, column_quads;
  /// The share of the GPU's FP32 peak that it reaches on a large product.
  double efficiency;

  int threads() const { return rows * columns / (row_quads * column_quads * kQuad * kQuad); }
};
/// The first is the plain one.
constexpr Tile kTiles[] = {{64, 64, 1, 1, 0.5},   {128, 128, 2, 2, 0.67}, {128, 64, 2, 2, 0.66},
                           {64, 128, 2, 2, 0.67}, {128, 64, 2, 1, 0.61},  {64, 64, 2, 1, 0.61},
                           {128, 32, 1, 1, 0.46}, {32, 64, 1, 1, 0.46},   {16, 64, 1, 1, 0.32}};

enum Knob { kTile, kParts };
constexpr int kDirect = -1;

Layout out_layout(const Product& product) {
  return {product.out, 2, product.columns().divisible_by(kQuad) ? kQuad : 1};
}

Step sum_of_parts(const Product& product, int parts) {
  Step step = step_of(product);
  const Layout layout = out_layout(product);
  const Dim count = element_count(product.problem.outputs[0].shape);
  step.pointer(BufferRef::workspace());
  const std::string type =
      instance("SumOfParts", {step.sink(product.problem, layout), std::string(type_name(product.result()))});
  step.numbers({parts, count});
  step.divisors({product.columns(), product.rows()});
  return step.finish("generic/product.cuh", type, Step::thread_each(floor_div(count, layout.width)));
}

StepList tiled_program(const Product& product, const Tile& tile, int parts) {
  const DType wide = widened(product.result());
  const Operand partials{View::dense({product.batches() * parts, product.rows(), product.columns()}), wide};
  const Reading left = best_reading(product, 0), right = best_reading(product, 1);
  const Layout layout = out_layout(product);
  Step step = step_of(product);
  step.counts_to(element_count(partials.shape));
  const std::string type = instance(
      "TiledProduct",
      {factor(step, product, 0, left), factor(step, product, 1, right),
       parts == 1 ? step.sink(product.problem, layout)
                  : step.sink(bare_acc(wide), {}, BufferRef::workspace(), partials, {{{0}, {1}, {2}}, 2, layout.width}),
       std::string(type_name(product.result())), text(tile.rows), text(tile.columns), text(tile.row_quads),
       text(tile.column_quads), flag(left.along_depth), flag(right.along_depth), flag(product.is_long(parts))});
  const Dim row_tiles = ceil_div(product.rows(), Dim(tile.rows)),
            column_tiles = ceil_div(product.columns(), Dim(tile.columns));
  step.numbers({product.rows(), product.columns(), product.depth(),
                ceil_div(product.depth(), Dim(parts * kTileDepth)) * kTileDepth});
  step.divisors({column_tiles, row_tiles, product.batches()});
  const int resident = tile.row_quads * tile.column_quads > 1 ? (tile.threads() > 128 ? 2 : 3) : 0;
  StepList program{{step.finish("generic/product.cuh", type,
                                {row_tiles * column_tiles * product.batches() * parts, tile.threads(), resident})}};
  if (parts > 1) {
    program.steps.push_back(sum_of_parts(product, parts));
    program.workspace_bytes = element_count(partials.shape) * static_cast<int64_t>(size_of(wide));
  }
  return program;
}

StepList direct_program(const Product& product) {
  const Reading left = best_reading(product, 0), reading{true, left.along_depth ? left.width : 1};
  const Dim count = element_count(product.problem.outputs[0].shape);
  Step step = step_of(product);
  const std::string type =
      instance("DirectProduct", {factor(step, product, 0, reading), factor(step, product, 1, reading),
                                 step.sink(product.problem, {product.out}), std::string(type_name(product.result())),
                                 flag(product.is_long(1))});
  step.numbers({count, product.depth()});
  step.divisors({product.columns(), product.batches()});
  return {{step.finish("generic/product.cuh", type, Step::thread_each(count))}};
}

StepList product_program(const Problem& problem, const Tactic& tactic) {
  Product product = product_of(problem).value();
  const int tile = tactic.knobs[kTile];
  StepList program =
      tile == kDirect ? direct_program(product) : tiled_program(product, kTiles[tile], tactic.knobs[kParts]);
  if (std::ranges::all_of(program.steps, &Step::always_fits)) return program;
  // 64-bit positions make the large tiles spill, so only tensors that need them get them, with the plain tile.
  product.keeps_narrow = false;
  program.wide_steps = (tile == kDirect ? direct_program(product) : tiled_program(product, kTiles[0], 1)).steps;
  return program;
}

struct Sizes {
  int64_t batches, rows, columns, depth;

  double results() const { return static_cast<double>(batches * rows * columns); }
  int64_t tiles(const Tile& tile) const {
    return batches * ceil_div(rows, tile.rows) * ceil_div(columns, tile.columns);
  }
};

/// The microseconds of arithmetic on the busiest multiprocessor, which needs about eight warps to hide its waits.
double tiled_cost(const Sizes& sizes, const Tile& tile, int parts, const Target& target) {
  const auto blocks = static_cast<double>(ceil_div(sizes.tiles(tile) * parts, target.multiprocessors));
  const auto depth = static_cast<double>(round_up(ceil_div(sizes.depth, parts), kTileDepth) + 2 * kTileDepth);
  const double peak = target.fp32_flops_per_microsecond / target.multiprocessors;
  const double busy = blocks * 2 * tile.rows * tile.columns * depth / (peak * tile.efficiency);
  const double waiting = depth / kTileDepth * 0.45;
  const double summing = parts > 1 ? kLaunchCost + sizes.results() * parts * 8 / target.bytes_per_microsecond : 0;
  return std::hypot(busy, waiting) + summing;
}

std::vector<Tactic> product_tactics(const Problem& problem, Symbols symbols, const Target& target) {
  const std::optional<Product> product = product_of(problem);
  if (!product) return {};
  const Sizes sizes{product->batches().eval(symbols), product->rows().eval(symbols), product->columns().eval(symbols),
                    product->depth().eval(symbols)};
  const double memory = streaming_cost(problem, symbols, target, 1);
  const auto tiled = [&](int index, int parts) {
    const Tile& tile = kTiles[index];
    return Tactic{.variant = fmt::format("{}x{}_threads{}{}", tile.rows, tile.columns, tile.threads(),
                                         parts > 1 ? "_split" + text(parts) : ""),
                  .cost = memory + tiled_cost(sizes, tile, parts, target),
                  .knobs = {index, parts}};
  };
  const auto cheaper = [](const Tactic& a, const Tactic& b) { return a.cost < b.cost; };

  const bool narrow = sizes.columns <= 8;
  std::vector<Tactic> tactics = {tiled(0, 1)};
  if (narrow) {
    const double each = sizes.results() * 60 / target.fp32_flops_per_microsecond + 0.05;
    tactics[0] = {.variant = "direct", .cost = memory + each * static_cast<double>(sizes.depth), .knobs = {kDirect}};
  }
  tactics[0].trusted = product->chain == nullptr;

  // Large tiles of 8-byte sums would not fit in registers or shared memory.
  const int tile_count = size_of(product->result()) == 8 ? 1 : static_cast<int>(std::size(kTiles));
  std::vector<Tactic> rivals;
  for (int index = 0; index < tile_count; ++index) {
    Tactic best = tiled(index, 1);
    for (const int parts : {2, 3, 4, 6, 8, 12, 16, 32, 64, 128, 256, 512, 1024})
      best = std::min(best, tiled(index, parts), cheaper);
    if (best.variant != tactics[0].variant && best.cost < 1.3 * tactics[0].cost) rivals.push_back(best);
  }
  std::stable_sort(rivals.begin(), rivals.end(), cheaper);
  // Tensor cores take most narrow types, so those are not worth much compiling.
  rivals.resize(std::min<size_t>(rivals.size(), product->problem.inputs[0].dtype == DType::f32 ? 5 : 1));
  tactics.insert(tactics.end(), rivals.begin(), rivals.end());
  return tactics;
}

std::vector<Tactic> pooling_tactics(const Problem& problem, Symbols symbols, const Target& target) {
  return problem.op.is<ops::Pool>() ? only_tactic(problem, symbols, target) : std::vector<Tactic>{};
}

StepList pooling_program(const Problem& problem, const Tactic& /*tactic*/) {
  constexpr const char* kKinds[] = {"kPoolMax", "kPoolMean", "kPoolMeanWithPadding"};
  const ops::Pool& pool = *problem.op.as<ops::Pool>();
  const Operand &image = problem.inputs[0], &output = problem.outputs[0];
  const size_t last = output.rank() - 1;
  const int width = channel_vector(image, std::min<int>(8, static_cast<int>(16 / size_of(image.dtype))));
  const Dim count = element_count(output.shape);
  Step step(problem);
  const std::string type =
      instance("Pooling", {patches(step, 0, image, output, {pool.window, shape_of(pool.taps), 1}, width),
                           step.sink(problem, {{axis_range(0, last), axis_range(last, last + 1)}, 1, width}),
                           kKinds[static_cast<size_t>(pool.kind)]});
  step.numbers({count, product(pool.taps)});
  step.divisors({output.shape.back()});
  return {{step.finish("generic/product.cuh", type, Step::thread_each(floor_div(count, width)))}};
}

}  // namespace

extern const Family product_family = step_family<product_program>("product", product_tactics, 2);
extern const Family pooling_family = step_family<pooling_program>("pooling", pooling_tactics);

}  // namespace camshaft::core::cuda
