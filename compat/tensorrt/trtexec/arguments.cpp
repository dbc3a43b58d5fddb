#include <algorithm>
#include <charconv>

#include "trtexec.h"

namespace trtexec {
namespace {

/// A name that ends in "=" takes a value.
constexpr std::pair<const char*, const char*> kFlags[] = {
    {"onnx= loadEngine= saveEngine=", "the model or plan to read, and the plan to write"},
    {"fp16 bf16 int8 fp8 best noTF32 stronglyTyped", "the precisions that may be used"},
    {"calib=", "a calibration cache; without one or Q/DQ layers, INT8 has made-up ranges"},
    {"refit", "let the engine be given other weights"},
    {"precisionConstraints= layerPrecisions= layerOutputTypes=", "for single layers, as name:fp32,..."},
    {"minShapes= optShapes= maxShapes= profile=", "as x:1x3x224x224,y:1x8; --profile=N begins another set"},
    {"inputIOFormats= outputIOFormats=", "as fp16:chw, for each tensor or for all"},
    {"builderOptimizationLevel= timingCacheFile= workspace= memPoolSize=", "level 0 builds without timing"},
    {"staticPlugins= plugins= dynamicPlugins=", "a library to load first"},
    {"device=", "the GPU; CAMSHAFT_DEVICE=cpu chooses the CPU"},
    {"buildOnly skipInference", "stop after the build"},
    {"shapes= useProfile= loadInputs=", "what to run; inputs are name:file of raw bytes, else random"},
    {"warmUp= iterations= duration= avgRuns= percentile=", "200 ms, 10, 3 s, 10 and 90,95,99 unless given"},
    {"infStreams= streams=", "how many contexts run at once"},
    {"noDataTransfers includeDataTransfers", "whether each run copies its inputs and outputs"},
    {"useCudaGraph noCudaGraph useSpinWait noSpinWait", "accepted; Camshaft replays its own CUDA graphs"},
    {"dumpOutput exportOutput= exportTimes=", "the last outputs, and each run's times"},
    {"dumpProfile exportProfile= separateProfileRun", "time by layer, always from runs of its own"},
    {"dumpLayerInfo exportLayerInfo= profilingVerbosity=", "the fused layers; \"detailed\" for more than names"},
    {"verbose help", "say more"}};

constexpr const char* kIgnored =
    "explicitBatch tacticSources= sparsity= preview= directIO avgTiming= minTiming= heuristic noBuilderCache "
    "noCompilationCache maxAuxStreams= maxTactics= hardwareCompatibilityLevel= versionCompatible allowGPUFallback "
    "threads exposeDMA useManagedMemory sleepTime= idleTime= allocationStrategy= tempdir=";
constexpr const char* kRefused = "useDLACore= safe deploy= uff=";

bool lists(const char* names, const std::string& name) {
  return (" " + std::string(names) + " ").find(" " + name + " ") != std::string::npos;
}

bool is_known(const std::string& name) {
  return std::any_of(std::begin(kFlags), std::end(kFlags), [&](const auto& row) { return lists(row.first, name); });
}

bool matches(const std::string& pattern, const std::string& name) {
  const size_t star = pattern.find('*');
  if (star == std::string::npos) return pattern == name;
  return name.size() + 1 >= pattern.size() && name.starts_with(pattern.substr(0, star)) &&
         name.ends_with(pattern.substr(star + 1));
}

/// Without the spaces, line ends and byte-order mark that come with text pasted from a file.
std::string trimmed(const std::string& text) {
  constexpr const char* kSpace = " \t\r\n";
  const size_t first = text.find_first_not_of(kSpace, text.starts_with("\xEF\xBB\xBF") ? 3 : 0);
  return first == std::string::npos ? "" : text.substr(first, text.find_last_not_of(kSpace) + 1 - first);
}

}  // namespace

Texts split(const std::string& text, char separator) {
  Texts parts;
  for (size_t start = 0; start < text.size(); start += parts.back().size() + 1) {
    parts.push_back(text.substr(start, text.find(separator, start) - start));
  }
  return parts;
}

double to_number(const std::string& text, const std::string& flag) {
  double value = -1;
  const char* end = text.data() + text.size();
  constexpr double kLargest = 1e15;
  if (std::from_chars(text.data(), end, value).ptr != end || !(value >= 0 && value < kLargest)) {
    fail("{} needs a number of at least 0, not \"{}\"", flag, text);
  }
  return value;
}

Dims to_dims(const std::string& text) {
  Dims dims{};
  for (const std::string& size : split(text == "scalar" ? "" : text, 'x')) {
    if (dims.nbDims == Dims::MAX_DIMS) fail("the shape {} has more than 8 dimensions", text);
    dims.d[dims.nbDims++] = static_cast<int64_t>(to_number(trimmed(size), "the shape " + text));
  }
  return dims;
}

std::string to_text(const Dims& dims) {
  std::string text;
  for (int32_t i = 0; i < dims.nbDims; ++i) text += (i > 0 ? "x" : "") + std::to_string(dims.d[i]);
  return text;
}

NamedValues::NamedValues(const std::string& text, std::string flag) : flag_(std::move(flag)) {
  for (const std::string& entry : split(text, ',')) {
    const size_t colon = entry.rfind(':');
    if (colon == std::string::npos) fail("--{} takes name:value, not \"{}\"", flag_, entry);
    const std::string name = trimmed(entry.substr(0, colon));
    const bool is_quoted = name.size() >= 2 && name.front() == '\'' && name.back() == '\'';
    entries_.emplace_back(is_quoted ? name.substr(1, name.size() - 2) : name, trimmed(entry.substr(colon + 1)));
  }
}

std::optional<std::string> NamedValues::find(const std::string& name) const {
  const auto found =
      std::find_if(entries_.rbegin(), entries_.rend(), [&](const auto& e) { return matches(e.first, name); });
  return found != entries_.rend() ? std::optional(found->second) : std::nullopt;
}

Texts NamedValues::values() const {
  Texts all;
  for (const auto& [name, value] : entries_) all.push_back(value);
  return all;
}

void NamedValues::require_known(const Texts& names, std::string_view kind) const {
  for (const auto& entry : entries_) {
    if (std::any_of(names.begin(), names.end(), [&](const std::string& name) { return matches(entry.first, name); }))
      continue;
    constexpr size_t kMostListed = 20;
    std::string listed;
    for (size_t i = 0; i < std::min(names.size(), kMostListed); ++i)
      listed += fmt::format("{}\"{}\"", i > 0 ? ", " : "", names[i]);
    fail("--{} names \"{}\", which is none of the {}: {}", flag_, entry.first, kind, listed);
  }
}

Arguments::Arguments(const Texts& words) {
  for (const std::string& given : words) {
    const std::string word = given == "-h" ? "--help" : given;
    if (!word.starts_with("--")) fail("unknown argument \"{}\". Values attach with =, as in --onnx=model.onnx", word);
    const size_t equals = word.find('=');
    const bool has_value = equals != std::string::npos;
    const std::string flag = word.substr(2, equals - 2), value = has_value ? word.substr(equals + 1) : "";
    const std::string key = flag + (has_value ? "=" : "");
    if (lists(kRefused, key)) fail("--{} is not supported: Camshaft has no DLA, safety runtime, Caffe or UFF", flag);
    if (lists(kIgnored, key)) {
      print('W', fmt::format("--{} is ignored", flag));
      continue;
    }
    if (!is_known(key)) {
      fail("{}", is_known(flag + "=") ? fmt::format("--{0} needs a value, as in --{0}=VALUE", flag)
                                      : fmt::format("unknown flag \"{}\". See --help", word));
    }
    values_[flag].push_back(value);
    if (flag == "profile" && !profiles.back().empty()) profiles.emplace_back();
    if (flag.ends_with("Shapes")) profiles.back()[flag] = value;
  }
}

double Arguments::number(const std::string& flag, double otherwise) const {
  return has(flag) ? to_number(text(flag), "--" + flag) : otherwise;
}

std::string Arguments::help() {
  std::string text = "Builds an ONNX model or loads a plan, and times it.\n\n";
  const auto add = [&](const char* names, const char* meaning) {
    for (const std::string& name : split(names, ' ')) text += "  --" + name;
    text += fmt::format("\n      {}\n", meaning);
  };
  for (const auto& [names, meaning] : kFlags) add(names, meaning);
  add(kIgnored, "accepted with a warning, and ignored");
  return text;
}

}  // namespace trtexec
