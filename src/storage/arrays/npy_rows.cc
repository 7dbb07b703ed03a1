#include "storage/arrays/npy_rows.h"

#include "core/fail.h"
#include "storage/arrays/npy_header.h"

namespace tahr::storage {

std::unique_ptr<const NpyRows> NpyRows::open(const std::filesystem::path& path) {
  InputFile file(path);
  if (is_gzip(file.head(2))) return nullptr;
  const std::unique_ptr<Reader> reader = open_reader(path);
  const NpyHeader header = read_npy_header(*reader);
  ArrayFormat format = array_format(header, reader->name());
  const uint64_t bytes = checked_byte_size(*reader, format);
  if (format.fortran_order || format.shape.empty() || bytes == 0 ||
      header.size + bytes != file.size()) {
    return nullptr;
  }
  const uint64_t row_bytes = bytes / format.shape[0];
  return std::make_unique<NpyRows>(std::move(file), std::move(format), header.size, row_bytes);
}

NpyRows::NpyRows(InputFile file, ArrayFormat format, uint64_t start, uint64_t row_bytes)
    : file_(std::move(file)),
      format_(std::move(format)),
      start_(start),
      row_bytes_(row_bytes),
      dtype_(decode({}, 0).dtype()) {}

Tensor NpyRows::read(std::span<const int64_t> rows, std::vector<char>& buffer) const {
  buffer.resize(rows.size() * row_bytes_);
  bool is_whole = true;
  for (size_t first = 0, end = 1; first < rows.size(); first = end++) {
    while (end < rows.size() && rows[end] == rows[end - 1] + 1) ++end;
    const size_t bytes = (end - first) * row_bytes_;
    is_whole &= file_.read_at(start_ + rows[first] * row_bytes_, &buffer[first * row_bytes_],
                              bytes) == bytes;
  }
  file_.check_unchanged();
  if (!is_whole) fail("{}: has been cut short since it was opened", file_.name());
  return decode(buffer, element_count(shape()) / shape()[0] * std::ssize(rows));
}

Tensor NpyRows::decode(std::span<char> bytes, int64_t elements) const {
  const ArrayFormat flat{format_.type, format_.byte_order, false, {elements}};
  if (const std::optional<DType> dtype = unconverted_type(flat); dtype && elements > 0) {
    return {*dtype, flat.shape, std::shared_ptr<void>(std::shared_ptr<void>(), bytes.data())};
  }
  return read_elements(
      *memory_reader(file_.name(), {elements > 0 ? bytes.data() : "", bytes.size()}), flat);
}

}  // namespace tahr::storage
