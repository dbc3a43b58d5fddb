// A product, a norm of its rows and a product of that, in two launches (gemm/sm90/norm/norm.cuh).
#include <algorithm>

#include "backends/cuda/family.h"
#include "backends/cuda/gemm/sm90/choose.h"
#include "backends/cuda/gemm/sm90/kernel.h"
#include "backends/cuda/gemm/sm90/norm/norm_weights.h"
#include "backends/cuda/gemm/sm90/source.h"
#include "base/error.h"
#include "ops/reduce.h"

namespace camshaft::core::cuda {
namespace wgmma {
namespace {

constexpr size_t kWriter = 0, kNorm = 1, kReader = 2;
constexpr size_t kMostOperands = 16;

/// The two products, each with its link's numbering of operands.
struct Pair {
  Product writer, reader;
};

bool is_whole_matrix(const Operand& operand, const Operand& like) {
  return operand.dtype == like.dtype && operand.is_dense() && operand.offset == 0 &&
         operand.shape.back() == like.shape.back() && element_count(operand.shape) == element_count(like.shape);
}

bool is_foldable(const Link& link) {
  const Problem& layer = link.problem;
  const auto* norm = layer.op.as<ops::Norm>();
  if (norm == nullptr) return false;
  const Operand& x = layer.inputs[0];
  return (x.dtype == DType::f16 || x.dtype == DType::bf16) && norm->axes == Ints{std::ssize(x.shape) - 1} &&
         x.shape.back().is_static() && x.shape.back().divisible_by(8) && link.reads(0, kWriter) &&
         (layer.prologue.empty() || (layer.prologue.code().size() == 1 && layer.prologue.loads(0))) &&
         is_whole_matrix(x, x) && is_whole_matrix(layer.outputs[0], x) && is_affine(layer);
}

/// Whether it needs the norm's result, and its own weights, for the product and nothing else.
bool only_multiplies(const Link& reader) {
  for (size_t input = 1; input < reader.sources.size(); ++input) {
    if (reader.reads(input, kNorm)) return false;
  }
  return reader.reads(0, kNorm) && !reader.problem.epilogue.loads(0) && !reader.problem.epilogue.loads(1);
}

std::optional<Pair> pair_of(const Problem& chain) {
  const std::vector<Link>& links = chain.links;
  if (links.size() != 3 || !is_foldable(links[kNorm])) return std::nullopt;
  if (std::ranges::any_of(links, [](const Link& link) { return link.sources.size() > kMostOperands; }))
    return std::nullopt;
  std::optional<Product> writer = describe_layer(links[kWriter].problem),
                         reader = describe_layer(links[kReader].problem);
  if (!writer || !reader || writer->batch_axes > 0 || reader->batch_axes > 0) return std::nullopt;
  const Operand& x = links[kNorm].problem.inputs[0];
  const Source& source = reader->sources[0];
  if (writer->sources[0].groups > 1 || !is_whole_matrix(writer->epilogue.output, x) ||
      !is_whole_matrix(source.input, x) || source.window || source.groups > 1 || !has_known_weights(source) ||
      !only_multiplies(links[kReader])) {
    return std::nullopt;
  }
  return Pair{std::move(*writer), std::move(*reader)};
}

/// Gives the products their parts. The reader gets two more operands: the folded weights and their shift.
Pair folded(Pair pair, const Problem& chain) {
  const Link& norm = chain.links[kNorm];
  pair.writer.norm_part = NormPart::measure;
  pair.reader.norm_part = norm.output >= 0 ? NormPart::apply_and_store : NormPart::apply;
  Epilogue& epilogue = pair.reader.epilogue;
  Bound& weights = pair.reader.sources[0].weights;
  weights.strides = {1, 0, 0, weights.shape[0]}, weights.offset = 0, weights.index = epilogue.operands.size();
  epilogue.operands.push_back(weights);
  if (!may_shift(norm.problem)) return pair;

  Bound shift{{{epilogue.output.shape, Shape(epilogue.output.rank(), 0), 0}, DType::f32, true},
              epilogue.operands.size()};
  shift.strides.back() = 1;
  epilogue.operands.push_back(shift);
  // Loading it in the type of `acc` rounds nothing: both are held in FP32.
  Expr expr;
  epilogue.expr = expr.finish(expr.splice(epilogue.expr, [&](const Instruction& leaf) {
    const Reg value = expr.add(leaf);
    if (leaf.opcode != Opcode::acc) return value;
    return expr.apply(Opcode::add, value, expr.load(static_cast<int64_t>(shift.index), leaf.type));
  }));
  return pair;
}

/// The cheapest tactics that `alone` has, and that also suit it with its part in the norm.
std::vector<Tactic> candidates(const Product& alone, const Product& with_part, Symbols symbols, const Target& target) {
  constexpr size_t kMost = 6;
  std::vector<Tactic> tactics = choose_tactics(alone, symbols, target);
  std::erase_if(tactics, [&](const Tactic& tactic) {
    const Tiling tiling = Tiling::of(tactic);
    return tiling.has_halo != 0 || !make_config(with_part, tiling, target);
  });
  tactics.resize(std::min(tactics.size(), kMost));
  return tactics;
}

/// The microseconds for which tensor cores wait for statistics. Warpgroups that take turns wait only once.
double waiting(const Product& reader, const Tiling& tiling, Symbols symbols, const Target& target) {
  const Extent extent = make_config(reader, tiling, target).value().extent(symbols);
  const bool waits_once = tiling.form == Tiling::Form::ping_pong || extent.items == 0;
  const auto waits = static_cast<double>(waits_once ? 1 : ceil_div(extent.items, extent.clusters));
  return waits * tiling.row_tiles * (reader.norm_part == NormPart::apply ? 0.3 : 0.6);
}

std::vector<Tactic> tactics(const Problem& problem, Symbols symbols, const Target& target) {
  const std::optional<Pair> alone = target.has_wgmma() ? pair_of(problem) : std::nullopt;
  if (!alone) return {};
  const Pair pair = folded(*alone, problem);
  const std::vector<Tactic> writers = candidates(alone->writer, pair.writer, symbols, target);
  std::vector<Tactic> all;
  for (const Tactic& reader : candidates(alone->reader, pair.reader, symbols, target)) {
    const double reading = reader.cost + waiting(pair.reader, Tiling::of(reader), symbols, target);
    for (const Tactic& writer : writers) {
      Tactic& both = all.emplace_back();
      both.variant = writer.variant + "_then_" + reader.variant;
      both.cost = writer.cost + reading;
      Tiling::of(writer).store(both, 0);
      Tiling::of(reader).store(both, 1);
      both.parts = {"wgmma/" + writer.variant, "", "wgmma/" + reader.variant};
    }
  }
  std::ranges::stable_sort(all, {}, &Tactic::cost);
  return all;
}

struct Plans {
  GemmConfig writer, reader;
};

Plans plans_of(const Problem& problem, const Tactic& tactic, const Target& target) {
  const Pair pair = folded(pair_of(problem).value(), problem);
  const auto config = [&](const Product& product, size_t place) {
    return make_config(product, Tiling::of(tactic, place), target).value();
  };
  return {config(pair.writer, 0), config(pair.reader, 1)};
}

std::vector<std::string> sources(const Problem& problem, const Tactic& tactic, const Target& target) {
  const Plans configs = plans_of(problem, tactic, target);
  std::vector<std::string> texts = sources_of(configs.writer);
  texts.push_back(sources_of(configs.reader).at(0));
  return texts;
}

/// The workspace holds the rows' sums, the rows themselves unless they are an output, and the writer's own.
class PairKernel final : public WeightedKernel {
 public:
  PairKernel(const KernelRequest& request, const Device& device) : links_(request.problem.links) {
    Plans configs = plans_of(request.problem, request.tactic, device.target());
    const Problem& norm = links_[kNorm].problem;
    const auto& op = *norm.op.as<ops::Norm>();
    const auto blocks_along_row = [&](const GemmConfig& config) {
      return config.extent(request.symbols).column_tiles * config.tiling.split;
    };
    const int64_t length = norm.inputs[0].shape.back().value(), parts = blocks_along_row(configs.writer);
    sums_bytes_ = configs.writer.rows * round_up(parts, 2) * 8;
    rows_bytes_ = links_[kWriter].output < 0 ? configs.writer.rows * length * 2 : Dim(0);

    const Affine affine = affine_of(norm, links_[kNorm].constants(request.constants));
    std::vector<const Tensor*> constants = links_[kReader].constants(request.constants);
    const Bound original = describe_layer(links_[kReader].problem).value().sources[0].weights;
    const FoldedWeights weights = fold(affine, op.center, original, *constants[original.index]);
    constants.insert(constants.end(), {&weights.weights, &weights.shift});
    norm_.parts = static_cast<int>(parts), norm_.length = static_cast<int>(length), norm_.centers = op.center;
    norm_.epsilon = static_cast<float>(op.epsilon), norm_.unscale = weights.unscale;
    norm_.vectors_each = static_cast<int>(round_up(ceil_div(length / 8, blocks_along_row(configs.reader)), 4));
    if (links_[kNorm].output >= 0) upload(affine, device);

    const auto make = [&](GemmConfig& config, Constants known, std::span<const std::string_view> code) {
      return make_kernel(std::move(config), {request.problem, request.tactic, known, code, request.symbols}, device);
    };
    writer_ =
        make(configs.writer, links_[kWriter].constants(request.constants), request.code.first(request.code.size() - 1));
    reader_ = make(configs.reader, constants, request.code.last(1));
  }

  bool packs(size_t input) const override {
    for (size_t link = 0; link < links_.size(); ++link) {
      const std::vector<Link::Source>& sources = links_[link].sources;
      for (size_t i = 0; i < sources.size(); ++i) {
        if (sources[i].is_link || sources[i].index != input) continue;
        if (link == kNorm) return links_[kNorm].problem.inputs[i].constant;
        return link == kWriter ? writer_->packs(i) : i == 1 || reader_->packs(i);
      }
    }
    return false;
  }

  size_t workspace_bytes(Symbols symbols) const override {
    return aligned(sums_bytes_, symbols) + aligned(rows_bytes_, symbols) + writer_->workspace_bytes(symbols);
  }

  ByteRange weights(const Launch& launch) const override { return writer_->weights(launch); }

  void launch(const Launch& launch) const override {
    char* const spare_rows = static_cast<char*>(launch.workspace) + aligned(sums_bytes_, launch.symbols);
    const auto output_of = [&](size_t link) -> void* {
      return links_[link].output >= 0 ? launch.outputs[static_cast<size_t>(links_[link].output)] : spare_rows;
    };
    void* const rows = output_of(kWriter);
    NormArgs norm = norm_;
    norm.sums = static_cast<float*>(launch.workspace), norm.input = rows, norm.output = output_of(kNorm);
    const auto run = [&](const ProductKernel& kernel, size_t link, const Surroundings& around) {
      std::array<void*, kMostOperands> inputs = {};
      std::ranges::transform(links_[link].sources, inputs.begin(), [&](const Link::Source& source) {
        return source.is_link ? rows : launch.inputs[source.index];
      });
      void* const output = output_of(link);
      Launch part = launch;
      part.inputs = inputs, part.outputs = {&output, 1};
      part.workspace = spare_rows + aligned(rows_bytes_, launch.symbols);
      kernel.launch_amid(part, around);
    };
    // Each starts with the rows that the one before it wrote last, also from one pair to the next.
    run(*writer_, kWriter, {reader_->weights(launch), true, norm});
    run(*reader_, kReader, {next_weights(launch), false, norm});
  }

 private:
  static size_t aligned(const Dim& bytes, Symbols symbols) {
    return static_cast<size_t>(round_up(bytes.eval(symbols), 1024));
  }

  void upload(const Affine& affine, const Device& device) {
    std::vector<float> values(2 * affine.gain.size());
    for (size_t i = 0; i < affine.gain.size(); ++i)
      values[i + i / 8 * 8] = affine.gain[i], values[i + i / 8 * 8 + 8] = affine.shift[i];
    affine_ = device.upload(values.data(), values.size() * sizeof(float));
    norm_.affine = static_cast<const float*>(affine_.get());
  }

  std::vector<Link> links_;
  Dim sums_bytes_, rows_bytes_;
  NormArgs norm_ = {};
  std::shared_ptr<void> affine_;
  std::unique_ptr<ProductKernel> writer_, reader_;
};

std::unique_ptr<Kernel> kernel(const KernelRequest& request, const Device& device) {
  return std::make_unique<PairKernel>(request, device);
}

}  // namespace
}  // namespace wgmma

extern const Family wgmma_norms = {"wgmma_norm", wgmma::tactics, wgmma::sources, wgmma::kernel, nullptr, 3};

}  // namespace camshaft::core::cuda
