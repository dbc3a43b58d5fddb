#pragma once

#include "base/pool.h"
