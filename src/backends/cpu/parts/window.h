// The geometry of a sliding window at one launch's sizes, always as three spatial axes.
#pragma once

#include <algorithm>
#include <array>

#include "ir/view.h"
#include "ops/conv.h"
#include "runtime/problem.h"

namespace camshaft::core::cpu {

struct Geometry {
  struct Axis {
    int64_t in = 1, out = 1, taps = 1, stride = 1, dilation = 1, before = 0, after = 0;
    int64_t pitch = 0;  ///< Elements from one input position to the next.

    int64_t source(int64_t position, int64_t tap) const { return position * stride + tap * dilation - before; }
    bool contains(int64_t position) const { return position >= 0 && position < in; }
    /// How many output positions from `position` on read no padding.
    int64_t clear_from(int64_t position) const {
      const int64_t slack = in - 1 - source(position, taps - 1);
      return source(position, 0) < 0 || slack < 0 ? 0 : slack / stride + 1;
    }
  };

  /// Neighbouring output pixels of one row.
  struct Segment {
    int64_t image, z, y, x, count;
    int64_t pixel;  ///< The first one's place among all output pixels.
  };

  Geometry() = default;
  Geometry(const ops::Window& window, std::span<const Dim> taps, const View& input, const Shape& output,
           Symbols symbols);

  int64_t pixels() const { return images * z.out * y.out * x.out; }
  int64_t taps() const { return z.taps * y.taps * x.taps; }
  int64_t tap_rows() const { return z.taps * y.taps; }

  /// Calls `visit(segment)` for the output pixels in [first, end).
  template <class Visit>
  void for_segments(int64_t first, int64_t end, const Visit& visit) const {
    const int64_t row = first / x.out;
    Segment s{row / (y.out * z.out), row / y.out % z.out, row % y.out, first % x.out, 0, first};
    for (; s.pixel < end; s.pixel += s.count, s.x = 0) {
      s.count = std::min(x.out - s.x, end - s.pixel);
      visit(s);
      if (++s.y == y.out) {
        s.y = 0;
        ++s.z;
      }
      if (s.z == z.out) {
        s.z = 0;
        ++s.image;
      }
    }
  }

  /// Calls `visit(tap_row, is_inside, offset)` for each row of taps, with the offset of the input row that it reads.
  template <class Visit>
  void for_tap_rows(const Segment& s, const Visit& visit) const {
    for (int64_t tz = 0; tz < z.taps; ++tz) {
      for (int64_t ty = 0; ty < y.taps; ++ty) {
        const int64_t iz = z.source(s.z, tz), iy = y.source(s.y, ty);
        visit(tz * y.taps + ty, z.contains(iz) && y.contains(iy), s.image * image_pitch + iz * z.pitch + iy * y.pitch);
      }
    }
  }

  int64_t images = 0, image_pitch = 0, channels = 0;
  Axis z, y, x;
};

/// The taps of convolution weights [K, taps..., C / groups].
inline std::span<const Dim> taps_of(const Shape& weights) { return std::span(weights).subspan(1, weights.size() - 2); }

/// Whether it is a max pool of 8-bit integers, which the FP32 loops can do exactly.
bool pools_bytes(const Problem& problem);

/// The output pixels in each task of a window op that costs `effort` vector operations for each pixel.
int64_t pixels_per_task(const Geometry& geometry, int64_t effort, int threads);

}  // namespace camshaft::core::cpu
