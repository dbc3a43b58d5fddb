// The tactics file: what tuning decided, as text. Plans hold the same text that users keep.
#pragma once

#include <string>
#include <vector>

#include "runtime/plan.h"

namespace camshaft::core {

/// What stands for the tactic of a layer that runs on the reference back end.
constexpr std::string_view kFallbackTactic = "fallback";

struct Choice {
  Digest problem;
  /// How many layers of the lowered program it covers: more than one for a chain.
  size_t length = 1;
  std::string tactic;
  /// Each is a step of the `ShapeBuckets`, and the tactic from there outwards. On each side the nearest is first.
  std::vector<std::pair<int, std::string>> bucket_tactics = {};
};

struct Choices {
  /// The release that wrote them. The first one did not say, so its files leave this empty.
  std::string release;
  /// Each in running order.
  std::vector<std::vector<Choice>> profiles;

  /// Another release may fuse layers otherwise or have other tactics, so its choices need not all fit.
  bool is_from_another_release() const;
};

std::string choices_text(const Plan& plan);
/// Comments, blank lines, stray spaces, CRLF and a byte-order mark make no difference.
Choices parse_choices(std::string_view text);

}  // namespace camshaft::core
