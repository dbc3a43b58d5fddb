#include "onnxruntime/settings.h"

#include <sstream>

namespace camshaft::hosts::ort {
namespace {

using Names = std::set<std::string>;

std::vector<std::string> entries_of(const std::string& list) {
  std::vector<std::string> entries;
  std::istringstream text(list);
  for (std::string entry; std::getline(text >> std::ws, entry, ';');)
    entries.push_back(entry.substr(0, entry.find_last_not_of(' ') + 1));
  std::erase(entries, "");
  return entries;
}

std::string subject_of(const std::string& entry) { return entry.substr(0, entry.rfind('=')); }

/// The options whose entries are NAME=VALUE, with the names that a subgraph has for each.
std::map<std::string, Names> names_in(const Subgraph& subgraph) {
  Names inputs, nodes;
  for (const Ort::ConstValueInfo& input : subgraph.inputs) inputs.insert(input.GetName());
  for (const Ort::ConstNode& node : subgraph.nodes) nodes.insert(name_of(node));
  return {{"shapes", inputs}, {"layer_precisions", nodes}};
}

}  // namespace

ProviderSettings::ProviderSettings(const OrtSessionOptions* session, int32_t gpu) {
  constexpr std::string_view kPrefix = "ep.camshaftexecutionprovider.";
  OrtKeyValuePairs* entries = nullptr;
  Ort::ThrowOnError(Ort::GetApi().GetSessionOptionsConfigEntries(session, &entries));
  for (const auto& [key, value] : Ort::KeyValuePairs(entries).GetKeyValuePairs()) {
    if (key.starts_with(kPrefix)) build_[key.substr(kPrefix.size())] = value;
  }
  build_.erase("device_id");  // It has chosen `gpu`.
  for (const std::string& type : entries_of(build_["excluded_operators"])) excluded_.insert(type);
  build_.erase("excluded_operators");
  for (const char* name : {"io_precision", "state", "max_length"}) {
    if (build_.contains(name))
      throw Failure("the option " + in_quotes(name) + " changes a model's inputs, which ONNX Runtime does not allow");
  }
  std::string& device = build_.try_emplace("device", "auto").first->second;
  if (gpu != CAMSHAFT_CPU && (device == "auto" || device == "cuda")) device = device_name(gpu);
  const Options options(build_);
  check(camshaft_check_options(&options));
}

Settings ProviderSettings::for_part(const Subgraph& part) const {
  Settings settings = build_;
  for (const auto& [option, names] : names_in(part)) {
    std::string kept;
    for (const std::string& entry : entries_of(settings[option])) {
      if (names.contains(subject_of(entry))) kept += entry + ';';
    }
    settings[option] = kept;
  }
  return settings;
}

void ProviderSettings::require_names(const Subgraph& whole) const {
  for (const auto& [option, names] : names_in(whole)) {
    if (!build_.contains(option)) continue;
    for (const std::string& entry : entries_of(build_.at(option))) {
      if (names.contains(subject_of(entry))) continue;
      throw Failure("the option " + in_quotes(option) + " names " + in_quotes(subject_of(entry)) +
                    ", which the model lacks, or which ONNX Runtime has optimised away");
    }
  }
}

}  // namespace camshaft::hosts::ort
