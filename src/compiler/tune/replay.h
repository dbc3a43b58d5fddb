// Applies recorded choices in place of tuning.
#pragma once

#include "compiler/tune/choices.h"

namespace camshaft::core {

/// Does what `tune` would, as `choices` say. If they do not fit, it changes nothing and returns the reason.
std::string replay(ProfilePlan& profile_plan, const std::vector<Choice>& choices, const Backend& backend);
/// Applies those of `choices` that fit, wherever they do, and leaves the other layers undecided for `tune`.
/// Returns those layers' names.
std::vector<std::string> replay_matches(ProfilePlan& profile_plan, const std::vector<Choice>& choices,
                                        const Backend& backend);

}  // namespace camshaft::core
