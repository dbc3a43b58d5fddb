#include "triton/instance.h"

#include <algorithm>
#include <chrono>
#include <cstring>

namespace camshaft::hosts::triton {
namespace {

uint64_t now() { return std::chrono::nanoseconds(std::chrono::steady_clock::now().time_since_epoch()).count(); }

template <class Bits>
bool any_has_all(std::span<const std::byte> bytes, Bits mask) {
  Bits found = 0;
  for (size_t at = 0; at < bytes.size(); at += sizeof(Bits)) {
    Bits bits;
    std::memcpy(&bits, bytes.data() + at, sizeof(Bits));
    found |= (bits & mask) == mask;
  }
  return found != 0;
}

bool is_finite(CamshaftType type, std::span<const std::byte> bytes) {
  switch (type) {
    case CAMSHAFT_FLOAT16:
      return !any_has_all<uint16_t>(bytes, 0x7c00);
    case CAMSHAFT_BFLOAT16:
      return !any_has_all<uint16_t>(bytes, 0x7f80);
    case CAMSHAFT_FLOAT32:
      return !any_has_all<uint32_t>(bytes, 0x7f80'0000);
    case CAMSHAFT_FLOAT64:
      return !any_has_all<uint64_t>(bytes, 0x7ff0'0000'0000'0000);
    default:
      return true;
  }
}

bool is_float(CamshaftType type) {
  return type == CAMSHAFT_FLOAT16 || type == CAMSHAFT_BFLOAT16 || type == CAMSHAFT_FLOAT32 || type == CAMSHAFT_FLOAT64;
}

bool is_on_gpu(const Input& input) {
  return std::ranges::any_of(input.pieces, [](const Piece& piece) { return piece.gpu != CAMSHAFT_CPU; });
}

bool rows_are_alike(const Request& a, const Request& b) {
  return std::ranges::equal(a.inputs(), b.inputs(), [](const Input& x, const Input& y) {
    return std::ranges::equal(x.shape.subspan(1), y.shape.subspan(1));
  });
}

}  // namespace

Instance::Instance(InstanceHandle* handle, Model& model, int32_t gpu)
    : handle_(handle),
      model_(model),
      engine_(model.engine_on(gpu)),
      info_(*camshaft_engine_info(engine_)),
      staging_(info_),
      context_(make<CamshaftContext>(camshaft_context_create, engine_)),
      results_(info_.output_count) {}

void Instance::execute(std::span<RequestHandle* const> handles) {
  std::vector<Request> requests;
  std::vector<Request*> joinable;
  requests.reserve(handles.size());
  joinable.reserve(handles.size());
  for (RequestHandle* handle : handles) {
    Request* const request = &requests.emplace_back(handle, handle_, engine_);
    try {
      request->read();
    } catch (const std::exception&) {
      request->finish(current_error());
      continue;
    }
    if (can_join(*request)) {
      joinable.push_back(request);
    } else {
      answer({&request, 1});
    }
  }
  for (auto first = joinable.begin(); first != joinable.end();) {
    const Request& leader = **first;
    const auto last = std::partition(first, joinable.end(), [&](Request* r) { return rows_are_alike(leader, *r); });
    answer({first, last});
    first = last;
  }
}

bool Instance::can_join(const Request& request) const {
  if (!model_.joins_requests() || request.inputs().empty()) return false;
  for (size_t i = 0; i < info_.input_count; ++i) {
    const Input& input = request.inputs()[i];
    if (input.shape.empty() || input.bytes == 0 || input.shape[0] != request.rows()) return false;
    // The host could not tell whether it is finite.
    if (info_.checks_overflow != 0 && is_on_gpu(input) && is_float(camshaft_engine_input(engine_, i)->type))
      return false;
  }
  return true;
}

void Instance::answer(Batch batch) noexcept {
  Times times{.start = now()};
  try {
    bind_inputs(batch);
    bind_outputs(batch);
    times.compute_start = now();
    compute(batch);
    times.compute_end = now();
  } catch (const std::exception&) {
    settle();
    if (batch.size() == 1) return batch[0]->finish(current_error());
    answer(batch.first(batch.size() / 2));
    answer(batch.subspan(batch.size() / 2));
    return;
  }
  deliver(batch, times);
}

void Instance::settle() noexcept {
  staging_.drain();
  camshaft_status_release(camshaft_context_check(context_.get()));
}

void Instance::bind_inputs(Batch batch) {
  std::vector<Piece> pieces;
  std::vector<int64_t> shape;
  for (size_t i = 0; i < info_.input_count; ++i) {
    const Input& first = batch[0]->inputs()[i];
    pieces = first.pieces;
    shape.assign(first.shape.begin(), first.shape.end());
    for (const Request* request : batch.subspan(1)) {
      const Input& input = request->inputs()[i];
      pieces.insert(pieces.end(), input.pieces.begin(), input.pieces.end());
      shape[0] += input.shape[0];
    }
    const CamshaftTensorInfo& info = *camshaft_engine_input(engine_, i);
    const Staging::Joined joined = staging_.join(i, pieces);
    if (batch.size() > 1 && info_.checks_overflow != 0 && !is_finite(info.type, joined.on_host))
      throw Failure("one request's infinity or NaN would hide another's overflow");
    const auto is_truth_value = [](std::byte byte) { return byte <= std::byte{1}; };
    if (info.type == CAMSHAFT_BOOL && !std::ranges::all_of(joined.on_host, is_truth_value))
      throw Failure("input " + in_quotes(info.name) + " is boolean, but holds a byte other than 0 and 1");
    const CamshaftTensor tensor{info.type, memory_on(info_.gpu), shape.size(), shape.data(), nullptr, joined.data};
    check(camshaft_context_set_input(context_.get(), i, &tensor));
  }
}

void Instance::bind_outputs(Batch batch) {
  for (size_t i = 0; i < info_.output_count; ++i) {
    Piece direct;
    if (batch.size() == 1 && batch[0]->wants(i)) {
      const std::span<const int64_t> shape = output_shape(context_.get(), i);
      const bool is_known = std::ranges::find(shape, -1) == shape.end();
      if (is_known && batch[0]->place(i, shape).gpu == info_.gpu) direct = batch[0]->place(i, shape);
    }
    check(camshaft_context_set_output(context_.get(), i, direct.data, direct.bytes, memory_on(info_.gpu)));
  }
}

void Instance::compute(Batch batch) {
  check(camshaft_context_enqueue(context_.get(), staging_.stream()));
  // Those who send from the host nearly always receive there, so their results follow the run without a wait between.
  const bool fetches = info_.gpu != CAMSHAFT_CPU && std::ranges::none_of(batch[0]->inputs(), is_on_gpu);
  for (size_t i = 0; i < info_.output_count; ++i) {
    CamshaftTensor tensor;
    check(camshaft_context_output(context_.get(), i, &tensor));
    Result& result = results_[i];
    result.shape.assign(tensor.shape, tensor.shape + tensor.rank);
    result.data = {static_cast<std::byte*>(tensor.data), bytes_of(tensor.type, result.shape), info_.gpu};
    const bool is_wanted = std::ranges::any_of(batch, [&](const Request* request) { return request->wants(i); });
    result.fetched = fetches && is_wanted ? std::optional(staging_.fetch(i, result.data)) : std::nullopt;
  }
  // Triton takes microseconds to make each response, and the GPU works meanwhile.
  for (Request* request : batch) {
    for (size_t i = 0; i < info_.output_count; ++i) {
      if (request->wants(i)) place(*request, i, batch.size() > 1);
    }
  }
  staging_.wait();
  check(camshaft_context_check(context_.get()));
}

const Piece& Instance::place(Request& request, size_t output, bool is_joined) const {
  std::vector<int64_t> shape = results_[output].shape;
  if (is_joined) shape[0] = request.rows();
  return request.place(output, shape);
}

bool Instance::copy_results(Request& request, int64_t first_row, bool is_joined) {
  bool has_enqueued = false;
  for (size_t i = 0; i < info_.output_count; ++i) {
    if (!request.wants(i)) continue;
    const Result& result = results_[i];
    const size_t offset = is_joined ? result.data.bytes / result.shape[0] * first_row : 0;
    const Piece& target = place(request, i, is_joined);
    if (target.data == result.data.data) continue;
    const Piece& source = target.gpu == CAMSHAFT_CPU && result.fetched ? *result.fetched : result.data;
    staging_.copy(target, {source.data + offset, target.bytes, source.gpu});
    has_enqueued = has_enqueued || target.gpu != CAMSHAFT_CPU || source.gpu != CAMSHAFT_CPU;
  }
  return has_enqueued;
}

void Instance::deliver(Batch batch, Times times) noexcept {
  int64_t rows = 0;
  bool must_wait = false;
  for (Request* request : batch) {
    const int64_t first_row = rows;
    rows += model_.has_rows() && !request->inputs().empty() ? request->rows() : 1;
    try {
      must_wait = copy_results(*request, first_row, batch.size() > 1) || must_wait;
    } catch (const std::exception&) {
      settle();
      request->finish(current_error());
    }
  }
  try {
    if (must_wait) staging_.wait();
  } catch (const std::exception&) {
    for (Request* request : batch) {
      if (!request->is_finished()) request->finish(current_error());
    }
    return;
  }
  times.end = now();
  report(TRITONBACKEND_ModelInstanceReportBatchStatistics(handle_, rows, times.start, times.compute_start,
                                                          times.compute_end, times.end));
  for (Request* request : batch) {
    if (!request->is_finished()) request->finish(nullptr, times);
  }
}

}  // namespace camshaft::hosts::triton
