#include "storage/arrays/elements.h"

#include <fp16.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>
#include <vector>

#include "core/fail.h"
#include "core/memory.h"

namespace tahr::storage {
namespace {

struct Bool {
  uint8_t byte;
  explicit operator uint8_t() const { return byte != 0 ? 1 : 0; }
};

struct Half {
  uint16_t bits;

  explicit operator float() const { return fp16_ieee_to_fp32_value(bits); }
};

// Calls `function` with zeros of the stored type and of the tensor's.
template <typename Function>
auto with_types(ElementType type, const Function& function) {
  switch (type) {
    case ElementType::Bool: return function(Bool{}, uint8_t{});
    case ElementType::Int8: return function(int8_t{}, int32_t{});
    case ElementType::Int16: return function(int16_t{}, int32_t{});
    case ElementType::Int32: return function(int32_t{}, int32_t{});
    case ElementType::Int64: return function(int64_t{}, int64_t{});
    case ElementType::UInt8: return function(uint8_t{}, uint8_t{});
    case ElementType::UInt16: return function(uint16_t{}, int32_t{});
    case ElementType::UInt32: return function(uint32_t{}, int64_t{});
    case ElementType::UInt64: return function(uint64_t{}, int64_t{});
    case ElementType::Float16: return function(Half{}, float{});
    case ElementType::Float32: return function(float{}, float{});
    case ElementType::Float64: break;
  }
  return function(double{}, double{});
}

size_t stored_size(ElementType type) {
  return with_types(type, [](auto stored, auto) { return sizeof(stored); });
}

DType tensor_type(ElementType type) {
  return with_types(type, []<typename Wide>(auto, Wide) { return dtype_of<Wide>(); });
}

bool is_transposed(const ArrayFormat& format) {
  return format.fortran_order && format.shape.size() > 1;
}

// Walks a row-major array in column-major order.
class FortranCursor {
 public:
  explicit FortranCursor(const Shape& shape) : axes_(shape.size()) {
    int64_t stride = 1;
    for (size_t axis = shape.size(); axis-- > 0; stride *= shape[axis]) {
      axes_[axis] = {.length = shape[axis], .stride = stride};
    }
  }

  int64_t next() {
    const int64_t result = offset_;
    for (Axis& axis : axes_) {
      offset_ += axis.stride;
      if (++axis.index < axis.length) break;
      offset_ -= axis.stride * axis.length;
      axis.index = 0;
    }
    return result;
  }

 private:
  struct Axis {
    int64_t length = 0;
    int64_t stride = 0;
    int64_t index = 0;
  };

  std::vector<Axis> axes_;
  int64_t offset_ = 0;
};

template <typename T>
T swap_bytes(T value) {
  auto bytes = std::bit_cast<std::array<std::byte, sizeof(T)>>(value);
  std::ranges::reverse(bytes);
  return std::bit_cast<T>(bytes);
}

template <typename Stored, typename Wide>
void convert_elements(Reader& reader, const ArrayFormat& format, std::span<Wide> out) {
  std::vector<Stored> buffer(std::min<size_t>(out.size(), 32768));
  FortranCursor cursor(format.shape);
  for (size_t done = 0; done < out.size(); done += buffer.size()) {
    const std::span chunk(buffer.data(), std::min(buffer.size(), out.size() - done));
    reader.read_exactly(chunk.data(), chunk.size_bytes());
    if (format.byte_order != std::endian::native) {
      for (Stored& value : chunk) value = swap_bytes(value);
    }
    if constexpr (std::is_same_v<Stored, uint64_t>) {
      if (const uint64_t most = std::ranges::max(chunk); most > std::numeric_limits<Wide>::max()) {
        reject("{}: holds {}, which is too large for int64", reader.name(), most);
      }
    }
    const auto widen = [](Stored value) { return static_cast<Wide>(value); };
    if (is_transposed(format)) {
      for (const Stored value : chunk) out[cursor.next()] = widen(value);
    } else {
      std::ranges::transform(chunk, out.begin() + done, widen);
    }
  }
}

}  // namespace

std::optional<DType> unconverted_type(const ArrayFormat& format) {
  const bool same_type = with_types(format.type, []<typename Stored, typename Wide>(Stored, Wide) {
    return std::is_same_v<Stored, Wide>;
  });
  const bool same_order = format.byte_order == std::endian::native || stored_size(format.type) == 1;
  if (!same_type || !same_order || is_transposed(format)) return std::nullopt;
  return tensor_type(format.type);
}

uint64_t checked_byte_size(const Reader& reader, const ArrayFormat& format) {
  // An axis of length 0 must not hide an overflow among the others.
  double most_elements = 1;
  for (const int64_t length : format.shape) most_elements *= std::max<double>(length, 1);
  if (most_elements > 0x1p55) {
    reject("{}: its header is wrong: no file can hold the shape {}", reader.name(),
           to_string(format.shape));
  }
  const uint64_t bytes = element_count(format.shape) * stored_size(format.type);
  reader.check_claim(bytes);
  return bytes;
}

Tensor read_elements(Reader& reader, const ArrayFormat& format) {
  const DType dtype = tensor_type(format.type);
  const uint64_t bytes =
      checked_byte_size(reader, format) / stored_size(format.type) * size_of(dtype);
  if (bytes > memory_limit()) {
    reject("{}: needs {}, more than this machine's {} of memory", reader.name(),
           format_bytes(bytes), format_bytes(memory_limit()));
  }
  Tensor tensor(dtype, format.shape);
  if (unconverted_type(format)) {
    reader.read_exactly(tensor.data(), bytes);
  } else {
    with_types(format.type, [&]<typename Stored, typename Wide>(Stored, Wide) {
      convert_elements<Stored>(reader, format, tensor.values<Wide>());
    });
  }
  reader.expect_end();
  return tensor;
}

}  // namespace tahr::storage
