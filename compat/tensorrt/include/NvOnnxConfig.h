#pragma once

#include "NvOnnxParser.h"
