#pragma once

#include "camshaft/calibration.h"
#include "camshaft/check.h"
#include "camshaft/device.h"
#include "camshaft/engine.h"
#include "camshaft/error.h"
#include "camshaft/graph.h"
#include "camshaft/hardware.h"
#include "camshaft/info.h"
#include "camshaft/options.h"
#include "camshaft/tensor.h"
#include "camshaft/tuning.h"
