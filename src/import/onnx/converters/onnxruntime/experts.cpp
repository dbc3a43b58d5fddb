// The tokens are sorted by expert, and each expert's share goes through ordinary products. So an expert that no token
// chose costs nothing, and the host waits to read the shares' sizes.
#include "import/onnx/converters/onnxruntime/experts.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <functional>

#include "import/onnx/converters/onnxruntime/prepacked.h"
#include "import/onnx/converters/tables.h"

namespace camshaft::core::onnx {
namespace {

/// A matrix of each expert. The first and third read a token, and the second gives the result.
enum Projection : uint8_t { kFirst, kSecond, kThird };

/// Applies one expert's matrix and bias.
using Project = std::function<Array(const Array& x, Projection which, int64_t expert)>;

/// For each token, the experts that it goes to and their weights, as [tokens, k].
struct Routes {
  Array experts, weights;
};

/// Phi-3.5-MoE's rule: each of two choices competes only with the logits that are nearly as large.
Array sparse_mixer_weights(const Array& logits, const Array& best, const Array& experts) {
  constexpr double kMargin = 0.02;
  const Array rivals = logits.unsqueeze({1});
  const Array chosen = best.unsqueeze({2});
  const Array is_far = chosen - rivals > maximum(abs(rivals), chosen) * kMargin;
  const Array is_first_choice = equal(iota(logits.builder(), logits.size(1)), experts.slice(1, 0, 1)).unsqueeze({1});
  const Array is_taken = is_first_choice & (iota(logits.builder(), 2).along(1, 3) > 0);
  return 1 / where(is_far | is_taken, 0, exp(rivals - chosen)).sum({2}).squeeze({2});
}

/// `given_weights` may be empty.
Routes route(Call& c, const Array& logits, const Array& given_weights) {
  const int64_t k = c.positive("k", 1);
  const bool normalizes = c.flag("normalize_routing_weights");
  const Arrays best = add(c.b, ops::TopK{1, k}, {logits});
  const Array& experts = best[1];
  if (c.flag("use_sparse_mixer")) {
    if (k != 2 || given_weights) fail("the sparse mixer needs k = 2, and takes no router_weights");
    return {experts, sparse_mixer_weights(logits, best[0], experts)};
  }
  const Array all = given_weights ? given_weights.wide() : logits.through(ops::Softmax{{1}});
  const Array weights = gather(all, {0, experts}, experts.shape());
  if (!normalizes) return {experts, weights};
  const Array total = weights.sum({1});
  return {experts, where(equal(total, 0), weights, weights / total)};
}

/// An expert's activation, between its products.
class Activation {
 public:
  Activation(Call& c, bool has_third)
      : kind_(c.choice("activation_type", {"relu", "gelu", "silu", "identity", "relu2", "swiglu", "geglu"})),
        fusion_(c.integer("swiglu_fusion", 0)),
        has_third_(has_third),
        alpha_(c.real("activation_alpha", 1)),
        beta_(c.real("activation_beta", 0)),
        limit_(c.real("swiglu_limit", INFINITY)),
        limits_last_(c.flag("swiglu_limit_after_activation")) {
    if (fusion_ < 0 || fusion_ > 2) fail("swiglu_fusion must be 0, 1 or 2, but is {}", fusion_);
    if (kind_.ends_with("glu") && has_third == (fusion_ != 0))
      fail("{} needs either fc3's weights or a swiglu_fusion of 1 or 2", kind_);
  }

  /// Whether the first matrix holds the third too.
  bool is_fused() const { return kind_.ends_with("glu") && !has_third_; }

  Array hidden(const Project& project, const Array& x, int64_t expert) const {
    const Array first = project(x, kFirst, expert);
    if (has_third_) return gated(first, project(x, kThird, expert));
    if (!is_fused()) return plain(first);
    const Dim width = floor_div(first.size(1), 2);
    if (fusion_ == 1) return gated(first.slice(1, 0, width, 2), first.slice(1, 1, width, 2));
    return gated(first.slice(1, 0, width), first.slice(1, width, width));
  }

 private:
  Array plain(const Array& x) const {
    if (kind_ == "identity") return x;
    if (kind_ == "silu") return x.apply(Opcode::silu);
    if (kind_ == "gelu" || kind_ == "geglu") return x.apply(Opcode::gelu_tanh);
    const Array positive = x.apply(Opcode::relu);
    return kind_ == "relu2" ? positive * positive : positive;
  }

  Array gated(Array gate, Array linear) const {
    if (kind_ != "swiglu") return plain(gate) * linear;
    const bool is_limited = std::isfinite(limit_);
    if (is_limited) linear = clamp(linear, -limit_, limit_);
    if (is_limited && !limits_last_) gate = minimum(gate, limit_);
    gate = gate * scaled(gate, alpha_).apply(Opcode::sigmoid);
    if (is_limited && limits_last_) gate = minimum(gate, limit_);
    return gate * (linear + beta_);
  }

  std::string_view kind_;
  int64_t fusion_;
  bool has_third_;
  double alpha_, beta_, limit_;
  bool limits_last_;
};

/// The sizes of every expert's matrices. Older files declare the matrices transposed, with the same contents.
struct Sizes {
  int64_t experts, hidden, inner, first_columns;

  /// `second` holds the second matrices, with `pack` weights in each element.
  Sizes(Call& c, const Activation& activation, const Array& second, int64_t pack)
      : experts(c.known_size(second.require_rank("fc2's weights", 3).size(0), "the number of experts")),
        hidden(c.known_size(c[0].require_rank("the input", 2, 3).size(-1), "the hidden size")) {
    if (experts == 0 || hidden == 0) fail("the number of experts and the hidden size must be positive");
    inner = c.known_size(second.count(), "the size of fc2's weights") * pack / (experts * hidden);
    first_columns = activation.is_fused() ? 2 * inner : inner;
  }

  int64_t depth(Projection which) const { return which == kSecond ? inner : hidden; }
  int64_t columns(Projection which) const {
    if (which == kFirst) return first_columns;
    return which == kSecond ? hidden : inner;
  }
};

Array mix(Call& c, const Sizes& sizes, const Activation& activation, const Project& project, const Array& given) {
  const Dim tokens = element_count(c[0].sizes(0, c[0].rank() - 1));
  const Shape by_expert = {tokens, sizes.experts};
  require_equal(c.b, c[1].size(-1), sizes.experts, "the number of router logits");
  const Routes routes = route(c, c[1].reshape(by_expert).wide(), given ? given.reshape(by_expert) : given);
  const Dim& k = routes.experts.size(1);

  // A counting sort of the pairs of a token and an expert.
  const Array chosen = routes.experts.flatten();
  const Array is_chosen = equal(chosen.unsqueeze({1}), iota(c.b, sizes.experts)).cast(DType::i32).stored();
  const Array counts = is_chosen.sum({0}).flatten();
  const Array starts = counts.through(ops::Cumulative{.exclusive = true});
  const Array earlier = gather(is_chosen.through(ops::Cumulative{.exclusive = true}), {0, chosen}, chosen.shape());
  const Array places = (starts.take(chosen, 0) + earlier).stored();
  const Array owners = (iota(c.b, chosen.size(0)) / k).cast(DType::i32).stored();
  const Array sorted = c[0].reshape({tokens, sizes.hidden}).take(scatter_unique(owners, {places}, owners), 0);

  // The starts are read too. As sums of the counts, each run's checks would take time quadratic in the experts.
  const Shape spans = c.dims(stack({starts, counts}, 1), 0, chosen.size(0).upper());
  Arrays results;
  for (int64_t expert = 0; expert < sizes.experts; ++expert) {
    const Array share = sorted.slice(0, spans[2 * expert], spans[2 * expert + 1]);
    results.push_back(project(activation.hidden(project, share, expert), kSecond, expert));
  }
  const Array by_token = concat(results, 0).take(places.reshape({tokens, k}), 0);
  return (by_token.wide() * routes.weights.unsqueeze({2})).sum({1}).cast(c[0].dtype()).reshape(c[0].shape());
}

/// An expert's part of an optional input.
Array part_of(Call& c, size_t input, const Sizes& sizes, int64_t expert) {
  if (!c.has(input)) return {};
  require_equal(c.b, c[input].size(0), sizes.experts, "the number of experts");
  return c[input].at(0, expert);
}

/// By default a file does not say whether its weights are prepacked: each provider assumes its own layout.
bool is_prepacked(Call& c, const Sizes& sizes, int64_t bits) {
  const int64_t stated = c.integer("weights_prepacked", -1);
  if (stated != -1) return stated != 0;
  const bool suits_cuda = size_of(c[0].dtype()) == 2 && can_be_prepacked(sizes.hidden, sizes.inner, bits) &&
                          can_be_prepacked(sizes.inner, sizes.hidden, bits);
  if (!suits_cuda) return false;
  // Only the CUDA quantiser declares its matrices transposed.
  if (c[2].size(1) != sizes.first_columns || c[5].size(1) != sizes.hidden) return true;
  fail(
      "the file does not say how its experts' weights are arranged; set the node's weights_prepacked to 1 if it was "
      "made for the CUDA provider, and else to 0");
}

/// One zero point in each byte, from a vector that packs them.
Array spread_zero_points(const Array& bytes, int64_t bits, int64_t count) {
  Arrays fields;
  for (int64_t shift = 0; shift < 8; shift += bits) fields.push_back(bytes / (1 << shift));
  return stack(fields, 1).flatten().slice(0, 0, count);
}

}  // namespace

Results mixture_of_experts(Call& c) {
  const Activation activation(c, c.has(6));
  const Sizes sizes(c, activation, c[4], 1);
  const auto project = [&](const Array& x, Projection which, int64_t expert) {
    const size_t first = 2 + 2 * which;
    const Array weights = part_of(c, first, sizes, expert).reshape({sizes.columns(which), sizes.depth(which)});
    return biased(matmul(x, weights.transpose({1, 0})), part_of(c, first + 1, sizes, expert));
  };
  return mix(c, sizes, activation, project, {});
}

Results quantized_mixture_of_experts(Call& c) {
  c.choice("quant_type", {"int"});
  std::array<int64_t, 3> bits{};
  for (const Projection which : {kFirst, kSecond, kThird}) {
    bits[which] = c.integer(fmt::format("fc{}_expert_weight_bits", which + 1), c.integer("expert_weight_bits", 4));
    if (bits[which] != 2 && bits[which] != 4 && bits[which] != 8)
      fail("experts' weights can have 2, 4 or 8 bits, but not {}", bits[which]);
  }
  const Activation activation(c, c.has(8));
  const Sizes sizes(c, activation, c[5], 8 / bits[kSecond]);
  const int64_t layout = is_prepacked(c, sizes, bits[kFirst]) ? 1 : 0;
  const int64_t stated_block = c.integer("block_size", 0);
  const auto project = [&](const Array& x, Projection which, int64_t expert) {
    const size_t first = 2 + 3 * which;
    const bool has_blocks = c[first + 1].rank() == 3;
    const int64_t blocks = has_blocks ? c.known_size(c[first + 1].size(2), "the number of blocks") : 1;
    const int64_t block =
        has_blocks && stated_block > 0 ? stated_block : sizes.depth(which) / std::max<int64_t>(blocks, 1);
    Array zero_points = part_of(c, 11 + which, sizes, expert);
    if (zero_points && !has_blocks) zero_points = spread_zero_points(zero_points, bits[which], sizes.columns(which));
    const Array bytes = part_of(c, first, sizes, expert);
    const Array scales = part_of(c, first + 1, sizes, expert);
    return convert_as(c, "com.microsoft.MatMulNBits",
                      {x, bytes, scales, zero_points, {}, part_of(c, first + 2, sizes, expert)},
                      {{.name = "N", .integers = {sizes.columns(which)}},
                       {.name = "K", .integers = {sizes.depth(which)}},
                       {.name = "bits", .integers = {bits[which]}},
                       {.name = "block_size", .integers = {block}},
                       {.name = "weight_prepacked", .integers = {layout}}})[0];
  };
  return mix(c, sizes, activation, project, c.optional(14));
}

}  // namespace camshaft::core::onnx
