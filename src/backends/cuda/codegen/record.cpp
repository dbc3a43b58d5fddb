#include "backends/cuda/codegen/record.h"

#include <algorithm>

#include "backends/cuda/codegen/print_expr.h"
#include "base/error.h"

namespace camshaft::core::cuda {

char* LaunchContext::address(const BufferRef& buffer) const {
  const auto start = [&]() -> void* {
    switch (buffer.kind) {
      case BufferRef::Kind::input:
        return launch.inputs[buffer.index];
      case BufferRef::Kind::output:
        return launch.outputs[buffer.index];
      case BufferRef::Kind::packed:
        return packed[buffer.index];
      case BufferRef::Kind::workspace:
        return launch.workspace;
      case BufferRef::Kind::link:
        break;
    }
    fail("a kernel addresses a result that is not stored, which is a bug in Camshaft");
  };
  return static_cast<char*>(start()) + buffer.byte_offset.eval(symbols);
}

int checked_int(int64_t value) {
  constexpr int64_t kLimit = INT32_MAX - (1 << 20);
  if (value > kLimit)
    fail("a size is {}, and this layer's GPU kernel takes at most {}: run a smaller batch", value, kLimit);
  return static_cast<int>(value);
}

void Record::constant(std::string_view name, int64_t value) {
  declare(fmt::format("static constexpr int {} = {};\n", name, value));
}

void Record::size(std::string_view name, const Number& value) {
  if (value.is_static()) return constant(name, checked_int(value({})));
  structure<int64_t>(name, "alignas(8) int",
                     [value](const LaunchContext& at) { return checked_int(value(at.symbols)); });
}

void Record::stride(std::string_view name, const Number& value) {
  if (!value.is_static()) return integer(name, value);
  declare(fmt::format("static constexpr i64 {} = {};\n", name, value({})));
}

void Record::integer(std::string_view name, const Number& value) {
  structure<int64_t>(name, "i64", [value](const LaunchContext& at) { return value(at.symbols); });
}

void Record::divisor(std::string_view name, const Number& value) {
  structure<Divisor>(name, "Divisor", [value](const LaunchContext& at) { return Divisor(value(at.symbols)); });
}

void Record::real(std::string_view name, double value) {
  structure<double>(name, "f64", [value](const LaunchContext&) { return value; });
}

void Record::pointer(std::string_view name, std::string_view element_type, const BufferRef& buffer,
                     const Number& byte_offset) {
  reads(buffer);
  structure<const char*>(name, fmt::format("{}*", element_type),
                         [=](const LaunchContext& at) { return at.address(buffer) + byte_offset(at.symbols); });
}

void Record::data(const Bound& operand) {
  declare(fmt::format("using Type = {};\n", type_name(operand.dtype)));
  pointer("data", "Type", operand.buffer, operand.offset * static_cast<int64_t>(size_of(operand.dtype)));
}

void Record::fault_report(std::string_view name) {
  struct FaultReport {
    Fault* fault;
    int64_t layer;
  };
  structure<FaultReport>(name, "FaultReport", [](const LaunchContext& at) {
    return FaultReport{at.launch.fault, at.launch.layer};
  });
}

void Record::add(std::string_view name, const Record& part) {
  declare(part.definition(fmt::format("{}_type", name)));
  declare(fmt::format("{0}_type {0};\n", name));
  append_fields(part);
}

void Record::add_array(std::string_view name, std::span<const Record> parts) {
  declare(parts.front().definition(fmt::format("{}_type", name)));
  declare(fmt::format("{0}_type {0}[{1}];\n", name, parts.size()));
  for (const Record& part : parts) append_fields(part);
}

void Record::reads(const BufferRef& buffer) {
  if (buffer.kind == BufferRef::Kind::input) inputs_.insert(buffer.index);
}

std::string Record::definition(std::string_view name) const {
  return fmt::format("struct alignas({}) {} {{\n{}}};\n", alignment_, name, body_);
}

size_t Record::bytes() const { return round_up(std::max<size_t>(end_, 1), alignment_); }

void Record::write(const LaunchContext& context, char* to) const {
  for (const Field& field : fields_) field.write(context, to + field.offset);
}

void Record::add_field(std::string_view name, std::string_view type, size_t bytes, size_t alignment, Writer writer) {
  declare(fmt::format("{} {};\n", type, name));
  alignment_ = std::max(alignment_, alignment);
  fields_.push_back({static_cast<size_t>(round_up(end_, alignment)), std::move(writer)});
  end_ = fields_.back().offset + bytes;
}

void Record::append_fields(const Record& part) {
  const auto start = static_cast<size_t>(round_up(end_, part.alignment_));
  for (const Field& field : part.fields_) fields_.push_back({start + field.offset, field.write});
  inputs_.insert(part.inputs_.begin(), part.inputs_.end());
  alignment_ = std::max(alignment_, part.alignment_);
  end_ = start + part.bytes();
}

}  // namespace camshaft::core::cuda
