#include "runtime/backend.h"

#include "base/error.h"

namespace camshaft::core {

TacticId Tactic::id() const { return {digest_of(implementation).low, digest_of(variant).low}; }

std::string Backend::compile(const std::string& /*source*/) const { fail("{} has no compiler", device().id); }

}  // namespace camshaft::core
