// The C API's handles as owners, and its statuses as exceptions that stay inside a plug-in.
#pragma once

#include <camshaft/c_api.h>

#include <functional>
#include <map>
#include <memory>
#include <numeric>
#include <span>
#include <stdexcept>
#include <string>
#include <vector>

namespace camshaft::hosts {

class Failure : public std::runtime_error {
 public:
  explicit Failure(const std::string& message, CamshaftCode code = CAMSHAFT_INVALID)
      : std::runtime_error(message), code_(code) {}
  CamshaftCode code() const { return code_; }

 private:
  CamshaftCode code_;
};

struct Release {
  void operator()(CamshaftStatus* status) const { camshaft_status_release(status); }
  void operator()(CamshaftEngine* engine) const { camshaft_engine_release(engine); }
  void operator()(CamshaftContext* context) const { camshaft_context_release(context); }
  void operator()(CamshaftSupport* support) const { camshaft_support_release(support); }
  void operator()(CamshaftStream* stream) const { camshaft_stream_release(stream); }
  void operator()(CamshaftBuffer* buffer) const { camshaft_buffer_release(buffer); }
};

template <class Handle>
using Owned = std::unique_ptr<Handle, Release>;

inline void check(CamshaftStatus* status) {
  const Owned<CamshaftStatus> owned(status);
  if (owned) throw Failure(camshaft_status_message(status), camshaft_status_code(status));
}

/// Calls a function whose last argument receives a new handle.
template <class Handle, class Function, class... Arguments>
Owned<Handle> make(Function function, Arguments... arguments) {
  Handle* handle = nullptr;
  check(function(arguments..., &handle));
  return Owned<Handle>(handle);
}

using Settings = std::map<std::string, std::string>;

/// `CamshaftOptions`, with the list that they point to. `settings` outlive them.
class Options : public CamshaftOptions {
 public:
  explicit Options(const Settings& given) : CamshaftOptions CAMSHAFT_OPTIONS_INIT {
    for (const auto& [name, value] : given) list_.push_back({name.c_str(), value.c_str()});
    settings = list_.data();
    setting_count = list_.size();
  }
  Options(const Options&) = delete;
  Options& operator=(const Options&) = delete;

 private:
  std::vector<CamshaftSetting> list_;
};

inline std::string device_name(int32_t gpu) { return gpu == CAMSHAFT_CPU ? "cpu" : "cuda:" + std::to_string(gpu); }
inline CamshaftMemory memory_on(int32_t gpu) { return gpu == CAMSHAFT_CPU ? CAMSHAFT_HOST : CAMSHAFT_DEVICE; }
inline std::string in_quotes(std::string_view name) { return '"' + std::string(name) + '"'; }

inline size_t bytes_of(CamshaftType type, std::span<const int64_t> shape) {
  return std::accumulate(shape.begin(), shape.end(), camshaft_type_size(type), std::multiplies<size_t>());
}

/// An output's shape for the inputs now bound, with -1 for a size that depends on data.
inline std::span<const int64_t> output_shape(CamshaftContext* context, size_t index) {
  const int64_t* shape = nullptr;
  size_t rank = 0;
  check(camshaft_context_output_shape(context, index, &shape, &rank));
  return {shape, rank};
}

}  // namespace camshaft::hosts
