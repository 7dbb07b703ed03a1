// The index is a table in LevelDB's format, from each tensor's name to its place in the data file.

#include "formats/serving/tensorflow/tensor_bundle.h"

#include <protozero/buffer_string.hpp>
#include <protozero/varint.hpp>

#include "formats/serving/tensorflow/tensorflow_protos.h"
#include "storage/checksums/crc32c.h"

namespace tahr::formats::serving {
namespace {

using Entries = std::vector<std::pair<std::string, std::string>>;  // Sorted by key.

void put_varint(std::string& bytes, uint64_t value) {
  protozero::add_varint_to_buffer(&bytes, value);
}

void put_fixed32(std::string& bytes, uint32_t value) {
  for (int shift = 0; shift < 32; shift += 8) bytes += static_cast<char>(value >> shift);
}

/// Appends a block, and returns its handle: its offset and its size.
std::string put_block(std::string& table, const Entries& entries) {
  std::string block;
  std::string restarts;
  for (const auto& [key, value] : entries) {
    put_fixed32(restarts, block.size());
    put_varint(block, 0);  // No key shares a prefix with the one before.
    put_varint(block, key.size());
    put_varint(block, value.size());
    block += key + value;
  }
  if (entries.empty()) put_fixed32(restarts, 0);
  block += restarts;
  put_fixed32(block, restarts.size() / sizeof(uint32_t));

  std::string handle;
  put_varint(handle, table.size());
  put_varint(handle, block.size());
  block += '\0';  // Not compressed.
  table += block;
  put_fixed32(table, storage::masked_crc32c(block));
  return handle;
}

std::string table_of(const Entries& entries) {
  constexpr size_t kHandlesSize = 40;
  constexpr uint64_t kMagic = 0xdb4775248b80fb57;
  std::string table;
  const std::string data = put_block(table, entries);
  std::string footer = put_block(table, {});
  footer += put_block(table, {{entries.back().first, data}});
  footer.resize(kHandlesSize);
  put_fixed32(footer, static_cast<uint32_t>(kMagic));
  put_fixed32(footer, kMagic >> 32);
  return table + footer;
}

}  // namespace

std::vector<ExportedFile> tensor_bundle(const std::map<std::string, Tensor>& tensors,
                                        const std::string& prefix) {
  // The fields of BundleHeaderProto and BundleEntryProto.
  enum { kNumShards = 1, kVersion = 3, kProducer = 1 };
  enum { kDtype = 1, kShape, kOffset = 4, kSize, kChecksum };
  Entries entries = {{"", Message()
                              .integer(kNumShards, 1)
                              .message(kVersion, Message().integer(kProducer, 1))
                              .bytes()}};
  std::vector<ExportedFile> files = {{prefix + ".data-00000-of-00001"}, {prefix + ".index"}};
  std::string& data = files[0].bytes;
  size_t total = 0;
  for (const auto& [name, tensor] : tensors) total += tensor.byte_size();
  data.reserve(total);
  for (const auto& [name, tensor] : tensors) {
    const std::string_view bytes = bytes_of(tensor);
    Message entry;
    entry.integer(kDtype, kFloat32.tensorflow).message(kShape, shape_proto(tensor.shape()));
    entry.integer(kOffset, std::ssize(data)).integer(kSize, std::ssize(bytes));
    entries.emplace_back(name, entry.fixed32(kChecksum, storage::masked_crc32c(bytes)).release());
    data += bytes;
  }
  files[1].bytes = table_of(entries);
  return files;
}

}  // namespace tahr::formats::serving
