// What tuning decided, in a form that can be stored and applied again. Plans hold it as the same text that users keep.
#pragma once

#include <string>
#include <vector>

#include "runtime/plan.h"

namespace camshaft::core {

struct Choice {
  Digest problem;
  /// How many layers of the lowered program it covers: more than one for a chain.
  size_t length = 1;
  std::string tactic;
  /// Each is a step of the `ShapeBuckets`, and the tactic from there outwards.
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

/// Does what `tune` would, as `choices` say. If they do not fit, it changes nothing and returns the reason.
std::string replay(ProfilePlan& profile_plan, const std::vector<Choice>& choices, const Backend& backend);
/// Applies those of `choices` that fit, wherever they do, and leaves the other layers undecided for `tune`.
/// Returns those layers' names.
std::vector<std::string> replay_matches(ProfilePlan& profile_plan, const std::vector<Choice>& choices,
                                        const Backend& backend);

}  // namespace camshaft::core
