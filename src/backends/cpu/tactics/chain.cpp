// Consecutive convolutions and poolings run depth-first. Each thread takes a strip of the image through all of them,
// a band of rows at a time, so that what lies between them never leaves its second-level cache. An image's
// preprocessing or quantisation may come first.
#include <cstring>
#include <numeric>
#include <utility>

#include "backends/cpu/parts/epilogue.h"
#include "backends/cpu/parts/operands.h"
#include "backends/cpu/parts/sized_kernel.h"
#include "backends/cpu/parts/window.h"
#include "base/error.h"
#include "base/pool.h"
#include "runtime/preprocessing.h"

namespace camshaft::core::cpu {
namespace {

constexpr size_t kMostWindows = 3, kMostLinks = kMostWindows + 1, kMostInputs = 8;
/// The most that a thread's bands may take together.
constexpr int64_t kCacheBytes = 400 << 10;

const ops::Window* window_of(const Op& op) {
  if (const auto* conv = op.as<ops::Conv>()) return &conv->window;
  return op.is<ops::Pool>() ? &op.as<ops::Pool>()->window : nullptr;
}

/// Whether a window gives the same if its input is widened to FP32.
bool reads_reals(const Problem& link) { return carrier(link.inputs[0].dtype) == DType::f32 || pools_bytes(link); }

/// Whether each link reads the one before it, just as that wrote it, and nothing else reads that.
bool is_pipeline(const Problem& chain) {
  const size_t first_window = find_preprocessing(chain) ? 1 : 0;
  if (chain.links.size() < 2 || chain.links.size() > first_window + kMostWindows) return false;
  for (size_t i = 0; i < chain.links.size(); ++i) {
    const Link& link = chain.links[i];
    const ops::Window* window = window_of(link.problem.op);
    if ((i >= first_window && (window == nullptr || window->rank() != 2)) || link.sources.size() > kMostInputs)
      return false;
    if ((link.output >= 0) != (i + 1 == chain.links.size())) return false;
    if (std::any_of(link.sources.begin() + 1, link.sources.end(), [](auto s) { return s.is_link; })) return false;
    if (i == 0) continue;
    const Operand &written = chain.links[i - 1].problem.outputs[0], &read = link.problem.inputs[0];
    if (!link.reads(0, i - 1)) return false;
    if (i > first_window && !reads_reals(link.problem)) return false;
    if (read.dtype != DType::f32 && link.problem.epilogue.loads(0)) return false;
    if (static_cast<const View&>(written) != read || !read.is_dense() || read.offset != 0) return false;
    if (!read.shape[3].is_static() || read.shape[3] == 0) return false;
  }
  return true;
}

/// Bands hold FP32, so a link that ends in a narrower type widens its result again.
std::vector<Link> with_wide_bands(std::vector<Link> links) {
  for (size_t i = 1; i < links.size(); ++i) {
    Problem &writer = links[i - 1].problem, &reader = links[i].problem;
    if (reader.inputs[0].dtype == DType::f32) continue;
    writer.epilogue.finish(writer.epilogue.cast(writer.epilogue.result(), DType::f32));
    reader = with_real_sums(reader);
    writer.outputs[0].dtype = DType::f32;
    reader.inputs[0].dtype = DType::f32;
  }
  return links;
}

/// An image's preprocessing. Its mapper has the few channels as rows, so that vectors run along the pixels.
class PreprocessingKernel : public PixelKernel {
 public:
  PreprocessingKernel(const Machine& machine, const Problem& link)
      : threads_(machine.threads),
        mapper_(Mapper::writer(machine.simd, link.epilogue, link.inputs, link.outputs[0], Axes::last_of(4).flipped())) {
  }

  void launch(const Launch& launch) const override { map_all(Mapper::Bound(mapper_, launch), threads_); }
  void prepare(const Launch& /*launch*/) const override {}
  void compute(const Launch& launch, int64_t first_pixel, int64_t end_pixel, int /*slot*/) const override {
    const Mapper::Bound mapper(mapper_, launch);
    mapper.run({0, mapper.rows(), first_pixel, end_pixel - first_pixel});
  }

 private:
  int threads_;
  Mapper mapper_;
};

/// How a link's output rows depend on its input rows.
struct Stage {
  explicit Stage(const Problem& problem) : output(problem.outputs[0].shape) {
    if (problem.is_pointwise()) return;
    const ops::Window& window = *window_of(problem.op);
    const Dim taps = problem.op.is<ops::Pool>() ? problem.op.as<ops::Pool>()->taps[0] : problem.inputs[1].shape[1];
    stride = window.strides[0];
    before = window.before[0];
    reach = (taps - 1) * window.dilations[0] + 1;
  }

  int64_t row_bytes(Symbols symbols) const { return output[2].eval(symbols) * output[3].eval(symbols) * 4; }
  int64_t input_rows(int64_t rows, Symbols symbols) const { return (rows - 1) * stride + reach.eval(symbols); }

  Shape output;
  int64_t stride = 1;
  Dim before = 0, reach = 1;
};

/// The bytes of each intermediate band, for `rows` rows of the last output.
std::array<int64_t, kMostLinks> band_bytes(std::span<const Stage> stages, int64_t rows, Symbols symbols) {
  std::array<int64_t, kMostLinks> bytes = {};
  for (size_t i = stages.size() - 1; i > 0; --i) {
    rows = std::min(stages[i].input_rows(rows, symbols), stages[i - 1].output[1].eval(symbols));
    bytes[i - 1] = rows * stages[i - 1].row_bytes(symbols);
  }
  return bytes;
}

std::vector<Stage> stages_of(const Problem& chain) {
  std::vector<Stage> stages;
  stages.reserve(chain.links.size());
  for (const Link& link : chain.links) stages.emplace_back(link.problem);
  return stages;
}

/// The cheapest tactic for a link. For a convolution or pooling, its kernel is a `PixelKernel`.
std::pair<const Family*, Offer> link_tactic(const Machine& machine, const Problem& link, Symbols symbols) {
  std::pair<const Family*, Offer> best;
  for (const Family* candidate : {&gemm_family, &int8_family, &depthwise_family, &pooling_family, &pointwise_family}) {
    // Bands hold FP32, so only the first link can multiply bytes. Bytes that it writes are too few to be worth a band.
    if (candidate == &int8_family && link.outputs[0].dtype != DType::f32) continue;
    for (const Offer& offer : candidate->offers(machine, link, symbols)) {
      if (offer.variant.starts_with("winograd")) continue;
      if (best.first == nullptr || offer.work < best.second.work) best = {candidate, offer};
    }
  }
  return best;
}

/// The first two links as one, if they are an image's quantisation and an INT8 convolution that does it as it reads.
std::optional<Link> quantizing_stem(const Machine& machine, const Problem& chain, Symbols symbols) {
  if (chain.links.size() < 3 || !chain.links[0].problem.is_pointwise() || chain.links[1].output >= 0) return {};
  Link stem;
  stem.problem.links = {chain.links[0], chain.links[1]};
  stem.problem.links[1].output = 0;
  stem.problem.outputs = chain.links[1].problem.outputs;
  for (const Link& link : stem.problem.links) {
    for (const Link::Source& source : link.sources) {
      if (source.is_link) continue;
      stem.sources.push_back(source);
      stem.problem.inputs.push_back(chain.inputs[source.index]);
    }
  }
  if (stem.sources.size() > kMostInputs || link_tactic(machine, stem.problem, symbols).first != &int8_family) return {};
  return stem;
}

/// The rest of a chain, as if the first link's result were its first input.
Problem without_first_link(Problem chain) {
  chain.links.erase(chain.links.begin());
  chain.links[0].sources[0] = {false, 0};
  for (Link& link : chain.links) {
    for (Link::Source& source : link.sources) source.index -= source.is_link ? 1 : 0;
  }
  return chain;
}

/// Each image is cut into this many strips. Rows that two strips both need are computed twice, so they are few.
int64_t strips_per_image(int64_t images, int64_t rows, int threads) {
  return std::clamp<int64_t>(images >= 4 * threads ? 1 : threads / std::gcd<int64_t>(images, threads), 1,
                             std::max<int64_t>(rows, 1));
}

struct Setup {
  Setup(const Machine& machine, const KernelRequest& request)
      : threads(machine.threads), band(request.tactic.knobs[0]) {
    const std::optional<Link> stem = quantizing_stem(machine, request.problem, request.symbols);
    const Problem chain = stem ? without_first_link(request.problem) : request.problem;
    stages = stages_of(chain);
    std::vector<Link> links = with_wide_bands(chain.links);
    if (stem) links[0] = *stem;
    for (const Link& link : links) {
      sources.push_back(link.sources);
      if (link.problem.is_pointwise()) {
        kernels.push_back(std::make_unique<PreprocessingKernel>(machine, link.problem));
        continue;
      }
      const std::vector<const Tensor*> constants = link.constants(request.constants);
      const auto [family, offer] = link_tactic(machine, link.problem, request.symbols);
      const Tactic tactic{.knobs = offer.knobs};
      std::unique_ptr<Kernel> kernel = family->kernel(machine, {link.problem, tactic, constants, {}, request.symbols});
      kernels.emplace_back(static_cast<PixelKernel*>(kernel.release()));
    }
  }

  bool packs(size_t input) const {
    for (size_t i = 0; i < sources.size(); ++i) {
      for (size_t j = 0; j < sources[i].size(); ++j) {
        if (!sources[i][j].is_link && sources[i][j].index == input && !kernels[i]->packs(j)) return false;
      }
    }
    return true;
  }

  int threads;
  int64_t band;  ///< Rows of the last output.
  std::vector<Stage> stages;
  std::vector<std::unique_ptr<PixelKernel>> kernels;
  std::vector<std::vector<Link::Source>> sources;
};

class Run {
 public:
  Run(const Setup& setup, const Launch& launch, BumpAllocator& workspace)
      : setup_(setup), launch_(launch), last_(setup.stages.size() - 1) {
    const auto bytes = band_bytes(setup.stages, setup.band, launch.symbols);
    for (size_t i = 0; i <= last_; ++i) {
      workspaces_[i] = workspace.take(static_cast<int64_t>(setup.kernels[i]->workspace_bytes(launch.symbols)));
      bands_[i] = Slots(workspace, setup.threads, bytes[i]);
    }
  }

  void execute() const {
    for (size_t i = 0; i <= last_; ++i) {
      with_launch(i, nullptr, nullptr, [&](const Launch& launch) { setup_.kernels[i]->prepare(launch); });
    }
    const int64_t images = size(last_, 0), rows = size(last_, 1),
                  strips = strips_per_image(images, rows, setup_.threads);
    const int64_t bands = std::min(rows, strips * ceil_div(ceil_div(rows, strips), setup_.band));
    std::array<Strip, kMaxThreads> states;
    for (int slot = 0; slot < setup_.threads; ++slot) states[slot] = {-1, -1, slot, {}};
    // A thread keeps its overlapping rows for as long as it gets consecutive bands, which is until it steals.
    parallel_for(setup_.threads, images * bands, [&](int64_t task, int slot) {
      const int64_t image = task / bands, band = task % bands;
      Strip& strip = states[slot];
      if (strip.image != image || strip.band > band) strip.held = {};
      strip.image = image;
      strip.band = band;
      compute(strip, last_, {part_start(rows, bands, band), part_start(rows, bands, band + 1)},
              static_cast<std::byte*>(launch_.outputs[0]));
    });
  }

 private:
  struct Rows {
    int64_t first, end;
  };
  struct alignas(64) Strip {
    int64_t image, band;
    int slot;
    std::array<Rows, kMostLinks> held;  ///< The rows that each band now has.
  };

  int64_t size(size_t link, size_t axis) const { return setup_.stages[link].output[axis].eval(launch_.symbols); }

  template <class Use>
  void with_launch(size_t link, void* input, void* output, const Use& use) const {
    std::array<void*, kMostInputs> inputs;
    const std::vector<Link::Source>& sources = setup_.sources[link];
    for (size_t j = 0; j < sources.size(); ++j)
      inputs[j] = sources[j].is_link ? input : launch_.inputs[sources[j].index];
    use({std::span(inputs).first(sources.size()), {&output, 1}, launch_.symbols, workspaces_[link]});
  }

  /// Computes `rows` of a link into `output`, which is where its whole tensor would start.
  void compute(Strip& strip, size_t link, Rows rows, std::byte* output) const {
    std::byte* input = nullptr;
    if (link > 0) {
      const Stage& stage = setup_.stages[link];
      const int64_t first = rows.first * stage.stride - stage.before.eval(launch_.symbols), height = size(link - 1, 1);
      const int64_t end = first + stage.input_rows(rows.end - rows.first, launch_.symbols);
      input = provide(strip, link - 1, {std::clamp<int64_t>(first, 0, height), std::clamp<int64_t>(end, 0, height)});
    }
    const int64_t top = strip.image * size(link, 1), width = size(link, 2);
    if (width == 0) return;
    with_launch(link, input, output, [&](const Launch& launch) {
      setup_.kernels[link]->compute(launch, (top + rows.first) * width, (top + rows.end) * width, strip.slot);
    });
  }

  /// Makes a link's band hold `rows`, keeping those that it has, and returns where its whole tensor would start.
  std::byte* provide(Strip& strip, size_t link, Rows rows) const {
    const int64_t row_bytes = setup_.stages[link].row_bytes(launch_.symbols);
    std::byte* band = bands_[link][strip.slot];
    const Rows held = std::exchange(strip.held[link], rows);
    const int64_t kept = std::max<int64_t>(0, held.end - rows.first);
    if (kept > 0) std::memmove(band, band + (rows.first - held.first) * row_bytes, kept * row_bytes);
    const int64_t above = (strip.image * size(link, 1) + rows.first) * row_bytes;
    auto* origin = reinterpret_cast<std::byte*>(reinterpret_cast<uintptr_t>(band) - above);
    if (rows.first + kept < rows.end) compute(strip, link, {rows.first + kept, rows.end}, origin);
    return origin;
  }

  const Setup& setup_;
  const Launch& launch_;
  size_t last_;
  std::array<std::byte*, kMostLinks> workspaces_ = {};
  std::array<Slots, kMostLinks> bands_;
};

Offers offers(const Machine& machine, const Problem& chain, Symbols symbols) {
  if (quantizing_stem(machine, chain, symbols)) return offers(machine, without_first_link(chain), symbols);
  if (!is_pipeline(chain)) return {};
  const std::vector<Stage> stages = stages_of(chain);
  const int64_t images = stages.back().output[0].eval(symbols), rows = stages.back().output[1].eval(symbols);
  if (images * rows == 0) return {};

  // Walks back from a strip of the output, to see how much of each link is done twice and how much traffic is saved.
  const int64_t strips = strips_per_image(images, rows, machine.threads);
  double work = 0, saved = 0;
  int64_t weight_bytes = 0, strip_rows = ceil_div(rows, strips);
  for (size_t i = stages.size(); i-- > 0;) {
    const Problem& link = chain.links[i].problem;
    if (!winograd_family.offers(machine, link, symbols).empty()) return {};  // Winograd gains more.
    const int64_t height = std::max<int64_t>(1, stages[i].output[1].eval(symbols));
    const double repeats = static_cast<double>(std::min(strip_rows, height) * strips) / static_cast<double>(height);
    work += link_tactic(machine, link, symbols).second.work * std::max(repeats, 1.0);
    if (i + 1 < stages.size()) saved += static_cast<double>(images * height * stages[i].row_bytes(symbols));
    if (link.op.is<ops::Conv>()) weight_bytes += 4 * element_count(link.inputs[1].shape).eval(symbols);
    strip_rows = stages[i].input_rows(strip_rows, symbols);
  }
  // Preprocessing also saves a pass of all the threads, and its link's cost counts traffic that no longer happens.
  const bool preprocesses = chain.links[0].problem.is_pointwise();
  if (saved < kCacheBytes && !preprocesses) return {};
  const int64_t cached_anyway = preprocesses ? 0 : machine.threads * kCacheBytes;
  saved = std::max(0.0, saved - static_cast<double>(cached_anyway));

  Offers result;
  for (const int band : {14, 7, 4, 2, 1}) {
    const auto bytes = band_bytes(stages, band, symbols);
    if (std::accumulate(bytes.begin(), bytes.end(), weight_bytes) > kCacheBytes || result.size() == 2) continue;
    result.push_back(
        {fmt::format("band{}", band), work * (1 + 0.04 / band) - saved / Machine::cache_bytes(), false, {band}});
  }
  return result;
}

}  // namespace

const Family chain_family = {"chain", offers, make_kernel<SizedKernel<Setup, Run>>};

}  // namespace camshaft::core::cpu
