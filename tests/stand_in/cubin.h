// Reads what a driver needs to know from NVRTC's output, which is an ELF file.
#pragma once

#include <map>
#include <string>

namespace stand_in {

struct Kernel {
  std::string name;
  int registers = 0;
  int static_shared_bytes = 0;
  /// Its launch bound.
  int most_threads = 1024;
  bool has_fp64 = false;
  bool has_mma = false;
  /// What the program has allowed it.
  int most_dynamic_shared_bytes = 48 << 10;
};

struct Cubin {
  int capability = 0;
  /// The major version of CUDA that a driver must have to read the file.
  int cuda = 0;
  std::map<std::string, Kernel> kernels;
};

/// Text, which is PTX, gives no kernels and no capability.
Cubin read_cubin(const char* image);

}  // namespace stand_in
