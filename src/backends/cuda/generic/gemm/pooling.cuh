// Pooling, with a thread for each few channels of an output pixel. Each channel is a group of the image's `Patches`,
// and the output is (pixel, channel).
#pragma once

extern "C" __global__ void __launch_bounds__(kThreads) pooling(const Parameters p) {
  using Image = Patches<Parameters::image_type>;
  using T = Wide<Image::Element>;
  using Acc = Choose<is_float<T> || kMax, T, i64>;
  constexpr int kWidth = Image::width;
  begin_kernel();
  Index pixel = thread_number() * kWidth;
  if (pixel >= Index(p.count)) return;
  const Index channel = p.channels.split(pixel);
  const Image image{p.image};
  const auto row = image.row(channel, pixel);
  Vec<Acc, kWidth> acc;
  UNROLL
  for (Acc& value : acc.at) value = lowest<Acc>();
  CompensatedSum<Acc> sums[kWidth] = {};
  Index inside = 0;
#pragma unroll 3
  for (Index tap = 0; tap < Index(p.taps); ++tap) {
    Vec<Image::Element, kWidth> loaded;
    if (!image.load(row, tap, loaded)) continue;
    ++inside;
    UNROLL
    for (int i = 0; i < kWidth; ++i) {
      const Acc x = widen(loaded.at[i]);
      if (kMax) acc.at[i] = op_max(acc.at[i], x);
      if (!kMax) sums[i].add(x);
    }
  }
  if (!kMax) {
    const Acc divisor = kCountsPadding ? image.padded_taps(row) : inside;
    UNROLL
    for (int i = 0; i < kWidth; ++i) acc.at[i] = op_div(sums[i].value, divisor);
  }
  store_result(p, {pixel, channel}, acc);
}
