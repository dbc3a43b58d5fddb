#include "ops/pack_tokens.h"

#include <algorithm>
#include <numeric>

#include "base/error.h"

namespace camshaft::core::ops {

Types PackTokens::infer(TypeContext& c) const {
  c.require_inputs(1, SIZE_MAX);
  const Type& needed = c.input(0);
  if (needed.dtype != DType::boolean || needed.rank() != 2) fail("{} does not say which tokens to keep", needed.str());
  for (const Type& spans : c.inputs().subspan(1)) {
    if (spans.dtype != DType::i32 || spans.rank() != 4 || spans.shape[0] != needed.shape[0] ||
        spans.shape[3] != BlockMask::kFields) {
      fail("{} are not the spans of a mask for {}", spans.str(), needed.str());
    }
  }
  return {{DType::i32, {needed.shape[0], Segment::kFields}},
          {DType::i32, {1}},
          {DType::i32, {element_count(needed.shape)}},
          {DType::i32, needed.shape}};
}

void PackTokens::reference(const Evaluation& e) const {
  const int64_t batches = e.in[0].shape()[0], length = e.in[0].shape()[1];
  const Ints needed = to_ints(e.in[0]);
  Ints segments, sources, places;
  for (int64_t b = 0; b < batches; ++b) {
    int64_t begin = length, end = 0;
    const auto keep = [&](int64_t first, int64_t last) {
      if (first >= last) return;
      begin = std::min(begin, first);
      end = std::max(end, last);
    };
    for (int64_t i = 0; i < length; ++i) keep(i, i + needed[b * length + i]);
    for (const Tensor& spans : e.in.subspan(1)) {
      const int64_t each = spans.size() / batches;
      for (int64_t at = b * each; at < (b + 1) * each; at += BlockMask::kFields) {
        const int32_t* fields = &spans.as<int32_t>()[at];
        keep(fields[BlockMask::kUnseenBefore], length - fields[BlockMask::kUnseenAfter]);
        if (has_limits && fields[BlockMask::kFinite] != 0) keep(0, length);
      }
    }
    if (end == 0) keep(0, std::min<int64_t>(length, 1));
    begin -= begin % Segment::kAlignment;
    const int64_t first_row = std::ssize(sources);
    segments.insert(segments.end(), {begin, length - end, b * length + begin - first_row, 0});
    for (int64_t i = 0; i < length; ++i) {
      const bool is_kept = i >= begin && i < end;
      places.push_back(is_kept ? std::ssize(sources) : first_row);
      if (is_kept) sources.push_back(b * length + i);
    }
  }
  Ints ranked(batches);
  std::iota(ranked.begin(), ranked.end(), 0);
  std::ranges::stable_sort(ranked, {}, [&](int64_t b) {
    return segments[b * Segment::kFields + Segment::kDroppedBefore] +
           segments[b * Segment::kFields + Segment::kDroppedAfter];
  });
  for (int64_t b = 0; b < batches; ++b) segments[b * Segment::kFields + Segment::kToRanked] = ranked[b] - b;
  store(e.out[kSegments], segments);
  store(e.out[kPadding],
        Ints{std::max<int64_t>(batches * length - round_up(std::ssize(sources), Segment::kRowTile), 0)});
  sources.resize(batches * length);
  store(e.out[kSources], sources);
  store(e.out[kPlaces], places);
}

CAMSHAFT_DEFINE_OP(PackTokens);

}  // namespace camshaft::core::ops
