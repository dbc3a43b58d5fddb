#include <cstdio>
#include <cstring>
#include <ctime>

#include "camshaft/files.h"
#include "trtexec.h"

namespace trtexec {
namespace {

class Logger final : public ILogger {
 public:
  explicit Logger(Severity least) : least_(least) {}
  void log(Severity severity, const char* message) noexcept override {
    if (severity <= least_) print("FEWIV"[static_cast<int>(severity)], std::string("[TRT] ") + message);
  }

 private:
  Severity least_;
};

using File = std::unique_ptr<std::FILE, int (*)(std::FILE*)>;

void report_layer_information(const ICudaEngine& engine, const Arguments& arguments) {
  const IEngineInspector inspector(engine);
  if (arguments.has("dumpLayerInfo"))
    info("Layer Information:\n{}", inspector.getEngineInformation(LayerInformationFormat::kONELINE));
  if (arguments.has("exportLayerInfo")) {
    write_file(arguments.text("exportLayerInfo"), inspector.getEngineInformation(LayerInformationFormat::kJSON));
  }
}

void require_output_files(const Arguments& arguments) {
  Texts read = arguments.named("loadInputs").values();
  if (arguments.has("onnx")) {
    for (const std::string& file : camshaft::files_of_model(arguments.text("onnx"))) read.push_back(file);
  }
  for (const char* flag : {"loadEngine", "calib", "staticPlugins", "plugins", "dynamicPlugins"}) {
    for (const std::string& file : arguments.all(flag)) read.push_back(file);
  }
  Texts written;  // The timing cache is meant to be read and then written back.
  for (const char* flag :
       {"saveEngine", "timingCacheFile", "exportLayerInfo", "exportOutput", "exportProfile", "exportTimes"}) {
    if (arguments.has(flag)) written.push_back(arguments.text(flag));
  }
  camshaft::require_output_files(written, read);
}

void run(const Arguments& arguments) {
  if (arguments.has("onnx") == arguments.has("loadEngine"))
    fail("give one of --onnx=FILE and --loadEngine=FILE. See --help");
  require_output_files(arguments);
  if (arguments.has("device")) setenv("CAMSHAFT_DEVICE", ("cuda:" + arguments.text("device")).c_str(), 1);
  Logger logger(arguments.has("verbose") ? ILogger::Severity::kVERBOSE : ILogger::Severity::kINFO);
  for (const char* flag : {"staticPlugins", "plugins", "dynamicPlugins"}) {
    for (const std::string& path : arguments.all(flag)) {
      if (getPluginRegistry()->loadLibrary(path.c_str()) == nullptr)
        fail("the plugin library {} cannot be loaded", path);
    }
  }
  std::unique_ptr<IHostMemory> plan = arguments.has("onnx")
                                          ? build_plan(arguments, logger)
                                          : std::make_unique<IHostMemory>(read_file(arguments.text("loadEngine")));
  if (arguments.has("saveEngine"))
    write_file(arguments.text("saveEngine"), {static_cast<const char*>(plan->data()), plan->size()});
  const bool runs = !arguments.has("buildOnly") && !arguments.has("skipInference");
  if (!runs && arguments.has("onnx") && !arguments.has("dumpLayerInfo") && !arguments.has("exportLayerInfo")) return;
  const std::unique_ptr<ICudaEngine> engine(IRuntime(logger).deserializeCudaEngine(plan->data(), plan->size()));
  if (!engine) fail("the engine cannot be loaded");
  plan.reset();
  report_layer_information(*engine, arguments);
  if (runs) benchmark(*engine, arguments);
}

}  // namespace

void print(char severity, const std::string& text) {
  const std::time_t now = std::time(nullptr);
  char stamp[32];
  std::strftime(stamp, sizeof stamp, "%m/%d/%Y-%H:%M:%S", std::localtime(&now));
  std::FILE* stream = severity == 'I' || severity == 'V' ? stdout : stderr;
  for (const std::string& line : split(text, '\n')) fmt::print(stream, "[{}] [{}] {}\n", stamp, severity, line);
  std::fflush(stream);
}

std::string read_file(const std::string& path) {
  const File file(std::fopen(path.c_str(), "rb"), std::fclose);
  std::string bytes;
  std::vector<char> piece(size_t{1} << 20);
  for (size_t size = 0; file && (size = std::fread(piece.data(), 1, piece.size(), file.get())) > 0;)
    bytes.append(piece.data(), size);
  if (!file || std::ferror(file.get()) != 0) fail("cannot read {}: {}", path, std::strerror(errno));
  return bytes;
}

void write_file(const std::string& path, std::string_view bytes) { camshaft::save_files({{path, bytes}}); }

}  // namespace trtexec

int main(int count, char** words) {
  std::string banner = fmt::format("TensorRT.trtexec [TensorRT v{}] [b{}] #", NV_TENSORRT_VERSION, NV_TENSORRT_BUILD);
  for (int i = 0; i < count; ++i) banner.append(" ").append(words[i]);
  fmt::print("&&&& RUNNING {}\n", banner);
  std::fflush(stdout);
  try {
    const trtexec::Arguments arguments({words + 1, words + count});
    if (arguments.has("help")) {
      fmt::print("{}", trtexec::Arguments::help());
      return 0;
    }
    trtexec::run(arguments);
    fmt::print("&&&& PASSED {}\n", banner);
    return 0;
  } catch (const std::exception& error) {
    trtexec::print('E', error.what());
    fmt::print("&&&& FAILED {}\n", banner);
    return 1;
  }
}
