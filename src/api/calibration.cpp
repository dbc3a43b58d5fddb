// The text is a line "TRT-<version>-<algorithm>", then "<tensor>: <hex>" with the bits of each FP32 scale.
#include "camshaft/calibration.h"

#include <bit>
#include <charconv>
#include <cmath>

#include "api/state.h"
#include "base/error.h"
#include "compiler/accuracy/tensor_names.h"

namespace camshaft {
namespace {

using core::fail;

constexpr std::string_view kHeaderStart = "TRT-";
/// TensorRT 10.13.3, whose interface the facade follows.
constexpr int kVersion = 101303;

std::string_view trimmed(std::string_view text) {
  // C programs often count a string's terminator in its length.
  constexpr std::string_view kBlanks(" \t\v\f\0", 5);
  const size_t first = text.find_first_not_of(kBlanks);
  return first == std::string_view::npos ? "" : text.substr(first, text.find_last_not_of(kBlanks) + 1 - first);
}

/// Removes the first line, which ends at LF, CRLF or CR.
std::string_view take_line(std::string_view& text) {
  const std::string_view line = text.substr(0, text.find_first_of("\r\n"));
  text.remove_prefix(line.size());
  if (text.starts_with('\r')) text.remove_prefix(1);
  if (text.starts_with('\n')) text.remove_prefix(1);
  return line;
}

float scale_in(std::string_view hex) {
  if (hex.starts_with("0x") || hex.starts_with("0X")) hex.remove_prefix(2);
  uint32_t bits = 0;
  const auto [end, error] = std::from_chars(hex.data(), hex.data() + hex.size(), bits, 16);
  if (error != std::errc() || end != hex.data() + hex.size())
    fail("its scale must be the 8 hex digits of an FP32 number");
  const auto scale = std::bit_cast<float>(bits);
  // TensorRT drops leading zeros, but no real scale is that small.
  if (hex.size() < 8 && bits != 0) fail("its scale has only {} of 8 hex digits; the text may be cut short", hex.size());
  if (scale < 0) fail("its scale, {:g}, is negative", scale);
  return std::abs(scale);
}

void read_entry(std::string_view line, Ranges& ranges) {
  const size_t colon = line.rfind(':');
  const std::string_view name = trimmed(line.substr(0, colon));
  if (colon == std::string_view::npos || name.empty()) fail("expected a tensor's name, a colon and its scale in hex");
  const double range = core::kCacheSteps * scale_in(trimmed(line.substr(colon + 1)));
  // TensorRT writes NaN for a tensor that it could not measure.
  if (std::isnan(range)) return;
  if (ranges.emplace(name, range).first->second != range) fail("\"{}\" already has another scale", name);
}

}  // namespace

const Ranges& ranges_of(const Engine& engine) { return engine.impl().compiled->ranges; }

Ranges read_calibration_cache(std::string_view text) {
  if (text.starts_with("\xff\xfe") || text.starts_with("\xfe\xff"))
    fail("the calibration cache is in UTF-16; save it as UTF-8");
  if (text.starts_with("\xef\xbb\xbf")) text.remove_prefix(3);
  Ranges ranges;
  bool has_header = false;
  for (size_t number = 1; !text.empty(); ++number) {
    const std::string_view line = trimmed(take_line(text));
    if (line.empty()) continue;
    try {
      if (has_header) read_entry(line, ranges);
      has_header = has_header || line.starts_with(kHeaderStart);
      if (!has_header) fail("expected a first line such as TRT-8601-EntropyCalibration2");
    } catch (const Error& error) {
      fail("line {} of the calibration cache: {}", number, error.what());
    }
  }
  if (ranges.empty()) fail("the calibration cache holds no scales");
  return ranges;
}

std::string write_calibration_cache(const Ranges& ranges, Calibration method) {
  core::require_valid(ranges);
  std::string text = fmt::format("{}{}-{}\n", kHeaderStart, kVersion,
                                 method == Calibration::min_max ? "MinMaxCalibration" : "EntropyCalibration2");
  for (const auto& [name, range] : ranges) {
    if (trimmed(name).empty() || trimmed(name) != name || name.find_first_of("\r\n") != std::string::npos)
      fail("a calibration cache cannot hold the name {:?}: it is blank at an end or has a line break", name);
    text += fmt::format("{}: {:08x}\n", name, std::bit_cast<uint32_t>(static_cast<float>(range / core::kCacheSteps)));
  }
  return text;
}

}  // namespace camshaft
