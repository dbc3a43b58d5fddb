#include "passes/bisection.h"

#include <charconv>
#include <cstdlib>

#include "base/error.h"

namespace camshaft::core::passes {

Bisection::Bisection(size_t step_count) : step_count_(step_count) {
  const char* variable = std::getenv("CAMSHAFT_STOP_AFTER_STEP");
  const std::string_view text = variable != nullptr ? variable : "";
  if (text.empty()) return;
  const auto [end, error] = std::from_chars(text.begin(), text.end(), last_step_);
  if (error != std::errc() || end != text.end() || last_step_ > step_count)
    fail("CAMSHAFT_STOP_AFTER_STEP is \"{}\", and must be a number from 0 to {}", text, step_count);
}

void Bisection::after(size_t step, std::string_view name, const Graph& graph) const {
  if (step == last_step_)
    fmt::print(stderr, "camshaft: the graph after step {} of {} ({}):\n{}", step, step_count_, name, graph.str());
}

}  // namespace camshaft::core::passes
