#include "runtime/program.h"

#include <algorithm>

#include "base/error.h"

namespace camshaft::core {

size_t Buffer::bytes(Symbols symbols) const {
  const int64_t count = elements.eval(symbols);
  return static_cast<size_t>(product({&count, 1})) * size_of(dtype);
}

std::string Layer::name() const {
  if (origin.size() > 3) return fmt::format("{} + ... + {}", origin.front(), origin.back());
  return origin.empty() ? problem.kind() : join(origin, " + ");
}

bool Layer::is_empty(Symbols symbols) const {
  return std::all_of(problem.outputs.begin(), problem.outputs.end(), [&](const Operand& output) {
    return std::any_of(output.shape.begin(), output.shape.end(),
                       [&](const Dim& size) { return size.eval(symbols) == 0; });
  });
}

const Layer& Program::layer(size_t position) const {
  auto block = blocks.begin();
  for (; position >= block->layers.size(); ++block) position -= block->layers.size();
  return block->layers[position];
}

bool Program::known_at_start(const Dim& size) const {
  bool known = true;
  if (!size.is_static())
    size.for_each_symbol([&](const Symbol& symbol) { known = known && is_input_symbol[symbol.id]; });
  return known;
}

void check_guards(const std::vector<Guard>& guards, Symbols symbols) {
  for (const Guard& guard : guards) {
    if (guard.condition.eval(symbols) != 0) continue;
    std::vector<std::string> sizes;
    guard.condition.for_each_symbol([&](const Symbol& symbol) {
      const std::string size = fmt::format("{} = {}", symbol.name, symbols[symbol.id]);
      if (std::find(sizes.begin(), sizes.end(), size) == sizes.end()) sizes.push_back(size);
    });
    fail("node \"{}\": {} (with {})", guard.node, guard.explain(symbols), join(sizes));
  }
}

}  // namespace camshaft::core
