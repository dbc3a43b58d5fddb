#include "compiler/tune/choices.h"

#include <algorithm>
#include <charconv>

#include "base/error.h"
#include "camshaft/engine.h"

namespace camshaft::core {
namespace {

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

bool parse(std::string_view word, Digest& digest) {
  return word.size() == 32 && parse(word.substr(0, 16), digest.high, 16) && parse(word.substr(16), digest.low, 16);
}

/// "DIGEST COUNT TACTIC", and then any number of "-1=TACTIC" or "+2=TACTIC".
std::optional<Choice> parse_choice(const std::vector<std::string_view>& words) {
  Choice choice;
  if (words.size() < 3 || !parse(words[0], choice.problem) || !parse(words[1], choice.length, 10) || choice.length == 0)
    return std::nullopt;
  choice.tactic = words[2];
  for (const std::string_view word : std::span(words).subspan(3)) {
    const size_t equals = word.find('=');
    uint64_t distance = 0;
    if ((word[0] != '-' && word[0] != '+') || equals > 3 || !parse(word.substr(1, equals - 1), distance, 10))
      return std::nullopt;
    const int step = static_cast<int>(distance);
    choice.bucket_tactics.emplace_back(word[0] == '-' ? -step : step, word.substr(equals + 1));
  }
  const auto side_and_distance = [](const auto& bucket) { return std::pair(bucket.first > 0, std::abs(bucket.first)); };
  std::ranges::stable_sort(choice.bucket_tactics, {}, side_and_distance);
  return choice;
}

std::string line_for(const Layer& layer, const ReadyLayer& ready) {
  std::string tactics = ready.fallback ? std::string(kFallbackTactic) : ready.tactic.name();
  for (const BucketTactic& bucket : ready.bucket_tactics)
    tactics += fmt::format(" {:+}={}", bucket.step, bucket.tactic.name());
  std::string name = layer.name();
  const auto is_control = [](unsigned char c) { return c < ' '; };
  std::ranges::replace_if(name, is_control, ' ');
  const size_t length = std::max<size_t>(layer.problem.links.size(), 1);
  return fmt::format("{} {} {}  # {}\n", layer.problem.digest().hex(), length, tactics, name);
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
    for_each_layer(profile_plan, [&](const Layer& layer, const ReadyLayer& ready) { text += line_for(layer, ready); });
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

}  // namespace camshaft::core
