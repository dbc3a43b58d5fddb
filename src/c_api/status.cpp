#include "c_api/status.h"

#include "camshaft/engine.h"
#include "camshaft/overflow.h"

struct CamshaftStatus {
  CamshaftCode code;
  std::string message;
};

namespace camshaft::c_api {
namespace {

/// It exists beforehand, for when no other status can be made.
CamshaftStatus no_memory{CAMSHAFT_OUT_OF_MEMORY, "out of host memory"};

CamshaftCode code_of(std::string_view message) {
  const auto has = [&](std::string_view words) { return message.find(words) != std::string_view::npos; };
  if (has("out of memory") || has("out of host memory")) return CAMSHAFT_OUT_OF_MEMORY;
  return has("CUDA_ERROR_") ? CAMSHAFT_DEVICE_FAILED : CAMSHAFT_INVALID;
}

CamshaftStatus describe_exception() {
  try {
    throw;
  } catch (const Overflow& error) {
    return {CAMSHAFT_OVERFLOW, error.what()};
  } catch (const Cancelled& error) {
    return {CAMSHAFT_CANCELLED, error.what()};
  } catch (const Error& error) {
    return {code_of(error.what()), error.what()};
  } catch (const std::bad_alloc&) {
    return no_memory;
  } catch (const std::exception& error) {
    return {CAMSHAFT_INTERNAL, error.what()};
  } catch (...) {
    return {CAMSHAFT_INTERNAL, "a callback threw an exception of an unknown type"};
  }
}

}  // namespace

CamshaftStatus* current_status() noexcept {
  try {
    return new CamshaftStatus(describe_exception());
  } catch (const std::bad_alloc&) {
    return &no_memory;
  }
}

}  // namespace camshaft::c_api

uint32_t camshaft_abi_version() noexcept { return CAMSHAFT_ABI_VERSION; }

// It views a literal, which ends in a zero.
const char* camshaft_version() noexcept { return camshaft::version().data(); }

CamshaftCode camshaft_status_code(const CamshaftStatus* status) noexcept {
  return status != nullptr ? status->code : CAMSHAFT_OK;
}

const char* camshaft_status_message(const CamshaftStatus* status) noexcept {
  return status != nullptr ? status->message.c_str() : "";
}

void camshaft_status_release(CamshaftStatus* status) noexcept {
  if (status != &camshaft::c_api::no_memory) delete status;
}
