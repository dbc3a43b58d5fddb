#include "support/kernel_sources.h"

#include <gtest/gtest.h>

#include <fstream>
#include <map>

#include "backends/cuda/codegen/embedded.h"
#include "backends/cuda/cuda.h"
#include "base/error.h"
#include "compiler/compile_plan.h"
#include "compiler/tune/chains.h"

namespace camshaft::core::test {
namespace {

namespace fs = std::filesystem;

/// Turing's mma.sync, Ampere's, and wgmma.
constexpr int kCapabilities[] = {75, 80, 90};

void write(const fs::path& path, std::string_view text) {
  fs::create_directories(path.parent_path());
  std::ofstream(path) << text;
}

/// "Suite.Test/0" for the running test's first case.
std::string next_case_name() {
  static std::map<std::string, int> cases_so_far;
  const testing::TestInfo& test = *testing::UnitTest::GetInstance()->current_test_info();
  const std::string name = fmt::format("{}.{}", test.test_suite_name(), test.name());
  return fmt::format("{}/{}", name, cases_so_far[name]++);
}

void write_for_gpu(const Case& test_case, int capability, const fs::path& folder) {
  const std::shared_ptr<Backend> backend = cuda::make_compile_only_backend(capability);
  const Program program =
      lower_for({test_case.graph, test_case.allow_tf32 ? Precision::tf32 : Precision::fp32}, *backend);
  Ints symbols = test_case.symbols[0];
  symbols.resize(program.symbol_count);

  const auto write_tactics = [&](const Problem& problem, const std::string& label) {
    for (const Tactic& tactic : backend->tactics(problem, symbols)) {
      const std::string name =
          fmt::format("sm_{}.{}.{}.{}.cu", capability, label, tactic.implementation, tactic.variant);
      write(folder / name, join(backend->sources(problem, tactic), "\n// The tactic's next program.\n"));
    }
  };
  const std::vector<Layer>& layers = program.blocks[0].layers;
  for (size_t i = 0; i < layers.size(); ++i) write_tactics(layers[i].problem, fmt::format("layer{}", i));
  for (const Chain& chain : find_chains(program, backend->longest_chain(), [](const Problem&) { return true; }))
    write_tactics(chain.layer.problem, fmt::format("layers{}-{}", chain.first, chain.first + chain.length - 1));
}

}  // namespace

void write_kernel_sources(const Case& test_case, const fs::path& folder) {
  if (!fs::exists(folder / "headers")) {
    for (const cuda::EmbeddedFile& file : cuda::embedded_files()) write(folder / "headers" / file.name, file.text);
  }
  const std::string name = next_case_name();
  for (const int capability : kCapabilities) write_for_gpu(test_case, capability, folder / name);
}

}  // namespace camshaft::core::test
