#include "buffers.h"

#include <bit>
#include <cstring>
#include <random>

namespace trtexec {
namespace {

/// The bits of exponent and fraction of a floating-point type, or zeros.
std::pair<int, int> float_layout(DataType type) {
  using enum DataType;
  return type == kFLOAT  ? std::pair(8, 23)
         : type == kHALF ? std::pair(5, 10)
         : type == kBF16 ? std::pair(8, 7)
         : type == kFP8  ? std::pair(4, 3)
                         : std::pair(0, 0);
}

/// A value in [-1, 1], with its magnitude rounded down.
uint64_t encode(float value, int exponent_bits, int fraction_bits) {
  const auto bits = std::bit_cast<uint32_t>(value);
  const int exponent = static_cast<int>(bits >> 23 & 0xff) - 127 + (1 << (exponent_bits - 1)) - 1;
  if (exponent <= 0) return 0;
  return ((bits >> 31) << exponent_bits | exponent) << fraction_bits | (bits & 0x7fffff) >> (23 - fraction_bits);
}

double decode(uint64_t bits, int exponent_bits, int fraction_bits) {
  const int most = (1 << exponent_bits) - 1, exponent = static_cast<int>(bits >> fraction_bits) & most;
  const auto fraction = static_cast<double>(bits & ((1U << fraction_bits) - 1)) / (1 << fraction_bits);
  const bool has_infinity = exponent_bits > 4;
  const double magnitude = exponent == most && has_infinity ? (fraction == 0 ? INFINITY : NAN)
                           : exponent == 0                  ? std::ldexp(fraction, 1 - most / 2)
                                                            : std::ldexp(1 + fraction, exponent - most / 2);
  return (bits >> (exponent_bits + fraction_bits) & 1) != 0 ? -magnitude : magnitude;
}

/// Gives the context an input's shape, or a shape tensor's values.
void set_shape(const Device& device, IExecutionContext& context, const char* name,
               const std::optional<std::string>& given) {
  const ICudaEngine& engine = context.getEngine();
  const int32_t profile = context.getOptimizationProfile();
  if (!engine.isShapeInferenceIO(name)) {
    const Dims dims = given ? to_dims(*given) : engine.getProfileShape(name, profile, OptProfileSelector::kOPT);
    if (!context.setInputShape(name, dims)) fail("input \"{}\" cannot be {}", name, to_text(dims));
    return;
  }
  const Dims own = engine.getTensorShape(name), values = to_dims(given.value_or(""));
  const int64_t count = own.nbDims == 0 ? 1 : own.d[0], width = engine.getTensorBytesPerComponent(name);
  if (given && values.nbDims != count) fail("the shape tensor \"{}\" needs {} values, not {}", name, count, *given);
  const int64_t* source = given ? values.d : engine.getProfileTensorValuesV2(name, profile, OptProfileSelector::kOPT);
  auto* memory = static_cast<char*>(device.allocate_host(count * width));
  for (int64_t i = 0; i < count; ++i) std::memcpy(memory + i * width, &source[i], width);
  context.setTensorAddress(name, memory);
}

}  // namespace

Buffer::Buffer(const Device& device, IExecutionContext& context, std::string tensor)
    : name(std::move(tensor)),
      is_input(context.getEngine().getTensorIOMode(name.c_str()) == TensorIOMode::kINPUT),
      dims(context.getTensorShape(name.c_str())),
      device_(device),
      engine_(context.getEngine()),
      type_(engine_.getTensorDataType(name.c_str())) {
  if (is_input) {
    reserve(bytes());
    context.setTensorAddress(name.c_str(), on_device_);
  } else {
    context.setOutputAllocator(name.c_str(), this);
  }
}

size_t Buffer::bytes() const {
  const int32_t axis = engine_.getTensorVectorizedDim(name.c_str());
  const int64_t width = engine_.getTensorComponentsPerElement(name.c_str());
  size_t size = engine_.getTensorBytesPerComponent(name.c_str());
  for (int32_t i = 0; i < dims.nbDims; ++i) size *= i == axis ? (dims.d[i] + width - 1) / width * width : dims.d[i];
  return size;
}

void Buffer::reserve(size_t bytes) {
  if (host_ != nullptr && bytes <= capacity_) return;
  host_ = device_.allocate_host(bytes);
  on_device_ = device_.mirror(host_, bytes);
  capacity_ = bytes;
}

void* Buffer::reallocateOutput(const char*, void*, uint64_t size, uint64_t) noexcept try {
  reserve(size);
  return on_device_;
} catch (const std::exception& error) {
  print('E', error.what());
  return nullptr;
}

void Buffer::fill(const std::optional<std::string>& file) {
  if (file) {
    const std::string contents = read_file(*file);
    if (contents.size() != bytes())
      fail("{} has {} bytes, but input \"{}\" of {} needs {}", *file, contents.size(), name, to_text(dims), bytes());
    std::memcpy(host_, contents.data(), contents.size());
    return;
  }
  // Integers are 0 or 1, since a run that meets an index out of range fails.
  std::mt19937 random;
  const auto [exponent, fraction] = float_layout(type_);
  const size_t width = engine_.getTensorBytesPerComponent(name.c_str()), size = bytes();
  for (size_t offset = 0; offset < size; offset += width) {
    const uint64_t bits = exponent > 0
                              ? encode(std::uniform_real_distribution<float>(-1, 1)(random), exponent, fraction)
                          : type_ == DataType::kINT8 || type_ == DataType::kUINT8 ? random()
                                                                                  : random() & 1;
    std::memcpy(static_cast<char*>(host_) + offset, &bits, width);
  }
}

void Buffer::transfer() const { device_.copy(is_input ? on_device_ : host_, is_input ? host_ : on_device_, bytes()); }

std::vector<Buffer::Number> Buffer::values() const {
  const auto [exponent, fraction] = float_layout(type_);
  const size_t width = engine_.getTensorBytesPerComponent(name.c_str()), size = bytes();
  const size_t sign_shift = type_ == DataType::kUINT8 ? 0 : 64 - 8 * width;
  std::vector<Number> numbers;
  for (size_t offset = 0; offset < size; offset += width) {
    uint64_t bits = 0;
    std::memcpy(&bits, static_cast<const char*>(host_) + offset, width);
    numbers.push_back(exponent > 0 ? Number(static_cast<float>(decode(bits, exponent, fraction)))
                                   : Number(static_cast<int64_t>(bits << sign_shift) >> sign_shift));
  }
  return numbers;
}

std::deque<Buffer> bind_buffers(const Device& device, IExecutionContext& context, const Arguments& arguments) {
  const ICudaEngine& engine = context.getEngine();
  const NamedValues shapes = arguments.named("shapes"), files = arguments.named("loadInputs");
  Texts inputs;
  for (int32_t i = 0; i < engine.getNbIOTensors(); ++i) {
    if (engine.bindingIsInput(i)) inputs.emplace_back(engine.getIOTensorName(i));
  }
  shapes.require_known(inputs, "inputs");
  files.require_known(inputs, "inputs");
  for (const std::string& name : inputs) set_shape(device, context, name.c_str(), shapes.find(name));
  if (context.inferShapes(0, nullptr) != 0) fail("the input shapes do not fit the model");
  std::deque<Buffer> buffers;
  for (int32_t i = 0; i < engine.getNbIOTensors(); ++i) {
    if (engine.isShapeBinding(i)) continue;
    Buffer& buffer = buffers.emplace_back(device, context, engine.getIOTensorName(i));
    info("{} binding for {} with dimensions {} is created.", buffer.is_input ? "Input" : "Output", buffer.name,
         to_text(buffer.dims));
    if (buffer.is_input) {
      buffer.fill(files.find(buffer.name));
      buffer.transfer();
    }
  }
  return buffers;
}

}  // namespace trtexec
