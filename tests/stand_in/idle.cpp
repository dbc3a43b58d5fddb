// Every function of the driver that driver.cpp does not define succeeds and does nothing.
#include "backends/cuda/driver/driver.h"

#define CAMSHAFT_IDLE(name, suffix, ...) \
  extern "C" __attribute__((weak)) int cu##name##suffix() { return 0; }
CAMSHAFT_DRIVER_FUNCTIONS(CAMSHAFT_IDLE)
