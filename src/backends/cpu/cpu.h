#pragma once

#include <memory>
#include <string>
#include <vector>

#include "runtime/backend.h"

namespace camshaft::core::cpu {

/// The instruction sets that this machine can run, best first, out of "avx512_amx", "avx512_bf16", "avx512_vnni",
/// "avx512", "avx2_vnni", "avx2" and "portable".
std::vector<std::string> instruction_sets();

/// Zero threads means all usable ones. An empty `instruction_set` means $CAMSHAFT_CPU_ISA, else the best.
std::shared_ptr<Backend> make_backend(int threads = 0, const std::string& instruction_set = "");

}  // namespace camshaft::core::cpu
