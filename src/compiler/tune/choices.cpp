#include "compiler/tune/choices.h"

#include <algorithm>
#include <charconv>
#include <deque>

#include "base/error.h"
#include "camshaft/engine.h"
#include "compiler/tune/chains.h"
#include "compiler/tune/shape_buckets.h"
#include "compiler/tune/tuner.h"

namespace camshaft::core {
namespace {

constexpr std::string_view kFallback = "fallback";

/// The words of a line, without its comment.
std::vector<std::string_view> words_of(std::string_view line) {
  constexpr std::string_view kSpace = " \t\r";
  line = line.substr(0, line.find('#'));
  std::vector<std::string_view> words;
  for (size_t start = line.find_first_not_of(kSpace); start != std::string_view::npos;) {
    const size_t end = line.find_first_of(kSpace, start);
    words.push_back(line.substr(start, end - start));
    start = line.find_first_not_of(kSpace, end);
  }
  return words;
}

bool parse(std::string_view word, uint64_t& value, int base) {
  const auto [end, error] = std::from_chars(word.data(), word.data() + word.size(), value, base);
  return error == std::errc() && end == word.data() + word.size();
}

std::optional<Choice> parse_choice(const std::vector<std::string_view>& words) {
  Choice choice;
  if (words.size() < 3 || words[0].size() != 32 || !parse(words[0].substr(0, 16), choice.problem.high, 16) ||
      !parse(words[0].substr(16), choice.problem.low, 16) || !parse(words[1], choice.length, 10) ||
      choice.length == 0) {
    return std::nullopt;
  }
  choice.tactic = words[2];
  for (const std::string_view word : std::span(words).subspan(3)) {
    const size_t equals = word.find('=');
    uint64_t distance = 0;
    if ((word[0] != '-' && word[0] != '+') || equals > 3 || !parse(word.substr(1, equals - 1), distance, 10))
      return std::nullopt;
    choice.bucket_tactics.emplace_back(static_cast<int>(distance) * (word[0] == '-' ? -1 : 1), word.substr(equals + 1));
  }
  const auto place = [](const auto& bucket_tactic) {
    return std::pair(bucket_tactic.first > 0, std::abs(bucket_tactic.first));
  };
  std::stable_sort(choice.bucket_tactics.begin(), choice.bucket_tactics.end(),
                   [&](const auto& a, const auto& b) { return place(a) < place(b); });
  return choice;
}

/// Fills in `ready`, or returns the tactic that cannot be used.
std::string apply(const Choice& choice, const Layer& layer, const ShapeBuckets& buckets, const Backend& backend,
                  ReadyLayer& ready) {
  const std::vector<Tactic> tactics = backend.tactics(layer.problem, buckets.steps().at(0));
  ready.fallback = tactics.empty() && choice.tactic == kFallback && choice.length == 1;
  if (ready.fallback) return "";
  const std::optional<Tactic> tuned = find_tactic(tactics, choice.tactic);
  if (!tuned) return choice.tactic;
  ready.tactic = *tuned;
  for (const auto& [step, name] : choice.bucket_tactics) {
    const std::optional<Ints> shape = buckets.shape_at(layer, step);
    const std::optional<Tactic> tactic =
        shape ? find_tactic(backend.tactics(layer.problem, *shape), name) : std::nullopt;
    const std::optional<BucketTactic> bucket_tactic =
        tactic ? buckets.bucket_tactic(layer, step, *tactic) : std::nullopt;
    if (!bucket_tactic) return fmt::format("{:+}={}", step, name);
    ready.bucket_tactics.push_back(*bucket_tactic);
  }
  return "";
}

/// The layer that a choice of that length would be for, at the start of `layers`.
std::optional<Layer> leading_layer(std::span<const Layer> layers, size_t length, const ChainMaker& chains) {
  if (length > layers.size()) return std::nullopt;
  return length == 1 ? layers[0] : chains.merge(layers.first(length));
}

}  // namespace

bool Choices::is_from_another_release() const {
  const auto has_choices = [](const std::vector<Choice>& profile) { return !profile.empty(); };
  return release != version() && std::ranges::any_of(profiles, has_choices);
}

std::string choices_text(const Plan& plan) {
  std::string text =
      "# Camshaft tactics. Each line is a fused layer's digest, the layers that it merges, and its tactic.\n";
  text += fmt::format("release {}\n", version());
  for (const ProfilePlan& profile_plan : plan.profile_plans) {
    text += "profile\n";
    for (size_t b = 0; b < profile_plan.layers.size(); ++b) {
      for (size_t i = 0; i < profile_plan.layers[b].size(); ++i) {
        const Layer& layer = profile_plan.program.blocks[b].layers[i];
        const ReadyLayer& ready = profile_plan.layers[b][i];
        std::string name = layer.name();
        std::replace_if(
            name.begin(), name.end(), [](unsigned char c) { return c < ' '; }, ' ');
        std::string tactics = ready.fallback ? std::string(kFallback) : ready.tactic.name();
        for (const BucketTactic& other : ready.bucket_tactics)
          tactics += fmt::format(" {:+}={}", other.step, other.tactic.name());
        text += fmt::format("{} {} {}  # {}\n", layer.problem.digest().hex(),
                            std::max<size_t>(layer.problem.links.size(), 1), tactics, name);
      }
    }
  }
  return text;
}

Choices parse_choices(std::string_view text) {
  if (text.starts_with("\xEF\xBB\xBF")) text.remove_prefix(3);
  Choices choices;
  for (size_t number = 1; !text.empty(); ++number) {
    const std::string_view line = text.substr(0, text.find('\n'));
    text.remove_prefix(std::min(line.size() + 1, text.size()));
    const std::vector<std::string_view> words = words_of(line);
    if (words.empty()) continue;
    if (words.size() == 1 && words[0] == "profile") {
      choices.profiles.emplace_back();
    } else if (words.size() == 2 && words[0] == "release") {
      choices.release = words[1];
    } else if (const std::optional<Choice> choice = parse_choice(words); choice && !choices.profiles.empty()) {
      choices.profiles.back().push_back(*choice);
    } else {
      fail("line {} of the tactics is neither \"profile\" nor, after that, \"DIGEST COUNT TACTIC\"", number);
    }
  }
  return choices;
}

std::string replay(ProfilePlan& profile_plan, const std::vector<Choice>& choices, const Backend& backend) {
  Program& program = profile_plan.program;
  const ChainMaker chains(program);
  const ShapeBuckets buckets(profile_plan);
  std::vector<std::vector<Layer>> layers(program.blocks.size());
  std::vector<std::vector<ReadyLayer>> ready(program.blocks.size());
  auto choice = choices.begin();
  for (size_t b = 0; b < program.blocks.size(); ++b) {
    for (std::span<const Layer> rest = program.blocks[b].layers; !rest.empty(); rest = rest.subspan(choice++->length)) {
      std::optional<Layer> layer;
      if (choice != choices.end()) layer = leading_layer(rest, choice->length, chains);
      if (!layer || layer->problem.digest() != choice->problem)
        return fmt::format("there is none for layer \"{}\"", rest[0].name());
      const std::string unusable = apply(*choice, *layer, buckets, backend, ready[b].emplace_back());
      if (!unusable.empty()) return fmt::format("layer \"{}\" cannot use {} here", layer->name(), unusable);
      layers[b].push_back(std::move(*layer));
    }
  }
  if (choice != choices.end()) return "there are more of them than layers";
  for (size_t b = 0; b < layers.size(); ++b) program.blocks[b].layers = std::move(layers[b]);
  profile_plan.layers = std::move(ready);
  return "";
}

std::vector<std::string> replay_matches(ProfilePlan& profile_plan, const std::vector<Choice>& choices,
                                        const Backend& backend) {
  // Equal layers take their choices in order, and any further ones share the last.
  std::map<Digest, std::deque<const Choice*>> by_problem;
  for (const Choice& choice : choices) by_problem[choice.problem].push_back(&choice);
  const ChainMaker chains(profile_plan.program);
  const ShapeBuckets buckets(profile_plan);

  struct Match {
    Layer layer;
    size_t length = 1;
    ReadyLayer ready = {};
  };
  const auto longest_match = [&](std::span<const Layer> rest) -> Match {
    for (size_t length = backend.longest_chain(); length > 0; --length) {
      const std::optional<Layer> layer = leading_layer(rest, length, chains);
      const auto listed = layer ? by_problem.find(layer->problem.digest()) : by_problem.end();
      if (listed == by_problem.end()) continue;
      const Choice& choice = *listed->second.front();
      if (listed->second.size() > 1) listed->second.pop_front();
      ReadyLayer ready;
      if (apply(choice, *layer, buckets, backend, ready).empty()) return {*layer, length, ready};
    }
    return {rest[0]};
  };

  std::vector<std::string> unmatched;
  for (Block& block : profile_plan.program.blocks) {
    std::vector<Layer> layers;
    std::vector<ReadyLayer>& ready = profile_plan.layers.emplace_back();
    for (std::span<const Layer> rest = block.layers; !rest.empty();) {
      Match match = longest_match(rest);
      if (!is_decided(match.ready)) unmatched.push_back(match.layer.name());
      layers.push_back(std::move(match.layer));
      ready.push_back(std::move(match.ready));
      rest = rest.subspan(match.length);
    }
    block.layers = std::move(layers);
  }
  return unmatched;
}

}  // namespace camshaft::core
