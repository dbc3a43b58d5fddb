// camshaft-trtexec: TensorRT's command-line tool, written over NvInfer.h.
#pragma once

#include <fmt/core.h>

#include <map>
#include <optional>
#include <stdexcept>
#include <string>
#include <vector>

#include "NvInfer.h"

namespace trtexec {

using namespace nvinfer1;
using Texts = std::vector<std::string>;

template <class... Args>
[[noreturn]] void fail(fmt::format_string<Args...> format, Args&&... args) {
  throw std::runtime_error(fmt::format(format, std::forward<Args>(args)...));
}

/// Prints each line of `text` after the time and a letter for its severity.
void print(char severity, const std::string& text);
template <class... Args>
void info(fmt::format_string<Args...> format, Args&&... args) {
  print('I', fmt::format(format, std::forward<Args>(args)...));
}

std::string read_file(const std::string& path);
void write_file(const std::string& path, std::string_view bytes);
Texts split(const std::string& text, char separator);
double to_number(const std::string& text, const std::string& flag);
/// "1x3x224x224".
std::string to_text(const Dims& dims);
Dims to_dims(const std::string& text);

/// Values by name, as in "a:1,'b:0':2". A name may hold one "*".
class NamedValues {
 public:
  NamedValues(const std::string& text, std::string flag);
  /// The last that matches.
  std::optional<std::string> find(const std::string& name) const;
  Texts values() const;
  /// Throws if an entry matches none of `names`.
  void require_known(const Texts& names, std::string_view kind) const;

 private:
  std::string flag_;
  std::vector<std::pair<std::string, std::string>> entries_;
};

class Arguments {
 public:
  /// Throws on a flag that is unknown or refused, and warns of one that is ignored.
  explicit Arguments(const Texts& words);
  static std::string help();

  bool has(const std::string& flag) const { return values_.contains(flag); }
  /// The last value given, or "".
  std::string text(const std::string& flag) const { return has(flag) ? values_.at(flag).back() : ""; }
  Texts all(const std::string& flag) const { return has(flag) ? values_.at(flag) : Texts(); }
  double number(const std::string& flag, double otherwise) const;
  NamedValues named(const std::string& flag) const { return {text(flag), flag}; }

  /// The flags that give shapes, for each profile in turn.
  std::vector<std::map<std::string, std::string>> profiles = {{}};

 private:
  std::map<std::string, Texts> values_;
};

std::unique_ptr<IHostMemory> build_plan(const Arguments& arguments, ILogger& logger);
void benchmark(ICudaEngine& engine, const Arguments& arguments);

}  // namespace trtexec
