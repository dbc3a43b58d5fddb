#include "compiler/profiles.h"

#include <algorithm>

#include "base/error.h"
#include "ir/rewrite.h"
#include "runtime/input_check.h"

namespace camshaft::core {
namespace {

std::vector<Port> input_ports(const Graph& graph) {
  std::vector<Port> ports;
  for (const auto& [name, value] : graph.inputs()) ports.push_back({name, graph.type(value)});
  return ports;
}

int64_t within(const Symbol& symbol, int64_t value) { return std::max(symbol.min, std::min(value, symbol.max)); }

/// Symbols of one name are usually equal, so those that the profile does not reach follow their namesakes.
void follow_names(const std::vector<Port>& inputs, const std::map<int32_t, SymbolRange>& given, Ints& values) {
  std::vector<Symbol> symbols;
  for (const Port& input : inputs) {
    for (const Dim& size : input.type.shape) {
      if (size.symbol() != nullptr) symbols.push_back(*size.symbol());
    }
  }
  std::map<std::string, int64_t> by_name;
  for (const Symbol& symbol : symbols) {
    if (given.contains(symbol.id) || !by_name.contains(symbol.name)) by_name[symbol.name] = values[symbol.id];
  }
  for (const Symbol& symbol : symbols) {
    if (!given.contains(symbol.id)) values[symbol.id] = within(symbol, by_name[symbol.name]);
  }
}

}  // namespace

std::map<int32_t, SymbolRange> symbol_ranges(const std::vector<Port>& inputs, const Profile& profile) {
  std::map<int32_t, SymbolRange> ranges;
  for (const auto& [name, range] : profile) {
    const Shape& shape = inputs[find_port(inputs, name, "input")].type.shape;
    if (shape.size() != range.opt.size()) {
      fail("input \"{}\" has shape {}, but the shape given for it, {}, has {} axes", name, to_string(shape),
           to_string(range.opt), range.opt.size());
    }
    for (size_t axis = 0; axis < shape.size(); ++axis) {
      const SymbolRange given{range.min[axis], range.opt[axis], range.max[axis]};
      const Symbol* symbol = shape[axis].symbol();
      if (symbol == nullptr) {
        if (shape[axis] == given.min && shape[axis] == given.max) continue;
        fail(
            "axis {} of input \"{}\" is fixed at {}, so it cannot be from {} to {}. Export the model with that axis "
            "dynamic",
            axis, name, shape[axis].str(), given.min, given.max);
      }
      SymbolRange& known = ranges.try_emplace(symbol->id, given).first->second;
      known = {std::max(known.min, given.min), known.opt, std::min(known.max, given.max)};
      if (known.min > known.max) {
        fail("the size \"{}\" is from {} to {} for input \"{}\", which the other inputs' shapes rule out", symbol->name,
             given.min, given.max, name);
      }
      known.opt = std::clamp(known.opt, known.min, known.max);
    }
  }
  return ranges;
}

std::vector<Profile> profiles_of(const BuildOptions& options) {
  std::vector<Profile> profiles = options.profiles;
  if (!options.shapes.empty() || profiles.empty()) profiles.insert(profiles.begin(), options.shapes);
  for (const Profile& profile : profiles) {
    for (const auto& [name, range] : profile) {
      bool ordered = range.min.size() == range.opt.size() && range.opt.size() == range.max.size();
      for (size_t i = 0; ordered && i < range.min.size(); ++i) {
        ordered = 0 <= range.min[i] && range.min[i] <= range.opt[i] && range.opt[i] <= range.max[i] &&
                  range.max[i] <= kUnbounded;
      }
      if (ordered) continue;
      fail(
          "the shapes for input \"{}\" are {}, {} and {}, but must have one rank and 0 <= min <= opt <= max on every "
          "axis",
          name, to_string(range.min), to_string(range.opt), to_string(range.max));
    }
  }
  return profiles;
}

std::map<std::string, Ints> fixed_sizes(const std::vector<Profile>& profiles) {
  std::map<std::string, Ints> fixed;
  for (const auto& [name, first] : profiles.front()) {
    Ints& sizes = fixed[name];
    sizes = first.min;
    for (const Profile& profile : profiles) {
      const auto entry = profile.find(name);
      const bool comparable = entry != profile.end() && entry->second.min.size() == sizes.size();
      for (size_t i = 0; i < sizes.size(); ++i) {
        if (!comparable || entry->second.min[i] != sizes[i] || entry->second.max[i] != sizes[i]) sizes[i] = -1;
      }
    }
  }
  return fixed;
}

void check_profiles(const Graph& graph, const std::vector<Profile>& profiles) {
  for (const Profile& profile : profiles) symbol_ranges(input_ports(graph), profile);
}

Graph apply_profiles(const Graph& graph, const std::vector<Profile>& profiles) {
  std::map<int32_t, SymbolRange> widest = symbol_ranges(input_ports(graph), profiles.front());
  for (const Profile& profile : profiles) {
    std::map<int32_t, SymbolRange> ranges = symbol_ranges(input_ports(graph), profile);
    for (auto& [id, range] : widest)
      range = {std::min(range.min, ranges[id].min), 0, std::max(range.max, ranges[id].max)};
  }
  if (widest.empty()) return graph;
  return substitute(graph, [&](const Symbol& symbol) {
    const auto entry = widest.find(symbol.id);
    if (entry == widest.end()) return Dim(symbol);
    const Symbol narrowed{symbol.id, symbol.name, within(symbol, entry->second.min), within(symbol, entry->second.max)};
    return narrowed.min == narrowed.max ? Dim(narrowed.min) : Dim(narrowed);
  });
}

Ints tuning_symbols(const Program& program, const Profile& profile) {
  constexpr int64_t kDataDependentGuess = 64;
  Ints symbols(program.symbol_count, kDataDependentGuess);
  for (const Block& block : program.blocks) {
    if (block.read) symbols[block.read->symbol.id] = within(block.read->symbol, kDataDependentGuess);
  }
  const std::map<int32_t, SymbolRange> given = symbol_ranges(program.inputs, profile);
  const std::vector<Guard>& guards = program.blocks.front().guards;
  bool guessed = false;
  // Zero stands for the usual sizes: one sample, 224 pixels, 128 tokens. Failing those, others that the model takes.
  for (const int64_t attempt : {0, 64, 32, 16, 8, 4, 2, 1, 256, 384, 512, 0}) {
    for (const Port& input : program.inputs) {
      for (size_t axis = input.type.rank(); axis-- > 0;) {
        const Symbol* symbol = input.type.shape[axis].symbol();
        if (symbol == nullptr) continue;
        const int64_t usual = input.type.rank() < 4 ? 128 : input.type.rank() > 4 ? 16 : axis == 1 ? 8 : 224;
        const auto entry = given.find(symbol->id);
        guessed = guessed || entry == given.end();
        symbols[symbol->id] = entry != given.end() ? entry->second.opt
                                                   : within(*symbol, axis == 0     ? 1
                                                                     : attempt > 0 ? attempt
                                                                                   : usual);
      }
    }
    follow_names(program.inputs, given, symbols);
    if (!guessed) check_guards(guards, symbols);
    if (std::all_of(guards.begin(), guards.end(),
                    [&](const Guard& guard) { return guard.condition.eval(symbols) != 0; }))
      break;
  }
  return symbols;
}

}  // namespace camshaft::core
