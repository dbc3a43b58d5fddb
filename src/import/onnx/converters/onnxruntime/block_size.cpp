#include "import/onnx/converters/onnxruntime/block_size.h"

#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <set>

namespace camshaft::core::onnx {
namespace {

constexpr int64_t kNarrow = 8, kWide = 16;
constexpr std::string_view kDomain = "com.microsoft.nchwc";

struct Convolution {
  const NodeProto* node;
  const TensorProto* weights;
};

std::vector<Convolution> blocked_convolutions(const GraphProto& graph) {
  std::map<std::string_view, const TensorProto*> initializers;
  for (const TensorProto& tensor : graph.initializers) initializers[tensor.name] = &tensor;
  std::vector<Convolution> found;
  for (const NodeProto& node : graph.nodes) {
    if (node.domain != kDomain || node.type != "Conv" || node.inputs.size() < 2 || node.outputs.empty()) continue;
    const auto weights = initializers.find(node.inputs[1]);
    if (weights != initializers.end() && weights->second->shape.size() == 4) found.push_back({&node, weights->second});
  }
  return found;
}

/// Channels are padded to whole blocks, and no further.
std::optional<int64_t> shown_by_shapes(const GraphProto& graph, const std::vector<Convolution>& convolutions) {
  std::map<std::string_view, int64_t> channels;
  for (const auto& [node, weights] : convolutions) {
    if (weights->shape[0] % kWide != 0) return kNarrow;
    // Only an input of less than one block is not padded.
    if (weights->shape[1] > kNarrow && weights->shape[1] < kWide) return kWide;
    channels[node->outputs[0]] = weights->shape[0];
  }
  for (const NodeProto& node : graph.nodes) {
    if (node.domain != kDomain || node.type != "ReorderOutput" || node.inputs.empty()) continue;
    for (const AttributeProto& kept : node.attributes) {
      if (kept.name != "channels" || kept.integers.size() != 1 || kept.integers[0] < 1) continue;
      if (channels[node.inputs[0]] - kept.integers[0] >= kNarrow) return kWide;
    }
  }
  return std::nullopt;
}

/// Before a tensor in blocks is broadcast, a Reshape to five axes splits the block off as the last.
std::optional<int64_t> shown_by_reshapes(Weights& reader, const GraphProto& graph) {
  std::set<std::string_view> in_blocks, shapes;
  for (const NodeProto& node : graph.nodes) {
    if (node.domain == kDomain && node.type != "ReorderOutput")
      in_blocks.insert(node.outputs.begin(), node.outputs.end());
    if (node.type == "Reshape" && node.inputs.size() == 2 && in_blocks.contains(node.inputs[0]))
      shapes.insert(node.inputs[1]);
  }
  for (const TensorProto& proto : graph.initializers) {
    if (proto.shape != Ints{5} || !shapes.contains(proto.name)) continue;
    const Tensor shape = reader.read(proto);
    if (shape.dtype() != DType::i64) continue;
    if (const int64_t last = shape.as<int64_t>().back(); last == kNarrow || last == kWide) return last;
  }
  return std::nullopt;
}

/// Only convolutions have weights in blocks. Pooling alone, as in a quantised model, gives the same with either size.
bool may_matter(const NodeProto& node) {
  return (node.domain == kDomain && node.type == "Conv") ||
         std::ranges::any_of(node.attributes, [](const AttributeProto& given) { return given.graph != nullptr; });
}

/// Sixteen filters lie together in either layout, and each element's place modulo 8, its lane, narrows them to two.
/// Those two are the halves of the stretch in blocks of 8, and alternate every 8 elements in blocks of 16. Trained
/// filters differ in magnitude, so the true division shows a contrast, and the other only noise.
struct Contrasts {
  double by_halves = 0, by_turns = 0;

  void add(std::span<const float> stretch) {
    double sums[kNarrow][2][2] = {}, total = 0;
    for (size_t i = 0; i < stretch.size(); ++i) {
      sums[i % kNarrow][2 * i / stretch.size()][i / kNarrow % 2] += std::abs(stretch[i]);
      total += std::abs(stretch[i]);
    }
    const auto level = [&](double sum) { return std::log(sum + total / 1000 + 1e-30); };
    std::array<double, kNarrow> halves{}, turns{};
    for (int64_t lane = 0; lane < kNarrow; ++lane) {
      const auto& [first, second] = sums[lane];
      halves[lane] = level(first[0] + first[1]) - level(second[0] + second[1]);
      turns[lane] = level(first[0] + second[0]) - level(first[1] + second[1]);
    }
    by_halves += spread(halves);
    by_turns += spread(turns);
  }

  /// What all lanes share comes from the input channels, not the filters.
  static double spread(const std::array<double, kNarrow>& values) {
    double mean = 0, squares = 0;
    for (const double value : values) mean += value / kNarrow;
    for (const double value : values) squares += (value - mean) * (value - mean);
    return squares;
  }
};

/// A layer has a say if one contrast is several times the other, which noise does about once in 2,000 layers of the
/// least size, and far less often in larger ones. Several layers must agree, and none may dissent.
std::optional<int64_t> shown_by_weights(Weights& reader, const std::vector<Convolution>& convolutions) {
  constexpr double kDecisiveRatio = 4;
  constexpr int64_t kFewestFilters = 64, kFewestLayers = 3;
  int64_t narrow = 0, wide = 0;
  for (const auto& [node, proto] : convolutions) {
    if (proto->shape[0] < kFewestFilters || proto->shape[1] % kWide != 0) continue;
    const Tensor weights = reader.read(*proto);
    if (weights.dtype() != DType::f32 || weights.size() == 0) continue;
    const std::span<const float> all = weights.as<float>();
    const size_t length = all.size() / (proto->shape[0] / kWide);
    Contrasts contrasts;
    for (size_t first = 0; first < all.size(); first += length) contrasts.add(all.subspan(first, length));
    narrow += contrasts.by_halves > kDecisiveRatio * contrasts.by_turns ? 1 : 0;
    wide += contrasts.by_turns > kDecisiveRatio * contrasts.by_halves ? 1 : 0;
  }
  if (std::min(narrow, wide) > 0 || narrow + wide < kFewestLayers) return std::nullopt;
  return narrow > 0 ? kNarrow : kWide;
}

}  // namespace

int64_t find_block_size(Import& import) {
  const GraphProto& graph = import.model.graph;
  const std::vector<Convolution> convolutions = blocked_convolutions(graph);
  if (const auto size = shown_by_shapes(graph, convolutions)) return *size;
  if (const auto size = shown_by_reshapes(import.weights, graph)) return *size;
  if (std::ranges::none_of(graph.nodes, may_matter)) return kNarrow;
  const char* const setting = std::getenv("CAMSHAFT_NCHWC_BLOCK");
  if (setting != nullptr && setting == std::string_view("8")) return kNarrow;
  if (setting != nullptr && setting == std::string_view("16")) return kWide;
  if (const auto size = shown_by_weights(import.weights, convolutions)) return *size;
  fail(
      "ONNX Runtime has arranged this model's weights in blocks of 8 or 16 channels, and the file does not show which. "
      "Set CAMSHAFT_NCHWC_BLOCK to 16 if the processor that optimised it has AVX-512 or is an Arm, and else to 8. Or "
      "save it at the level ORT_ENABLE_EXTENDED");
}

}  // namespace camshaft::core::onnx
