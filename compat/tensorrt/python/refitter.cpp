#include "bindings.h"

namespace camshaft::trt::python {
namespace {

using C = IRefitter;

nb::list all_weights(const C& refitter) {
  std::vector<const char*> names(refitter.getAllWeights(0, nullptr));
  refitter.getAllWeights(static_cast<int32_t>(names.size()), names.data());
  nb::list list;
  for (const char* name : names) list.append(name);
  return list;
}

nb::tuple all_roles(const C& refitter) {
  const int32_t count = refitter.getAll(0, nullptr, nullptr);
  std::vector<const char*> layers(count);
  std::vector<WeightsRole> roles(count);
  refitter.getAll(count, layers.data(), roles.data());
  nb::list first, second;
  for (int32_t i = 0; i < count; ++i) {
    first.append(layers[i]);
    second.append(roles[i]);
  }
  return nb::make_tuple(first, second);
}

}  // namespace

void bind_refitter(nb::module_& module) {
  nb::class_<C> type(module, "Refitter");
  bind_reporter(type);
  CAMSHAFT_TRT_BIND_SETTING(, , MaxThreads, max_threads)
  CAMSHAFT_TRT_BIND_SETTING(, , WeightsValidation, weights_validation)
  type.def(
          "__init__", [](C* c, ICudaEngine& engine, nb::handle logger) { new (c) C(engine, logger_for(logger)); },
          "engine"_a, "logger"_a)
      .def("get_all_weights", all_weights)
      .def("get_all", all_roles)
      .def("_set_named", &C::setNamedWeights)
      .def("_set", &C::setWeights)
      .def("_prototype",
           [](C& c, const char* name) {
             const Weights weights = c.getWeightsPrototype(name);
             return nb::make_tuple(weights.type, 0, weights.count);
           })
      .def("get_named_weights", &C::getNamedWeights, "weights_name"_a)
      .def("unset_named_weights", &C::unsetNamedWeights, "weights_name"_a)
      .def("refit_cuda_engine", &C::refitCudaEngine, WithoutGil());
  using P = nvonnxparser::IParserRefitter;
  nb::class_<P, nvonnxparser::ModelReader>(module, "OnnxParserRefitter")
      .def(
          "__init__", [](P* p, C& refitter, nb::handle logger) { new (p) P(refitter, logger_for(logger)); },
          "refitter"_a, "logger"_a, nb::keep_alive<1, 2>())
      .def("refit_model_proto", &P::refitModelProto)
      .def("refit_from_bytes", taking_model(&P::refitFromBytes), "model"_a, "path"_a = nb::none())
      .def(
          "refit_from_file", [](P& p, nb::handle model) { return p.refitFromFile(nb::str(model).c_str()); }, "model"_a);
}

}  // namespace camshaft::trt::python
