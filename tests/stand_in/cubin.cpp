#include "cubin.h"

#include <elf.h>

#include <cstdint>
#include <cstring>
#include <span>
#include <string_view>

namespace stand_in {
namespace {

template <class T>
T read(const char* at) {
  T value;
  std::memcpy(&value, at, sizeof(T));
  return value;
}

/// Calls `visit(attribute, words)` for each entry of an `.nv.info` section that has words of its own.
template <class Visit>
void for_each_attribute(std::string_view section, const Visit& visit) {
  constexpr char kSized = 4;
  for (size_t at = 0; at < section.size(); at += 4) {
    if (section[at] != kSized) continue;
    visit(section[at + 1], reinterpret_cast<const int32_t*>(&section[at + 4]));
    at += read<uint16_t>(&section[at + 2]);
  }
}

/// An instruction is 16 bytes, and its low 9 bits say what it does.
void read_code(std::string_view code, Kernel& kernel) {
  enum : uint16_t { kDmul = 0x28, kDadd, kDsetp, kDfma, kImma = 0x37, kHmma = 0x3c, kQmma = 0x7a };
  for (size_t at = 0; at < code.size(); at += 16) {
    const int opcode = read<uint16_t>(&code[at]) & 0x1ff;
    kernel.has_fp64 |= opcode >= kDmul && opcode <= kDfma;
    kernel.has_mma |= opcode == kImma || opcode == kHmma || opcode == kQmma;
  }
}

}  // namespace

Cubin read_cubin(const char* image) {
  if (std::strncmp(image, ELFMAG, SELFMAG) != 0) return {};
  const auto header = read<Elf64_Ehdr>(image);
  const std::span sections(reinterpret_cast<const Elf64_Shdr*>(image + header.e_shoff), header.e_shnum);
  const bool is_new_layout = header.e_ident[EI_ABIVERSION] >= 8;
  Cubin cubin{static_cast<int>((is_new_layout ? header.e_flags >> 8 : header.e_flags) & 0xff)};
  cubin.cuda = is_new_layout && cubin.capability < 100 ? 13 : 12;

  const auto name_of = [&](const Elf64_Shdr& section) {
    return std::string(image + sections[header.e_shstrndx].sh_offset + section.sh_name);
  };
  std::map<std::string, std::string_view> contents;
  for (const Elf64_Shdr& section : sections) contents[name_of(section)] = {image + section.sh_offset, section.sh_size};

  constexpr char kMostThreads = 0x05, kRegisters = 0x2f;
  const auto* symbols = reinterpret_cast<const Elf64_Sym*>(contents[".symtab"].data());
  for_each_attribute(contents[".nv.info"], [&](char attribute, const int32_t* words) {
    if (attribute == kRegisters) cubin.kernels[&contents[".strtab"][symbols[words[0]].st_name]].registers = words[1];
  });
  for (auto& [name, each] : cubin.kernels) {
    Kernel& kernel = each;
    kernel.name = name;
    // From Hopper on, the section begins with the kilobyte that the system reserves.
    const auto shared = static_cast<int>(contents[".nv.shared." + name].size());
    kernel.static_shared_bytes = shared > 0 && cubin.capability >= 90 ? shared - 1024 : shared;
    read_code(contents[".text." + name], kernel);
    for_each_attribute(contents[".nv.info." + name], [&](char attribute, const int32_t* words) {
      if (attribute == kMostThreads) kernel.most_threads = words[0] * words[1] * words[2];
    });
  }
  return cubin;
}

}  // namespace stand_in
