#include "compiler/explain.h"

#include <algorithm>

#include "base/error.h"
#include "compiler/tune/chains.h"
#include "compiler/tune/tuner.h"
#include "ops/flex_attention.h"
#include "ops/matmul.h"
#include "ops/quantized_matmul.h"
#include "passes/analysis/walk.h"

namespace camshaft::core {
namespace {

void add_products(const Problem& problem, Symbols symbols, std::map<std::string, double>& flops) {
  for (const Link& link : problem.links) add_products(link.problem, symbols, flops);
  if (!passes::is_product(problem.op) && ops::attention_of(problem.op) == nullptr) return;
  const DType factor = problem.inputs[problem.op.is<ops::QuantizedMatMul>() ? 0 : 1].dtype;
  const DType type = factor == DType::u8 ? DType::i8 : factor;
  flops[type == DType::f32 && problem.allow_tf32 ? "tf32" : std::string(name_of(type))] += problem.flops(symbols);
}

LayerExplanation work_of(const Layer& layer, const Block& block, const ProfilePlan& profile_plan) {
  LayerExplanation work;
  add_products(layer.problem, profile_plan.tuning, work.flops);
  std::vector<std::string> types;
  for (const auto& [type, count] : work.flops) types.push_back(type);
  work.precision = types.empty() ? std::string(name_of(layer.problem.outputs[0].dtype)) : join(types, "+");
  work.work_is_known = !block.in_loop;
  for (const auto* operands : {&layer.problem.inputs, &layer.problem.outputs}) {
    for (const Operand& operand : *operands)
      work.work_is_known = work.work_is_known && profile_plan.program.known_at_start(element_count(operand.shape));
  }
  return work;
}

void add_reason(LayerExplanation& layer, const std::string& reason) {
  if (std::ranges::count(layer.declined, reason) == 0) layer.declined.push_back(reason);
}

/// An engine's program no longer shows the layers that its chains were made of, so the model is lowered again.
class Explainer {
 public:
  Explainer(const Model& model, const ProfilePlan& profile_plan, const Backend& backend, const LoadOptions& options)
      : profile_plan_(profile_plan),
        backend_(backend),
        options_(options),
        apart_(lower_for(model, backend, /*diagnoses=*/true)) {}

  Explanation run() {
    for (const Port& input : profile_plan_.program.inputs)
      result_.input_shapes.push_back(eval(input.type.shape, profile_plan_.tuning));
    for (size_t b = 0; b < apart_.blocks.size(); ++b) add_block(b);
    const auto any = [](const Problem& /*chain*/) { return true; };
    for (const Chain& chain : find_chains(apart_, backend_.longest_chain(), any)) add_chain(chain);
    return std::move(result_);
  }

 private:
  void add_block(size_t b) {
    const Block& block = profile_plan_.program.blocks.at(b);
    std::vector<size_t>& homes = homes_.emplace_back();
    for (const Layer& layer : block.layers) {
      LayerExplanation& explained = result_.layers.emplace_back(work_of(layer, block, profile_plan_));
      const std::vector<Link>& links = layer.problem.links;
      for (size_t k = 0; k < std::max<size_t>(links.size(), 1); ++k) {
        if (homes.size() == apart_.blocks[b].layers.size()) fail("fusing the model again gave other layers");
        const Layer& part = apart_.blocks[b].layers[homes.size()];
        homes.push_back(result_.layers.size() - 1);
        // A chain overcomes whatever kept its inner results apart.
        if (!links.empty() && links[k].output < 0) continue;
        for (const std::string& reason : part.declined) add_reason(explained, reason);
      }
    }
    if (homes.size() != apart_.blocks[b].layers.size()) fail("fusing the model again gave other layers");
  }

  void add_chain(const Chain& chain) {
    const std::vector<size_t>& homes = homes_[chain.block];
    const size_t first = homes[chain.first];
    const size_t last = homes[chain.first + chain.length - 1];
    if (first == last) return;
    const Problem& problem = chain.layer.problem;
    if (!backend_.tactics(problem, profile_plan_.tuning).empty()) {
      const bool takes_from_chain =
          last - first + 1 < chain.length || (chain.first > 0 && homes[chain.first - 1] == first) ||
          (chain.first + chain.length < homes.size() && homes[chain.first + chain.length] == last);
      add_reason(result_.layers[first], fmt::format("A {} kernel could join it with what follows, to layer {}, {}.",
                                                    problem.kind(), last, why_unused(problem, takes_from_chain)));
    } else if (chain.length == 2) {
      add_reason(result_.layers[first],
                 fmt::format("It is not joined with layer {}, because the device has no {} kernel for these operands.",
                             last, problem.kind()));
    }
  }

  std::string why_unused(const Problem& chain, bool takes_from_chain) {
    const std::optional<double> together = microseconds(chain);
    if (!together) return "but it failed to compile, or to match the separate layers' results";
    double apart = 0;
    for (const Link& link : chain.links) apart += microseconds(link.problem).value_or(0);
    const std::string times = fmt::format("{} {:.1f} us against {:.1f} us for its parts",
                                          options_.tune ? "takes" : "is estimated at", *together, apart);
    if (*together >= apart) return "but " + times;
    return fmt::format("and {}, but {}", times,
                       takes_from_chain ? "a part of it is in another joined kernel, which the tuner preferred"
                                        : "the parts won when the plan was built");
  }

  /// Of the best tactic, if any was found right.
  std::optional<double> microseconds(const Problem& problem) {
    if (!rankings_) {
      Monitor monitor(options_);
      KernelMaker maker(backend_, options_.cache_dir);
      const TimingStore timings(options_);
      ProfilePlan again{profile_plan_.profile, profile_plan_.tuning, apart_};
      rankings_ = tune(again, {backend_, maker, monitor, timings, options_.tune});
    }
    const auto found = rankings_->find(problem.digest());
    if (found == rankings_->end() || found->second.empty()) return std::nullopt;
    return found->second[0].milliseconds * 1000;
  }

  const ProfilePlan& profile_plan_;
  const Backend& backend_;
  const LoadOptions& options_;
  /// Before chains were merged.
  const Program apart_;
  /// By block, then by layer of `apart_`: the engine's layer that it became part of.
  std::vector<std::vector<size_t>> homes_;
  std::optional<Rankings> rankings_;
  Explanation result_;
};

}  // namespace

Explanation explain(const Model& model, const ProfilePlan& profile_plan, const Backend& backend,
                    const LoadOptions& options) {
  return Explainer(model, profile_plan, backend, options).run();
}

}  // namespace camshaft::core
