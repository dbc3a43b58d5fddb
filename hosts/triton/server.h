// Triton's errors, log and element types, in our terms.
#pragma once

#include "common/handles.h"
#include "triton/api.h"

namespace camshaft::hosts::triton {

using hosts::check;
/// Takes the error, and throws it as a `Failure`.
void check(Error* error);
/// Takes an error that nobody could act on, and logs it.
void report(Error* error) noexcept;
/// A new error for the exception that is being handled.
Error* current_error() noexcept;
void log(LogLevel level, const std::string& message);

struct ElementType {
  CamshaftType ours;
  DataType theirs;
  /// As a model's configuration spells it.
  const char* name;
};
/// Throws if Triton has no such type.
const ElementType& element_type(const CamshaftTensorInfo& tensor);

}  // namespace camshaft::hosts::triton
