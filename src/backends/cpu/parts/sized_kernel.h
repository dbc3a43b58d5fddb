#pragma once

#include "backends/cpu/parts/workspace.h"
#include "runtime/backend.h"

namespace camshaft::core::cpu {

/// A kernel that is a `Setup`, made once, and a `Run`, made for each launch.
///  - `Run(setup, launch, workspace)` evaluates sizes and cuts up the workspace. It touches no memory, so that it also
///    serves to measure the workspace, when the launch has symbols alone.
///  - `Run::execute()` does the work.
template <class Setup, class Run>
class SizedKernel : public Kernel {
 public:
  template <class... Arguments>
  explicit SizedKernel(const Arguments&... arguments) : setup_(arguments...) {}

  void launch(const Launch& launch) const override {
    Carver workspace(launch.workspace);
    Run(setup_, launch, workspace).execute();
  }

  size_t workspace_bytes(Symbols symbols) const override {
    Carver workspace;
    const Launch launch{.symbols = symbols};
    [[maybe_unused]] const Run run(setup_, launch, workspace);
    return workspace.used();
  }

  bool packs([[maybe_unused]] size_t input) const override {
    if constexpr (requires { setup_.packs(input); }) return setup_.packs(input);
    return false;
  }

 protected:
  Setup setup_;
};

}  // namespace camshaft::core::cpu
