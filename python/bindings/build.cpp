#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <exception>

#include "camshaft/calibration.h"
#include "camshaft/check.h"
#include "camshaft/explain.h"
#include "camshaft/generator.h"
#include "camshaft/graph.h"
#include "camshaft/hardware.h"
#include "camshaft/weight_precision.h"
#include "images.h"
#include "runner.h"

namespace camshaft::python {
namespace {

/// Python's callbacks for the length of one build. An engine may keep its options for longer, and then they are silent.
/// Only touched with the GIL held.
struct Callbacks {
  nb::handle log, progress, next_sample;
  /// What one of them raised, KeyboardInterrupt included. It stops the build, and is raised again after it.
  std::exception_ptr raised;

  /// Calls one of them, and returns whether the build should go on.
  template <class Call>
  bool guard(const Call& call) {
    const nb::gil_scoped_acquire acquire;
    if (!log.is_valid()) return true;
    try {
      return !raised && call();
    } catch (const nb::python_error&) {
      raised = std::current_exception();
      return false;
    }
  }
};

Profile profile_of(nb::handle ranges) {
  using Shape = std::vector<int64_t>;
  Profile profile;
  for (const auto& [name, r] : nb::cast<nb::dict>(ranges)) {
    profile[nb::cast<std::string>(name)] = {nb::cast<Shape>(r[0]), nb::cast<Shape>(r[1]), nb::cast<Shape>(r[2])};
  }
  return profile;
}

/// From the package's `Sample`.
Sample sample_of(nb::handle given) {
  Sample sample{{}, nb::cast<std::string>(given.attr("name"))};
  for (const auto& [key, array] : nb::cast<nb::dict>(given.attr("inputs"))) {
    const auto name = nb::cast<std::string>(key);
    sample.inputs[name] = Tensor::copy_of(borrow(array, {"sample", sample.name}).view);
  }
  return sample;
}

nb::tuple check_engine(const SharedEngine& engine, nb::handle given) {
  const Sample sample = sample_of(given);
  CheckReport report;
  {
    const Interruptible unlocked;
    report = check_report(engine.engine(), sample);
  }
  nb::list rows;
  for (const LayerCheck& c : report.layers) {
    nb::list sources;
    for (const std::string& source : c.sources) sources.append(text(source));
    rows.append(nb::make_tuple(c.layer, text(c.name), text(c.kind), nb::tuple(sources), text(name_of(c.dtype)), c.min,
                               c.max, c.error, c.non_finite, c.is_output));
  }
  nb::list not_compared;
  for (const std::string& reason : report.not_compared) not_compared.append(text(reason));
  return nb::make_tuple(rows, describe_errors(engine.engine(), report.outputs), not_compared);
}

Ranges ranges_in(nb::handle given) {
  Ranges ranges;
  for (const auto& [name, range] : nb::cast<nb::dict>(given))
    ranges[nb::cast<std::string>(name)] = nb::cast<double>(range);
  return ranges;
}

nb::dict dict_of(const Ranges& ranges) {
  nb::dict dict;
  for (const auto& [name, range] : ranges) dict[text(name)] = range;
  return dict;
}

/// From the package's `Options`.
BuildOptions options_of(nb::handle given) {
  const auto word = [&](const char* field) { return nb::cast<std::string>(given.attr(field)); };
  BuildOptions options;
  options.device = word("device");
  options.threads = nb::cast<int>(given.attr("threads"));
  options.tune = nb::cast<bool>(given.attr("tune"));
  options.allow_fallback = nb::cast<bool>(given.attr("allow_fallback"));
  if (!given.attr("cache_dir").is_none()) options.cache_dir = path_of(nb::cast<nb::bytes>(given.attr("cache_dir")));
  if (!given.attr("tactics").is_none()) options.tactics = word("tactics");
  options.precision = precision_named(word("precision"));
  if (!given.attr("io_precision").is_none()) options.io_precision = precision_named(word("io_precision"));
  options.skip_padding = nb::cast<bool>(given.attr("skip_padding"));
  if (!given.attr("weight_precision").is_none())
    options.weight_precision = weight_precision_named(word("weight_precision"));
  options.shapes = profile_of(given.attr("shapes"));
  for (const nb::handle profile : given.attr("profiles")) options.profiles.push_back(profile_of(profile));
  options.disabled_passes = nb::cast<std::vector<std::string>>(given.attr("disabled_passes"));
  if (!given.attr("tolerance").is_none()) options.tolerance = nb::cast<double>(given.attr("tolerance"));
  options.calibration = static_cast<Calibration>(nb::cast<int>(given.attr("calibration")));
  for (const auto& [name, precision] : nb::cast<nb::dict>(given.attr("layer_precisions"))) {
    options.layer_precisions[nb::cast<std::string>(name)] = precision_named(nb::cast<std::string>(precision));
  }
  options.ranges = ranges_in(given.attr("ranges"));
  options.state = nb::cast<std::map<std::string, std::string>>(given.attr("state"));
  options.find_state = nb::cast<bool>(given.attr("find_state"));
  options.max_length = nb::cast<std::optional<int64_t>>(given.attr("max_length"));
  return options;
}

/// Calls `work` without the GIL, with the package's `Options` and their callbacks.
void with_options(nb::handle given, const std::function<void(const BuildOptions&)>& work) {
  const nb::object log = given.attr("log");
  const nb::object progress = given.attr("progress");
  const nb::object next_sample = given.attr("next_sample");
  BuildOptions options = options_of(given);
  const auto callbacks = std::make_shared<Callbacks>(Callbacks{log, progress, next_sample});
  options.log = [callbacks](Severity severity, std::string_view message) {
    callbacks->guard([&] { return callbacks->log(static_cast<int>(severity), text(message)).is_valid(); });
  };
  options.progress = [callbacks](const Progress& p) {
    return callbacks->guard([&] { return nb::cast<bool>(callbacks->progress(text(p.phase), p.done, p.total)); });
  };
  if (!next_sample.is_none()) {
    options.samples = [callbacks] {
      std::optional<Sample> sample;
      const bool gave = callbacks->guard([&] {
        if (const nb::object next = callbacks->next_sample(); !next.is_none()) sample = sample_of(next);
        return true;
      });
      if (!gave) throw Cancelled("the samples could not be read");
      return sample;
    };
  }

  std::exception_ptr failure;
  try {
    const Interruptible unlocked;
    work(options);
  } catch (...) {
    failure = std::current_exception();
  }
  // What a callback raised is the cause of whatever the work then threw.
  if (callbacks->raised) failure = callbacks->raised;
  *callbacks = {};
  if (failure) std::rethrow_exception(failure);
}

SharedEngine make_engine(nb::handle given, const std::function<Engine(const BuildOptions&)>& make) {
  std::optional<Engine> engine;
  with_options(given, [&](const BuildOptions& options) { engine = make(options); });
  return SharedEngine(std::move(engine).value());  // NOLINT(bugprone-unchecked-optional-access)
}

nb::tuple explain_layers(const SharedEngine& engine, size_t profile, nb::handle options) {
  Explanation found;
  with_options(options, [&](const BuildOptions& o) { found = explain(engine.engine(), profile, o); });
  nb::list layers;
  for (const LayerExplanation& layer : found.layers)
    layers.append(nb::make_tuple(layer.precision, layer.flops, layer.work_is_known, layer.declined));
  return nb::make_tuple(found.input_shapes, layers);
}

std::span<const std::byte> bytes_of(const nb::bytes& bytes) {
  return {static_cast<const std::byte*>(bytes.data()), bytes.size()};
}

}  // namespace

void bind_build(nb::module_& module) {
  module.def("check", check_engine);
  module.def("ranges_of", [](const SharedEngine& engine) { return dict_of(ranges_of(engine.engine())); });
  module.def("read_calibration_cache", [](const nb::bytes& cache) {
    return dict_of(read_calibration_cache({cache.c_str(), cache.size()}));
  });
  module.def("write_calibration_cache", [](nb::handle ranges, int method) {
    return text(write_calibration_cache(ranges_in(ranges), static_cast<Calibration>(method)));
  });
  module.def("explain", explain_layers);
  module.def("peak_flops", peak_flops);
  module.def("fast_features", fast_features);
  module.def("build_file", [](const nb::bytes& path, nb::handle options) {
    const ImageOptions images = images_of(options.attr("images"));
    return make_engine(options, [&, file = path_of(path)](const BuildOptions& o) { return build(file, o, images); });
  });
  module.def("build_bytes", [](const nb::bytes& model, nb::handle options) {
    const ImageOptions images = images_of(options.attr("images"));
    return make_engine(options,
                       [&, bytes = bytes_of(model)](const BuildOptions& o) { return build(bytes, o, "", images); });
  });
  module.def("build_graph", [](const Graph& graph, nb::handle options) {
    const ImageOptions images = images_of(options.attr("images"));
    return make_engine(options, [&](const BuildOptions& o) { return build(graph, o, images); });
  });
  module.def("load_file", [](const nb::bytes& path, nb::handle options) {
    return make_engine(options, [file = path_of(path)](const BuildOptions& o) { return load(file, o); });
  });
  module.def("load_generator", [](const nb::bytes& path, nb::handle options) {
    std::optional<Generator> generator;
    with_options(options, [&, file = path_of(path)](const BuildOptions& o) { generator.emplace(file, o); });
    return generator;
  });
  module.def("load_bytes", [](const nb::bytes& plan, nb::handle options) {
    return make_engine(options, [bytes = bytes_of(plan)](const BuildOptions& o) { return load(bytes, o); });
  });
}

}  // namespace camshaft::python
