#include "backends/cuda/codegen/compiler.h"

#include <algorithm>
#include <cstdlib>
#include <filesystem>
#include <map>
#include <memory>
#include <mutex>
#include <vector>

#include "backends/cuda/codegen/embedded.h"
#include "backends/cuda/driver/driver.h"
#include "backends/cuda/driver/library.h"
#include "base/error.h"

namespace camshaft::core::cuda {
namespace {

namespace fs = std::filesystem;

/// Follows each cubin, where the driver does not look, with the major version of CUDA that the driver must have.
constexpr std::string_view kNeedsCuda = "\nneeds CUDA ";

// clang-format off
#define CAMSHAFT_NVRTC_FUNCTIONS(X) \
  X(Version, int*, int*) \
  X(GetNumSupportedArchs, int*) \
  X(GetSupportedArchs, int*) \
  X(CreateProgram, Handle*, const char*, const char*, int, const char* const*, const char* const*) \
  X(DestroyProgram, Handle*) \
  X(CompileProgram, Handle, int, const char* const*) \
  X(GetProgramLogSize, Handle, size_t*) \
  X(GetProgramLog, Handle, char*) \
  X(GetCUBINSize, Handle, size_t*) \
  X(GetCUBIN, Handle, char*)
// clang-format on

struct Nvrtc {
#define CAMSHAFT_MEMBER(name, ...) int (*name)(__VA_ARGS__) = nullptr;
  CAMSHAFT_NVRTC_FUNCTIONS(CAMSHAFT_MEMBER)
#undef CAMSHAFT_MEMBER
  int major = 0, minor = 0;

  bool at_least(int other_major, int other_minor) const {
    return std::pair(major, minor) >= std::pair(other_major, other_minor);
  }
};

/// Libraries to try, best first. $CAMSHAFT_NVRTC, a library or its folder, rules out the rest.
std::vector<std::string> candidates() {
  std::vector<std::string> libraries;
  std::vector<fs::path> folders;
  if (const fs::path chosen = environment("CAMSHAFT_NVRTC"); !chosen.empty()) {
    if (std::error_code ignored; !fs::is_directory(chosen, ignored)) return {chosen};
    folders = {chosen};
  } else {
    libraries = {"libnvrtc.so.13", "libnvrtc.so.12"};
    folders = nvidia_folders();
  }
  for (const fs::path& folder : folders) {
    const std::vector<std::string> found = matching_files(folder / "libnvrtc.so.1[2-9]");
    libraries.insert(libraries.end(), found.rbegin(), found.rend());
  }
  return libraries;
}

/// Fills in `nvrtc`, and returns why it will not do.
std::string load(const std::string& path, int capability, Nvrtc& nvrtc) {
  void* library = dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL);
  if (library == nullptr) return "cannot be loaded";
#define CAMSHAFT_FIND(name, ...) \
  if (!find_symbol(library, "nvrtc" #name, nvrtc.name)) return "is not NVRTC 12 or later";
  CAMSHAFT_NVRTC_FUNCTIONS(CAMSHAFT_FIND)
#undef CAMSHAFT_FIND
  nvrtc.Version(&nvrtc.major, &nvrtc.minor);
  if (nvrtc.major < 12) return "is not NVRTC 12 or later";
  if (driver().problem.empty() && nvrtc.major > driver().version / 1000) {
    return fmt::format("makes code for CUDA {}, and the driver runs CUDA {}", nvrtc.major, driver().version / 1000);
  }
  int count = 0;
  nvrtc.GetNumSupportedArchs(&count);
  std::vector<int> supported(static_cast<size_t>(count));
  nvrtc.GetSupportedArchs(supported.data());
  if (std::find(supported.begin(), supported.end(), capability) == supported.end()) {
    return fmt::format("does not compile for sm_{}", capability);
  }
  // It opens its companion by bare name, which works off the loader's path only if that is loaded already.
  const fs::path companion = fmt::format("libnvrtc-builtins.so.{}.{}", nvrtc.major, nvrtc.minor);
  dlopen((fs::path(path).parent_path() / companion).c_str(), RTLD_NOW | RTLD_LOCAL);
  return "";
}

const Nvrtc& nvrtc_for(int capability) {
  static std::mutex mutex;
  static std::map<int, Nvrtc> loaded;
  const std::lock_guard lock(mutex);
  if (const auto found = loaded.find(capability); found != loaded.end()) return found->second;
  std::string tried;
  for (const std::string& path : candidates()) {
    Nvrtc nvrtc;
    const std::string problem = load(path, capability, nvrtc);
    if (problem.empty()) return loaded.emplace(capability, nvrtc).first->second;
    if (tried.find(problem) == std::string::npos) tried += fmt::format("\n  {} {}", path, problem);
  }
  const bool needs_12 = capability < 75 || (driver().problem.empty() && driver().version < 13000);
  fail(
      "compiling for a GPU needs NVIDIA's compiler NVRTC, and none that suits was found. Run \"pip install {}\", or "
      "set "
      "CAMSHAFT_NVRTC to the library's path.{}",
      needs_12 ? "nvidia-cuda-nvrtc-cu12" : "nvidia-cuda-nvrtc", tried);
}

std::string fetch(Handle program, int (*get_size)(Handle, size_t*), int (*get)(Handle, char*)) {
  size_t size = 0;
  get_size(program, &size);
  std::string bytes(size, '\0');
  get(program, bytes.data());
  return bytes;
}

}  // namespace

std::string compile(const std::string& source, const Target& target) {
  const Nvrtc& nvrtc = nvrtc_for(target.real_capability);
  std::vector<const char*> names, texts;
  for (const EmbeddedFile& file : embedded_files()) {
    names.push_back(file.name);
    texts.push_back(file.text);
  }
  Handle program = nullptr;
  const int count = static_cast<int>(names.size());
  if (nvrtc.CreateProgram(&program, source.c_str(), "kernel.cu", count, texts.data(), names.data()) != 0) {
    fail("NVRTC could not start a program");
  }
  const std::unique_ptr<Handle, int (*)(Handle*)> owner(&program, nvrtc.DestroyProgram);

  const std::string architecture = "-arch=" + chip_with(target.real_capability).architecture();
  const std::string instructions = fmt::format("-DCAMSHAFT_ARCH={}", target.chip.capability * 10);
  std::vector<const char*> options = {architecture.c_str(), instructions.c_str(), "-std=c++17", "-default-device"};
  if (nvrtc.at_least(12, 4)) options.push_back("--minimal");
  if (nvrtc.at_least(12, 9)) options.push_back("--no-cache");  // The builder has its own.
  if (nvrtc.CompileProgram(program, static_cast<int>(options.size()), options.data()) != 0) {
    fail("a kernel did not compile for sm_{}, which is a bug in Camshaft:\n{}\nIts source is:\n{}",
         target.real_capability, fetch(program, nvrtc.GetProgramLogSize, nvrtc.GetProgramLog).c_str(), source);
  }
  return fetch(program, nvrtc.GetCUBINSize, nvrtc.GetCUBIN) + fmt::format("{}{}", kNeedsCuda, nvrtc.major);
}

std::string why_unloadable(std::string_view code) {
  constexpr size_t kDigits = 2;
  if (code.size() < kDigits || !code.substr(0, code.size() - kDigits).ends_with(kNeedsCuda)) return "";
  const int needed = std::atoi(std::string(code.substr(code.size() - kDigits)).c_str());
  const int present = driver().version / 1000;
  return needed > present ? fmt::format("need CUDA {}, and the driver runs CUDA {}", needed, present) : "";
}

std::string compiler_name(const Target& target) {
  const Nvrtc& nvrtc = nvrtc_for(target.real_capability);
  return fmt::format("nvrtc {}.{}", nvrtc.major, nvrtc.minor);
}

}  // namespace camshaft::core::cuda
