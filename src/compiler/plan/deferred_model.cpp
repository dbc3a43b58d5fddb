#include "compiler/plan/deferred_model.h"

namespace camshaft::core {
namespace {

void write(ByteWriter& out, double number) { out.real(number); }
void read(ByteReader& in, double& number) { number = in.real(); }

void write(ByteWriter& out, Precision precision) { out.text(name_of(precision)); }
void read(ByteReader& in, Precision& precision) { precision = precision_named(in.text()); }

void write(ByteWriter& out, Layout layout) { out.count(layout == Layout::nhwc ? 1 : 0); }
void read(ByteReader& in, Layout& layout) { layout = in.index(2) == 1 ? Layout::nhwc : Layout::nchw; }

void write(ByteWriter& out, const Pixels& pixels) {
  out.real(pixels.scale);
  for (const std::vector<double>* numbers : {&pixels.mean, &pixels.std}) {
    out.count(numbers->size());
    for (const double number : *numbers) out.real(number);
  }
  out.count(pixels.reverse_channels ? 1 : 0);
}

void read(ByteReader& in, Pixels& pixels) {
  pixels.scale = in.real();
  for (std::vector<double>* numbers : {&pixels.mean, &pixels.std}) {
    numbers->resize(in.count());
    for (double& number : *numbers) number = in.real();
  }
  pixels.reverse_channels = in.index(2) == 1;
}

template <class Setting>
void write(ByteWriter& out, const std::map<std::string, Setting>& by_name) {
  out.count(by_name.size());
  for (const auto& [name, setting] : by_name) {
    out.text(name);
    write(out, setting);
  }
}

template <class Setting>
void read(ByteReader& in, std::map<std::string, Setting>& by_name) {
  for (size_t count = in.count(); count > 0; --count) read(in, by_name[std::string(in.text())]);
}

void for_each_option(auto& model, const auto& visit) {
  visit(model.images.input_layout);
  visit(model.images.output_layout);
  visit(model.images.model_layout);
  visit(model.images.pixels);
  visit(model.ranges);
  visit(model.layer_precisions);
}

}  // namespace

std::string encode_deferred_options(const DeferredModel& model) {
  ByteWriter out;
  for_each_option(model, [&](const auto& option) { write(out, option); });
  return out.bytes();
}

void decode_deferred_options(ByteReader in, DeferredModel& model) {
  for_each_option(model, [&](auto& option) { read(in, option); });
}

}  // namespace camshaft::core
