// The build options as text. docs/reference/c-api.md lists them.
#include <algorithm>
#include <charconv>
#include <cstdlib>

#include "base/error.h"
#include "base/file.h"
#include "c_api/options.h"
#include "camshaft/calibration.h"

namespace camshaft::c_api {
namespace {

using core::fail;
using Text = std::string_view;

/// The parts that are not blank, without the spaces round them.
std::vector<Text> split(Text text, Text separators) {
  std::vector<Text> parts;
  while (!text.empty()) {
    Text part = text.substr(0, text.find_first_of(separators));
    text.remove_prefix(std::min(part.size() + 1, text.size()));
    part.remove_prefix(std::min(part.find_first_not_of(' '), part.size()));
    if (!part.empty()) parts.push_back(part.substr(0, part.find_last_not_of(' ') + 1));
  }
  return parts;
}

/// From "a=1;b=2".
std::vector<std::pair<std::string, Text>> pairs(Text text) {
  std::vector<std::pair<std::string, Text>> entries;
  for (const Text entry : split(text, ";")) {
    const size_t equals = entry.rfind('=');
    if (equals == Text::npos || equals == 0) fail("\"{}\" is not of the form NAME=VALUE", entry);
    entries.emplace_back(entry.substr(0, equals), entry.substr(equals + 1));
  }
  return entries;
}

template <class Number>
Number number(Text text) {
  Number value = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  if (error != std::errc() || end != text.data() + text.size() || !(value >= 0))
    fail("\"{}\" is not a{} number from 0 up", text, std::is_integral_v<Number> ? " whole" : "");
  return value;
}

size_t choice(Text text, const std::vector<std::string>& choices) {
  const auto found = std::ranges::find(choices, text);
  if (found == choices.end()) fail("\"{}\" is none of {}", text, core::join(choices));
  return found - choices.begin();
}

bool flag(Text text) { return choice(text, {"0", "1", "false", "true", "False", "True"}) % 2 == 1; }

std::string contents(Text path) { return std::string(core::Blob::map(std::string(path)).bytes()); }

ShapeRange shape_range(Text text) {
  std::vector<std::vector<int64_t>> shapes;
  for (const Text shape : split(text, ":")) {
    shapes.emplace_back();
    for (const Text size : split(shape, "x,")) shapes.back().push_back(number<int64_t>(size));
  }
  if (shapes.size() == 1) return ShapeRange::fixed(shapes[0]);
  if (shapes.size() != 3) fail("\"{}\" is neither a shape such as 1x3x224x224, nor three as MIN:OPT:MAX", text);
  return {shapes[0], shapes[1], shapes[2]};
}

/// An input's nth range belongs to the nth profile. One named once has that range in all of them.
void set_shapes(Text text, BuildOptions& options) {
  std::map<std::string, std::vector<ShapeRange>> ranges;
  size_t count = 0;
  for (const auto& [name, range] : pairs(text)) {
    ranges[name].push_back(shape_range(range));
    count = std::max(count, ranges[name].size());
  }
  options.profiles.assign(count, {});
  for (const auto& [name, each] : ranges) {
    if (each.size() != 1 && each.size() != count)
      fail("\"{}\" is named {} times, but there are {} profiles", name, each.size(), count);
    for (size_t i = 0; i < count; ++i) options.profiles[i][name] = each[i % each.size()];
  }
}

void set_layer_precisions(Text text, BuildOptions& options) {
  for (const auto& [node, precision] : pairs(text)) options.layer_precisions[node] = precision_named(precision);
}

void set_disabled_passes(Text text, BuildOptions& options) {
  for (const Text name : split(text, ";")) options.disabled_passes.emplace_back(name);
}

void set_state(Text text, BuildOptions& options) {
  options.find_state = text == "auto";
  if (options.find_state) return;
  for (const auto& [input, output] : pairs(text)) options.state[input] = output;
}

void set_calibration(Text text, BuildOptions& options) {
  options.calibration = static_cast<Calibration>(choice(text, {"best", "entropy", "min_max", "percentile"}));
}

void set_weight_precision(Text text, BuildOptions& options) {
  options.weight_precision = static_cast<WeightPrecision>(choice(text, {"int8", "int4"}));
}

struct Setting {
  Text name;
  bool suits_loading;
  void (*apply)(Text, BuildOptions&);
};

constexpr Setting kSettings[] = {
    {"device", true, [](Text t, BuildOptions& o) { o.device = t; }},
    {"threads", true, [](Text t, BuildOptions& o) { o.threads = number<int>(t); }},
    {"tune", true, [](Text t, BuildOptions& o) { o.tune = flag(t); }},
    {"tactics", true, [](Text t, BuildOptions& o) { o.tactics = contents(t); }},
    {"cache_dir", true, [](Text t, BuildOptions& o) { o.cache_dir = t; }},
    {"allow_fallback", true, [](Text t, BuildOptions& o) { o.allow_fallback = flag(t); }},
    {"shapes", false, set_shapes},
    {"precision", false, [](Text t, BuildOptions& o) { o.precision = precision_named(t); }},
    {"io_precision", false, [](Text t, BuildOptions& o) { o.io_precision = precision_named(t); }},
    {"weight_precision", false, set_weight_precision},
    {"layer_precisions", false, set_layer_precisions},
    {"tolerance", false, [](Text t, BuildOptions& o) { o.tolerance = number<double>(t); }},
    {"calibration", false, set_calibration},
    {"ranges", false, [](Text t, BuildOptions& o) { o.ranges = read_calibration_cache(contents(t)); }},
    {"state", false, set_state},
    {"max_length", false, [](Text t, BuildOptions& o) { o.max_length = number<int64_t>(t); }},
    {"skip_padding", false, [](Text t, BuildOptions& o) { o.skip_padding = flag(t); }},
    {"disabled_passes", false, set_disabled_passes},
};

}  // namespace

void apply_setting(Text name, Text value, Purpose purpose, BuildOptions& options) {
  std::vector<std::string> known;
  for (const Setting& setting : kSettings) {
    if (purpose == Purpose::load && !setting.suits_loading) continue;
    known.emplace_back(setting.name);
    if (setting.name != name) continue;
    try {
      return setting.apply(value, options);
    } catch (const Error& error) {
      fail("option \"{}\": {}", name, error.what());
    }
  }
  fail("there is no option \"{}\" for {}; the choices are {}", name,
       purpose == Purpose::load ? "loading a plan" : "a build", core::join(known));
}

}  // namespace camshaft::c_api
