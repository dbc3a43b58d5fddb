#include "backends/cuda/target.h"

#include <algorithm>

#include "backends/cuda/driver/library.h"
#include "base/numeric.h"

namespace camshaft::core::cuda {

bool is_portable_forced() { return environment("CAMSHAFT_CUDA_PORTABLE") == "1"; }

Target::Target(int capability)
    : chip(chip_with(capability)),
      multiprocessors(chip.multiprocessors),
      shared_per_block(chip.shared_per_block << 10),
      shared_per_multiprocessor(chip.shared_per_multiprocessor << 10),
      l2_bytes(static_cast<size_t>(chip.l2_mebibytes) << 20),
      bytes_per_microsecond(chip.terabytes_per_second * 1e6),
      fp32_flops_per_microsecond(chip.fp32_teraflops * 1e6) {}

int Target::resident_blocks(int threads, int registers, int shared_bytes) const {
  if (registers > 255 || shared_bytes > shared_per_block) return 0;
  // Each quarter of a multiprocessor has its own 512 registers a lane, and each block takes 1 KB more than it asks for.
  const int by_registers = 512 / static_cast<int>(round_up(registers, 8)) * 128 / threads;
  return std::min({by_registers, shared_per_multiprocessor / (shared_bytes + 1024), 1536 / threads, 16});
}

}  // namespace camshaft::core::cuda
