// A generator's file. Without an encoder it is the decoder's plan. With one, it is a header and then both plans.
#pragma once

#include "api/generate/decoder_model.h"

namespace camshaft::core {

void save_generator(const DecoderModel& model, const std::string& path);
DecoderModel load_generator(const std::string& path, const LoadOptions& options);

}  // namespace camshaft::core
