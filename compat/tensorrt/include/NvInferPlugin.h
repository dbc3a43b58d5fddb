#pragma once

#include "NvInferPluginUtils.h"
