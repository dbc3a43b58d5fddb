#include "compiler/plan/plan_file.h"

#include <cstring>
#include <utility>

#include "base/error.h"
#include "base/parallel.h"
#include "base/weight_store.h"
#include "camshaft/weight_precision.h"
#include "compiler/profiles.h"
#include "ir/encode.h"
#include "ops/registry.h"

namespace camshaft::core {
namespace {

constexpr std::string_view kMagic = "CAMSHAFT";
constexpr uint64_t kVersion = 3;
constexpr size_t kPiece = size_t{4} << 20;
constexpr int64_t kWeightAlignment = 64;

struct Header {
  char magic[8];
  uint64_t version;
  uint64_t file_bytes;
  uint64_t manifest_bytes;
};

size_t aligned(size_t offset) { return round_up(static_cast<int64_t>(offset), kWeightAlignment); }

template <class T>
std::string_view bytes_of(const T& value) {
  return {reinterpret_cast<const char*>(&value), sizeof value};
}

/// Lays out each distinct tensor once.
struct WeightArea {
  std::vector<Tensor> tensors;
  std::map<std::pair<const void*, size_t>, size_t> offsets;
  size_t bytes = 0;

  size_t add(const Tensor& tensor) {
    if (tensor.bytes() == 0) return 0;
    const auto [entry, is_new] = offsets.try_emplace({tensor.data(), tensor.bytes()}, bytes);
    if (is_new) {
      tensors.push_back(tensor);
      bytes = aligned(bytes + tensor.bytes());
    }
    return entry->second;
  }
};

std::string encode_graph(const Graph& graph, WeightArea& weights) {
  ByteWriter out;
  Encoder(out, true, [&](const Tensor& tensor) { out.count(weights.add(tensor)); }).graph(graph);
  return out.bytes();
}

std::string encode_options(const Model& model) {
  ByteWriter out;
  out.text(name_of(model.precision));
  out.count(model.disabled_passes.size());
  for (const std::string& pass : model.disabled_passes) out.text(pass);
  out.count(model.profiles.size());
  for (const Profile& profile : model.profiles) {
    out.count(profile.size());
    for (const auto& [name, range] : profile) {
      out.text(name);
      out.count(range.opt.size());
      for (const Ints* shape : {&range.min, &range.opt, &range.max}) {
        for (const int64_t size : *shape) out.integer(size);
      }
    }
  }
  return out.bytes();
}

void decode_options(ByteReader in, Model& model) {
  model.precision = precision_named(in.text());
  model.disabled_passes.resize(in.count());
  for (std::string& pass : model.disabled_passes) pass = in.text();
  BuildOptions options;
  options.profiles.resize(in.count());
  for (Profile& profile : options.profiles) {
    for (size_t inputs = in.count(); inputs > 0; --inputs) {
      ShapeRange& range = profile[std::string(in.text())];
      const size_t rank = in.count();
      for (Ints* shape : {&range.min, &range.opt, &range.max}) {
        shape->resize(rank);
        for (int64_t& size : *shape) size = in.integer();
      }
    }
  }
  model.profiles = profiles_of(options);
}

std::string encode_tuning(const Tuning& tuning) {
  ByteWriter out;
  out.text(tuning.device);
  out.text(tuning.fingerprint);
  out.text(tuning.tactics);
  out.count(tuning.code.size());
  for (const auto& [source, code] : tuning.code) {
    out.digest(source);
    out.text(code);
  }
  return out.bytes();
}

Tuning decode_tuning(ByteReader in) {
  Tuning tuning{std::string(in.text()), std::string(in.text()), std::string(in.text())};
  for (size_t count = in.count(); count > 0; --count) {
    std::string& code = tuning.code[in.digest()];
    code = in.text();
  }
  return tuning;
}

std::string encode_accuracy(const Accuracy& accuracy) {
  ByteWriter out;
  for (const auto& [output, error] : accuracy) {
    out.text(output);
    out.real(error);
  }
  return out.bytes();
}

Accuracy decode_accuracy(ByteReader in) {
  Accuracy accuracy;
  while (!in.done()) {
    double& error = accuracy[std::string(in.text())];
    error = in.real();
  }
  return accuracy;
}

std::string encode_external_data(const std::map<std::string, Tensor>& data, WeightArea& weights) {
  ByteWriter out;
  for (const auto& [key, bytes] : data) {
    out.text(key);
    out.count(weights.add(bytes));
    out.count(bytes.bytes());
  }
  return out.bytes();
}

/// They are copied, because they are read long after the load, when the file may have been overwritten.
std::map<std::string, Tensor> decode_external_data(ByteReader in, const Blob& blob, std::string_view weights) {
  std::map<std::string, Tensor> data;
  while (!in.done()) {
    Tensor& bytes = data[std::string(in.text())];
    const std::string_view rest = weights.substr(in.index(weights.size() + 1));
    const std::string_view part = rest.substr(0, in.index(rest.size() + 1));
    bytes = owned(blob.tensor(DType::u8, {std::ssize(part)}, part));
  }
  return data;
}

std::string encode_metadata(const Metadata& metadata) {
  ByteWriter out;
  for (const auto& [key, text] : metadata) {
    out.text(key);
    out.text(text);
  }
  return out.bytes();
}

Metadata decode_metadata(ByteReader in) {
  Metadata metadata;
  while (!in.done()) {
    std::string& text = metadata[std::string(in.text())];
    text = in.text();
  }
  return metadata;
}

/// In version 3 it is the digest of the pieces' digests, which threads can work out side by side.
class Checksum {
 public:
  explicit Checksum(uint64_t version) : is_by_pieces_(version >= 3) {}

  void add(std::string_view bytes) {
    while (is_by_pieces_ && filled_ + bytes.size() >= kPiece) {
      piece_.add(bytes.substr(0, kPiece - filled_));
      bytes.remove_prefix(kPiece - std::exchange(filled_, 0));
      whole_.add(bytes_of(std::exchange(piece_, {}).digest()));
    }
    (is_by_pieces_ ? piece_ : whole_).add(bytes);
    filled_ += bytes.size();
  }

  Digest finish() {
    if (is_by_pieces_ && filled_ > 0) whole_.add(bytes_of(piece_.digest()));
    return whole_.digest();
  }

  /// Of some of a blob's bytes, whose pages it gives back.
  static Digest of(uint64_t version, const Blob& blob, std::string_view bytes) {
    std::vector<Digest> digests(ceil_div(std::ssize(bytes), kPiece));
    Hasher whole;
    const auto piece = [&](size_t i) { return bytes.substr(i * kPiece, kPiece); };
    parallel_jobs(version >= 3 ? digests.size() : 0, [&](size_t i) {
      digests[i] = digest_of(piece(i));
      blob.evict(piece(i));
    });
    for (size_t i = 0; i < digests.size(); ++i) {
      whole.add(version >= 3 ? bytes_of(digests[i]) : piece(i));
      if (version < 3) blob.evict(piece(i));
    }
    return whole.digest();
  }

 private:
  bool is_by_pieces_;
  Hasher whole_, piece_;
  size_t filled_ = 0;
};

/// Returns the header of a file whose length and checksum are right.
Header verify(const Blob& blob, const std::string& name) {
  const std::string_view bytes = blob.bytes();
  if (!begins_as_plan(bytes)) {
    const std::string what = recognise_foreign_file(bytes);
    fail("{} is not a Camshaft plan{}", name,
         what.empty() ? ", or is damaged. If it is a model, build it first" : ": it is " + what);
  }
  Header header{};
  if (bytes.size() < sizeof header + sizeof(Digest)) fail("{} is truncated: it has only {} bytes", name, bytes.size());
  std::memcpy(&header, bytes.data(), sizeof header);
  if (header.version > kVersion) {
    fail(
        "{} has plan format {}, but this release reads up to {}. It is from a newer Camshaft, or damaged: upgrade, or "
        "build it again",
        name, header.version, kVersion);
  }
  if (header.file_bytes != bytes.size()) {
    fail("{} is truncated or damaged: it has {} bytes, but should have {}. Copy or build it again", name, bytes.size(),
         header.file_bytes);
  }
  const std::string_view covered = bytes.substr(0, bytes.size() - sizeof(Digest));
  if (bytes_of(Checksum::of(header.version, blob, covered)) != bytes.substr(covered.size()) ||
      header.manifest_bytes > covered.size() - sizeof header) {
    fail("{} is damaged: its checksum does not match. Copy or build it again", name);
  }
  return header;
}

PlanFile decode(const Blob& blob, const Header& header) {
  std::map<std::string_view, std::string_view> sections;
  for (ByteReader in(blob.bytes().substr(sizeof header, header.manifest_bytes)); !in.done();) {
    std::string_view& section = sections[in.text()];
    section = in.text();
  }
  PlanFile plan;
  decode_options(ByteReader(sections["options"]), plan.model);
  // A section that is missing, as the later ones are in version 1, reads as empty.
  plan.accuracy = decode_accuracy(ByteReader(sections["accuracy"]));
  plan.metadata = decode_metadata(ByteReader(sections["metadata"]));
  const bool usual = may_use_halves(plan.model.precision);
  plan.model.is_narrowed = sections.contains("narrowed") ? sections["narrowed"] == "yes" : usual;
  const size_t end = header.file_bytes - sizeof(Digest);
  const size_t start = std::min(aligned(sizeof header + header.manifest_bytes), end);
  const std::string_view weights = blob.bytes().substr(start, end - start);
  const auto deferred_model = [&](std::string_view onnx) {
    DeferredModel model{std::string(onnx)};
    model.external_data = decode_external_data(ByteReader(sections["external_data"]), blob, weights);
    if (sections.contains("io_precision")) model.io_precision = precision_named(sections["io_precision"]);
    model.skip_padding = sections.contains("skip_padding");
    if (sections.contains("weight_precision"))
      model.weight_precision = weight_precision_named(sections["weight_precision"]);
    if (sections.contains("deferred_options")) decode_deferred_options(ByteReader(sections["deferred_options"]), model);
    return model;
  };
  if (sections.contains("onnx")) {
    plan.deferred = deferred_model(sections["onnx"]);
    return plan;
  }
  if (sections.contains("size_fallback")) plan.size_fallback = deferred_model(sections["size_fallback"]);
  ByteReader in(sections["graph"]);
  const auto elements = [&](DType dtype, Ints shape) {
    const size_t size = product(shape) * size_of(dtype);
    return blob.tensor(dtype, std::move(shape), weights.substr(in.index(weights.size() + 1), size));
  };
  plan.model.graph = decode_graph(in, {ops::find_op, elements});
  check_profiles(plan.model.graph, plan.model.profiles);
  plan.model.state = StateLayout::decode(sections["state"], plan.model.graph);
  plan.tuning = decode_tuning(ByteReader(sections["tuning"]));
  return plan;
}

}  // namespace

bool begins_as_plan(std::string_view bytes) { return bytes.starts_with(kMagic); }

void write_plan(const PlanFile& plan, const std::function<void(std::string_view)>& sink) {
  WeightArea weights;
  ByteWriter manifest;
  const auto section = [&](std::string_view name, std::string_view bytes) {
    manifest.text(name);
    manifest.text(bytes);
  };
  section("options", encode_options(plan.model));
  if (!plan.metadata.empty()) section("metadata", encode_metadata(plan.metadata));
  if (!plan.deferred) {
    section("graph", encode_graph(plan.model.graph, weights));
    if (plan.model.state.count() > 0) section("state", plan.model.state.encode());
    section("tuning", encode_tuning(plan.tuning));
    const bool is_narrowed = plan.model.is_narrowed;
    if (is_narrowed != may_use_halves(plan.model.precision)) section("narrowed", is_narrowed ? "yes" : "no");
  }
  if (const std::optional<DeferredModel>& model = plan.deferred ? plan.deferred : plan.size_fallback) {
    section(plan.deferred ? "onnx" : "size_fallback", model->onnx);
    section("external_data", encode_external_data(model->external_data, weights));
    if (model->io_precision) section("io_precision", name_of(*model->io_precision));
    if (model->skip_padding) section("skip_padding", "");
    if (model->weight_precision) section("weight_precision", name_of(*model->weight_precision));
    section("deferred_options", encode_deferred_options(*model));
  }
  section("accuracy", encode_accuracy(plan.accuracy));

  const size_t manifest_bytes = manifest.bytes().size();
  const size_t file_bytes = aligned(sizeof(Header) + manifest_bytes) + weights.bytes + sizeof(Digest);
  // Version 3 differs only in its checksum, so smaller plans stay in version 2, which earlier releases read.
  Header header{{}, file_bytes >= large_model_bytes() ? kVersion : 2, file_bytes, manifest_bytes};
  kMagic.copy(header.magic, kMagic.size());
  Checksum checksum(header.version);
  size_t written = 0;
  const auto write = [&](std::string_view bytes) {
    checksum.add(bytes);
    sink(bytes);
    written += bytes.size();
  };
  const auto pad = [&] { write(std::string(aligned(written) - written, '\0')); };
  write(bytes_of(header));
  write(manifest.bytes());
  pad();
  for (const Tensor& tensor : weights.tensors) {
    write({static_cast<const char*>(tensor.data()), tensor.bytes()});
    evict(tensor);
    pad();
  }
  sink(bytes_of(checksum.finish()));
}

PlanFile read_plan(const Blob& blob, const std::string& name) {
  const Header header = verify(blob, name);
  try {
    return decode(blob, header);
  } catch (const Error& error) {
    fail("{} cannot be read: {}. If a newer Camshaft wrote it, upgrade", name, error.what());
  }
}

size_t weight_bytes(const Graph& graph) {
  WeightArea weights;
  encode_graph(graph, weights);
  size_t total = 0;
  for (const Tensor& tensor : weights.tensors) total += tensor.bytes();
  return total;
}

}  // namespace camshaft::core
