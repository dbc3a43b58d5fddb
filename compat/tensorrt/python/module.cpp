#include <dlfcn.h>

#include <string_view>

#include "bindings.h"

namespace camshaft::trt::python {
namespace {

/// `enumerators` is the text of a C++ declaration, in which an alias follows what it stands for.
template <class Enum>
void bind_enum(nb::module_& module, const char* name, std::string_view enumerators) {
  nb::enum_<Enum> type(module, name);
  for (int32_t value = -1; !enumerators.empty();) {
    const std::string_view item = enumerators.substr(0, enumerators.find(','));
    enumerators.remove_prefix(std::min(item.size() + 1, enumerators.size()));
    if (item.find('=') == std::string_view::npos) ++value;
    const std::string_view member = item.substr(item.find('k') + 1);
    type.value(std::string(member.substr(0, member.find(' '))).c_str(), static_cast<Enum>(value));
  }
}

}  // namespace

nb::object helper(const char* name) {
  static const nb::handle values = nb::module_::import_("camshaft.trt._values").release();
  return values.attr(name);
}

Buffer::Buffer(nb::handle object) {
  if (PyObject_GetBuffer(object.ptr(), &view_, PyBUF_SIMPLE) != 0) throw nb::python_error();
}

bool read_dims(nb::handle source, Dims& dims) noexcept try {
  dims = {};
  if (nb::isinstance<nb::str>(source)) return false;
  for (const nb::handle size : source) {
    if (dims.nbDims == Dims::MAX_DIMS || !nb::try_cast(size, dims.d[dims.nbDims++])) return false;
  }
  return true;
} catch (const std::exception&) {
  return false;
}

bool read_weights(nb::handle source, Weights& weights) noexcept try {
  const nb::object parts = helper("weights_parts")(source);
  weights = {nb::cast<DataType>(parts[0]), nb::cast<Address>(parts[1]).value, nb::cast<int64_t>(parts[2])};
  return true;
} catch (const std::exception&) {
  return false;
}

nb::handle write_dims(const Dims& dims) noexcept try {
  nb::list sizes;
  for (int32_t i = 0; i < dims.nbDims; ++i) sizes.append(dims.d[i]);
  return (dims.nbDims >= 0 ? helper("Dims")(sizes) : helper("invalid_dims")()).release();
} catch (nb::python_error& error) {
  error.restore();
  return {};
}

nb::handle write_weights(const Weights& weights) noexcept try {
  return helper("weights_array")(weights.type, Address{const_cast<void*>(weights.values)}, weights.count).release();
} catch (nb::python_error& error) {
  error.restore();
  return {};
}

void bind_enums(nb::module_& module) {
#define CAMSHAFT_TRT_BIND_ENUM(Name, ...) \
  bind_enum<Name>(module, std::string_view(#Name) == "ErrorCode" ? "ErrorCodeTRT" : #Name, #__VA_ARGS__);
#define CAMSHAFT_TRT_TEXT(...) #__VA_ARGS__
#define CAMSHAFT_TRT_EXPANDED_TEXT(...) CAMSHAFT_TRT_TEXT(__VA_ARGS__)
  CAMSHAFT_TRT_ENUMS(CAMSHAFT_TRT_BIND_ENUM)
  bind_enum<nvonnxparser::ErrorCode>(module, "ErrorCode", CAMSHAFT_TRT_EXPANDED_TEXT(CAMSHAFT_TRT_PARSER_ERROR_CODES));
  bind_enum<nvonnxparser::OnnxParserFlag>(module, "OnnxParserFlag",
                                          CAMSHAFT_TRT_EXPANDED_TEXT(CAMSHAFT_TRT_PARSER_FLAGS));
  bind_enum<ILogger::Severity>(module, "Severity", "kINTERNAL_ERROR, kERROR, kWARNING, kINFO, kVERBOSE");
}

}  // namespace camshaft::trt::python

NB_MODULE(_trt, module) {
  using namespace camshaft::trt::python;
  nb::set_leak_warnings(false);
  module.attr("VERSION") = nb::make_tuple(NV_TENSORRT_MAJOR, NV_TENSORRT_MINOR, NV_TENSORRT_PATCH, NV_TENSORRT_BUILD);
  Dl_info library{};
  dladdr(reinterpret_cast<void*>(getPluginRegistry), &library);
  module.attr("LIBRARY") = nb::bytes(library.dli_fname);
  module.attr("PARSER_VERSION") = getNvOnnxParserVersion();
  bind_enums(module);
  bind_network(module);
  bind_runtime(module);
  bind_builder(module);
  bind_refitter(module);
  bind_plugins(module);
}
