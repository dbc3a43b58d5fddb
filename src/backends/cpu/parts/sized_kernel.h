#pragma once

#include "backends/cpu/parts/workspace.h"
#include "runtime/backend.h"

namespace camshaft::core::cpu {

/// A kernel that is a `Setup`, made once, and a `Run`, made for each launch.
///  - `Run(setup, launch, workspace)` evaluates sizes and cuts up the workspace. It touches no memory, so that it also
///    serves to measure the workspace, when the launch has symbols alone.
///  - `Run::execute()` does the work.
template <class Setup, class Run, class Base = Kernel>
class SizedKernel : public Base {
 public:
  template <class... Arguments>
  explicit SizedKernel(const Arguments&... arguments) : setup_(arguments...) {}

  void launch(const Launch& launch) const override {
    BumpAllocator workspace(launch.workspace);
    Run(setup_, launch, workspace).execute();
  }

  size_t workspace_bytes(Symbols symbols) const override {
    BumpAllocator workspace;
    const Launch launch{.symbols = symbols};
    [[maybe_unused]] const Run run(setup_, launch, workspace);
    return workspace.used();
  }

  bool packs([[maybe_unused]] size_t input) const override {
    if constexpr (requires { setup_.packs(input); }) return setup_.packs(input);
    if constexpr (requires { setup_.factors; }) return setup_.factors.weights.replaces(input);
    return false;
  }

 protected:
  Setup setup_;
};

/// A kernel that can also compute any range of its output pixels, which lets tactics/chain.cpp interleave it with
/// others.
class PixelKernel : public Kernel {
 public:
  /// Fills what all threads share. It comes before `compute`.
  virtual void prepare(const Launch& launch) const = 0;
  /// On the calling thread, which has `slot` in the pool.
  virtual void compute(const Launch& launch, int64_t first_pixel, int64_t end_pixel, int slot) const = 0;
};

/// For a `Run` that also has `prepare()` and `compute(epilogue, first_pixel, end_pixel, slot)`.
template <class Setup, class Run>
class SizedPixelKernel : public SizedKernel<Setup, Run, PixelKernel> {
 public:
  using SizedKernel<Setup, Run, PixelKernel>::SizedKernel;

  void prepare(const Launch& launch) const override {
    BumpAllocator workspace(launch.workspace);
    Run(this->setup_, launch, workspace).prepare();
  }

  void compute(const Launch& launch, int64_t first_pixel, int64_t end_pixel, int slot) const override {
    BumpAllocator workspace(launch.workspace);
    Run(this->setup_, launch, workspace).compute({this->setup_.epilogue, launch}, first_pixel, end_pixel, slot);
  }
};

}  // namespace camshaft::core::cpu
