#include "backends/cuda/target.h"

#include <algorithm>
#include <charconv>

#include "backends/cuda/driver/library.h"
#include "base/error.h"
#include "base/numeric.h"

namespace camshaft::core::cuda {
namespace {

/// The capability that $CAMSHAFT_CUDA_PORTABLE names, or else the GPU's own.
int held_capability(int real) {
  const std::string name = environment("CAMSHAFT_CUDA_PORTABLE");
  if (!is_portable_forced() || name == "1") return real;
  int held = 0;
  if (name.starts_with("sm_")) std::from_chars(name.data() + 3, name.data() + name.size(), held);
  if (held < 50 || name != fmt::format("sm_{}", held))
    fail("CAMSHAFT_CUDA_PORTABLE is \"{}\"; it takes 0, 1 or a chip such as sm_75", name);
  if (held > real) fail("CAMSHAFT_CUDA_PORTABLE names {}, which is newer than this GPU, sm_{}", name, real);
  return held;
}

}  // namespace

bool is_portable_forced() {
  const std::string setting = environment("CAMSHAFT_CUDA_PORTABLE");
  return !setting.empty() && setting != "0";
}

Target::Target(int capability)
    : real_capability(capability),
      chip(chip_with(held_capability(capability))),
      multiprocessors(chip.multiprocessors),
      shared_per_block(chip.shared_per_block << 10),
      shared_per_multiprocessor(chip.shared_per_multiprocessor << 10),
      l2_bytes(static_cast<size_t>(chip.l2_mebibytes) << 20),
      bytes_per_microsecond(chip.terabytes_per_second * 1e6),
      fp32_flops_per_microsecond(chip.fp32_teraflops * 1e6) {}

bool Target::has_mma(DType element) const {
  if (element == DType::f8e4m3) return chip.has(Chip::kFp8);
  return chip.has(element == DType::bf16 || element == DType::f32 ? Chip::kAmpereMma : Chip::kTuringMma);
}

int Target::resident_blocks(int threads, int registers, int shared_bytes) const {
  if (registers > 255 || shared_bytes > shared_per_block) return 0;
  // Each quarter of a multiprocessor has its own 512 registers a lane.
  const int by_registers = 512 / static_cast<int>(round_up(registers, 8)) * 128 / threads;
  // From Ampere on, each block takes 1 KB more than it asks for.
  const int taken = std::max(shared_bytes + (chip.has(Chip::kAmpereMma) ? 1024 : 0), 1);
  const int most_threads = chip.capability == 75 ? 1024 : 1536;
  return std::min({by_registers, shared_per_multiprocessor / taken, most_threads / threads, 16});
}

}  // namespace camshaft::core::cuda
