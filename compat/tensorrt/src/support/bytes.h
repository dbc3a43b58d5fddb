// What the facade adds to a plan is in the core's byte encoding.
#pragma once

#include "base/bytes.h"
#include "support/common.h"

namespace camshaft::trt {

using core::ByteReader;
using core::ByteWriter;

/// Writes texts, lists of integers, and integers of any type, in order.
template <class... Items>
void write_items(ByteWriter& out, const Items&... items) {
  const auto write = [&]<class Item>(const Item& item) {
    if constexpr (std::is_convertible_v<Item, std::string_view>) {
      out.text(item);
    } else if constexpr (std::is_same_v<Item, Ints>) {
      out.count(item.size());
      for (const int64_t value : item) out.integer(value);
    } else {
      out.integer(static_cast<int64_t>(item));
    }
  };
  (write(items), ...);
}

/// Undoes `write_items`.
template <class... Items>
void read_items(ByteReader& in, Items&... items) {
  const auto read = [&]<class Item>(Item& item) {
    if constexpr (std::is_same_v<Item, std::string>) {
      item = in.text();
    } else if constexpr (std::is_same_v<Item, Ints>) {
      item.resize(in.count());
      for (int64_t& value : item) value = in.integer();
    } else {
      item = static_cast<Item>(in.integer());
    }
  };
  (read(items), ...);
}

}  // namespace camshaft::trt
