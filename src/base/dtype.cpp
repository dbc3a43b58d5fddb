#include <algorithm>
#include <array>
#include <cmath>
#include <limits>

#include "base/error.h"
#include "base/numeric.h"

namespace camshaft {
namespace {

struct Traits {
  std::string_view name, short_name;
  size_t size;
  double largest;
};

template <class T>
constexpr Traits native(std::string_view name, std::string_view short_name) {
  return {name, short_name, sizeof(T), static_cast<double>(std::numeric_limits<T>::max())};
}

constexpr std::array<Traits, core::kDTypeCount> kTraits = {
    native<bool>("bool", "bool"),
    native<int8_t>("int8", "i8"),
    native<uint8_t>("uint8", "u8"),
    native<int16_t>("int16", "i16"),
    native<uint16_t>("uint16", "u16"),
    native<int32_t>("int32", "i32"),
    native<uint32_t>("uint32", "u32"),
    native<int64_t>("int64", "i64"),
    native<uint64_t>("uint64", "u64"),
    Traits{"float16", "f16", 2, 65504},
    Traits{"bfloat16", "bf16", 2, 0x1.fep127},
    native<float>("float32", "f32"),
    native<double>("float64", "f64"),
    Traits{"float8_e4m3fn", "f8e4m3", 1, 448},
    Traits{"float8_e5m2", "f8e5m2", 1, 57344},
};

const Traits& traits(DType dtype) { return kTraits.at(static_cast<size_t>(dtype)); }

}  // namespace

size_t size_of(DType dtype) { return traits(dtype).size; }
std::string_view name_of(DType dtype) { return traits(dtype).name; }

DType dtype_named(std::string_view name) {
  std::vector<std::string> known;
  for (const Traits& candidate : kTraits) {
    if (candidate.name == name) return static_cast<DType>(known.size());
    known.emplace_back(candidate.name);
  }
  core::fail("unknown element type \"{}\"; the choices are {}", name, core::join(known));
}

namespace core {

std::string_view short_name(DType t) { return traits(t).short_name; }
double largest(DType t) { return traits(t).largest; }

int64_t wrap_to(DType t, int64_t value) {
  if (t == DType::boolean) return value != 0 ? 1 : 0;
  const auto spare = static_cast<int>(64 - 8 * size_of(t));
  const uint64_t top = static_cast<uint64_t>(value) << spare;
  return is_unsigned(t) ? static_cast<int64_t>(top >> spare) : static_cast<int64_t>(top) >> spare;
}

int64_t truncate_to(DType t, double value) {
  if (t == DType::boolean) return value != 0 ? 1 : 0;
  if (std::isnan(value)) return 0;
  if (t == DType::u64) return value >= 0x1p64 ? -1 : static_cast<int64_t>(static_cast<uint64_t>(std::max(value, 0.0)));
  if (t == DType::i64 && value >= 0x1p63) return std::numeric_limits<int64_t>::max();
  return static_cast<int64_t>(std::clamp(value, is_unsigned(t) ? 0 : -largest(t) - 1, largest(t)));
}

}  // namespace core
}  // namespace camshaft
