#pragma once

#include "backends/cuda/driver/device.h"
#include "backends/cuda/driver/driver.h"

namespace camshaft::core::cuda {

constexpr unsigned kTimedEvent = 0, kUntimedEvent = 2;

inline std::shared_ptr<void> make_event(const Device& device, unsigned flags) {
  Handle event = nullptr;
  check(driver().EventCreate(&event, flags), "making an event");
  return device.own(driver().EventDestroy, event);
}

}  // namespace camshaft::core::cuda
