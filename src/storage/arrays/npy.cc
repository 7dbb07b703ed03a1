#include "storage/arrays/npy.h"

#include <algorithm>

#include "core/fail.h"
#include "storage/arrays/npy_header.h"
#include "storage/files/file.h"
#include "storage/files/input_file.h"

namespace tahr::storage {
namespace {

constexpr std::string_view kSuffix = ".npy";

std::string_view bytes_of(const Tensor& tensor) {
  if (!tensor) fail("a tensor that holds nothing cannot be saved");
  return {static_cast<const char*>(tensor.data()), tensor.byte_size()};
}

}  // namespace

bool is_npy(std::string_view head) { return head.starts_with(kNpyMagic); }

Tensor read_npy(const std::filesystem::path& path) {
  const InputFile file(path);
  const std::unique_ptr<Reader> reader = open_reader(path);
  const NpyHeader header = read_npy_header(*reader);
  const ArrayFormat format = array_format(header, reader->name());
  const uint64_t bytes = checked_byte_size(*reader, format);
  if (!is_gzip(file.head(2)) && header.size + bytes != file.size()) {
    reject(
        "{}: {}: the shape {} needs {} bytes, and the whole file has {}", reader->name(),
        header.size + bytes > file.size() ? "is cut off" : "holds more data than its header says",
        to_string(header.shape), header.size + bytes, file.size());
  }
  return read_elements(*reader, format);
}

Tensor read_npy(Reader& reader) {
  return read_elements(reader, array_format(read_npy_header(reader), reader.name()));
}

Shape read_npy_shape(Reader& reader) {
  const ArrayFormat format = array_format(read_npy_header(reader), reader.name());
  checked_byte_size(reader, format);
  return format.shape;
}

NpzReader::NpzReader(const std::filesystem::path& path) : zip_(path) {
  for (const std::string& member : zip_.names()) {
    if (member.ends_with(kSuffix))
      names_.push_back(member.substr(0, member.size() - kSuffix.size()));
  }
}

bool NpzReader::contains(std::string_view name) const {
  return std::ranges::find(names_, name) != names_.end();
}

Tensor NpzReader::read(std::string_view name) const { return read_npy(*open(name)); }

std::unique_ptr<Reader> NpzReader::open(std::string_view name) const {
  return zip_.open(std::string(name).append(kSuffix));
}

void write_npy(const std::filesystem::path& path, const Tensor& tensor) {
  AtomicFile file(path);
  file.write(npy_header_for(tensor));
  file.write(bytes_of(tensor));
  file.commit();
}

void write_npz(const std::filesystem::path& path, const NamedTensors& tensors) {
  std::vector<std::string> headers;
  headers.reserve(tensors.size());  // The members hold views of them.
  std::vector<ZipMember> members;
  for (const auto& [name, tensor] : tensors) {
    headers.push_back(npy_header_for(tensor));
    members.push_back({name + std::string(kSuffix), headers.back(), bytes_of(tensor)});
  }
  write_zip(path, members);
}

}  // namespace tahr::storage
