#include "camshaft/engine.h"

namespace camshaft {

std::string_view version() { return CAMSHAFT_VERSION; }

}  // namespace camshaft
