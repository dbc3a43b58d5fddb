#include "onnxruntime/partition.h"

#include <algorithm>

namespace camshaft::hosts::ort {
namespace {

bool is_constant(Ort::ConstValueInfo value) { return value.IsConstantInitializer(); }

void add_once(Values& values, Ort::ConstValueInfo value) {
  const auto is_same = [name = value.GetName()](Ort::ConstValueInfo other) { return other.GetName() == name; };
  if (std::ranges::none_of(values, is_same)) values.push_back(value);
}

}  // namespace

Partition::Partition(Ort::ConstGraph graph, const ProviderSettings& settings)
    : graph_(graph), settings_(settings), whole_{graph.GetNodes(), graph.GetInputs(), graph.GetOutputs()} {
  std::erase_if(whole_.inputs, is_constant);
  const std::vector<Ort::ConstNode>& nodes = whole_.nodes;
  followers_.resize(nodes.size());
  for (size_t i = 0; i < nodes.size(); ++i) {
    for (const Ort::ConstValueInfo& value : values_read(nodes[i])) {
      consumers_[value.GetName()].push_back(i);
      if (producers_.contains(value.GetName())) followers_[producers_[value.GetName()]].push_back(i);
    }
    for (const Ort::ConstValueInfo& value : values_written(nodes[i])) producers_[value.GetName()] = i;
  }

  types_ = query(whole_);
  for (size_t i = 0; i < nodes.size(); ++i) {
    const char* why_not = camshaft_support_why_not(types_.get(), i);
    std::string& reason = reasons_.emplace_back(why_not != nullptr ? why_not : "");
    if (settings.excludes(nodes[i])) reason = "its operator is excluded";
    if (!nodes[i].GetEpName().empty()) reason = nodes[i].GetEpName() + " has taken it";
  }
  while (!cut() || !confirm()) continue;
}

bool Partition::is_undivided() const {
  const auto is_written = [&](Ort::ConstValueInfo output) { return producers_.contains(output.GetName()); };
  return members_.size() == 1 && members_[0].size() == whole_.nodes.size() &&
         std::ranges::all_of(whole_.outputs, is_written);
}

Owned<CamshaftSupport> Partition::query(const Subgraph& subgraph) const {
  const WrittenModel model = write_model(graph_, subgraph, types_.get());
  const Settings settings = settings_.for_part(subgraph);
  const Options options(settings);
  return make<CamshaftSupport>(camshaft_support_query, model.bytes.data(), model.bytes.size(), model.folder.c_str(),
                               &options);
}

Partition::Indices Partition::stages() const {
  // A stage ends wherever a result goes over to ONNX Runtime.
  const auto step = [&](size_t from, size_t to) -> size_t { return is_taken(from) && !is_taken(to) ? 1 : 0; };
  Indices stages(followers_.size());
  for (size_t i = 0; i < stages.size(); ++i) {
    for (const size_t next : followers_[i]) stages[next] = std::max(stages[next], stages[i] + step(i, next));
  }
  // Each node then goes as late as it can, which keeps a weight's DequantizeLinear with the layer that reads it.
  for (size_t i = stages.size(); i-- > 0;) {
    if (followers_[i].empty()) continue;
    stages[i] = SIZE_MAX;
    for (const size_t next : followers_[i]) stages[i] = std::min(stages[i], stages[next] - step(i, next));
  }
  return stages;
}

bool Partition::add_to_part(size_t node, const Indices& stages, Subgraph& part) {
  const auto is_inside = [&](size_t other) { return is_taken(other) && stages[other] == stages[node]; };
  const auto cross = [&](Ort::ConstValueInfo value, Values& boundary) {
    add_once(boundary, value);
    if (camshaft_support_value(types_.get(), value.GetName().c_str()) == nullptr)
      reasons_[node] = in_quotes(value.GetName()) + " would pass between providers, but is no plain tensor";
  };
  const Values read = values_read(whole_.nodes[node]);
  part.nodes.push_back(whole_.nodes[node]);
  for (const Ort::ConstValueInfo& value : read) {
    const auto producer = producers_.find(value.GetName());
    if (!is_constant(value) && (producer == producers_.end() || !is_inside(producer->second)))
      cross(value, part.inputs);
  }
  for (const Ort::ConstValueInfo& value : values_written(whole_.nodes[node])) {
    if (value.IsGraphOutput() || !std::ranges::all_of(consumers_[value.GetName()], is_inside))
      cross(value, part.outputs);
  }
  const auto is_left = [&](size_t other) { return !is_taken(other); };
  if (std::ranges::all_of(read, is_constant) && std::ranges::any_of(followers_[node], is_left))
    reasons_[node] = "it only prepares weights for a node that is not taken";
  return is_taken(node);
}

bool Partition::cut() {
  const Indices stage_of = stages();
  std::map<size_t, Indices> by_stage;
  for (size_t i = 0; i < stage_of.size(); ++i) {
    if (is_taken(i)) by_stage[stage_of[i]].push_back(i);
  }
  parts_.clear();
  members_.clear();
  bool is_settled = true;
  for (const auto& [stage, members] : by_stage) {
    members_.push_back(members);
    Subgraph& part = parts_.emplace_back();
    for (const size_t node : members) is_settled = add_to_part(node, stage_of, part) && is_settled;
  }
  return is_settled;
}

// A part knows less than the whole does: sizes that it is handed are no longer formulas.
bool Partition::confirm() {
  bool is_settled = true;
  for (size_t p = 0; p < parts_.size(); ++p) {
    if (members_[p].size() == whole_.nodes.size()) continue;
    const Owned<CamshaftSupport> support = parts_[p].outputs.empty() ? nullptr : query(parts_[p]);
    for (size_t i = 0; i < members_[p].size(); ++i) {
      const char* why_not = support ? camshaft_support_why_not(support.get(), i) : "no output depends on it";
      if (why_not == nullptr) continue;
      reasons_[members_[p][i]] = why_not;
      is_settled = false;
    }
  }
  return is_settled;
}

}  // namespace camshaft::hosts::ort
