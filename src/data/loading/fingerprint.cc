#include "data/loading/fingerprint.h"

#include <fmt/core.h>

#include <algorithm>

#include "data/sources/source.h"
#include "storage/checksums/checksum.h"

namespace tahr::data {
namespace {

constexpr int64_t kMostBytes = int64_t{48} << 20;
constexpr int64_t kMostFiles = 64;
constexpr int64_t kStretches = 32;
constexpr int64_t kChunkBytes = int64_t{256} << 10;

uint32_t checksum_of(const Dataset& dataset, size_t index) {
  const Schema& schema = dataset.source().schema();
  const Field& field = schema.fields[index];
  const int64_t width = element_count(field.shape);
  const auto row_bytes = std::max<int64_t>(1, width * size_of(field.dtype));
  int64_t most_rows = std::max(kStretches, kMostBytes / row_bytes);
  if (index < schema.input_count && !dataset.row_name(0).empty()) {
    most_rows = std::min(most_rows, kMostFiles);
  }

  const int64_t chunk_rows = std::max<int64_t>(1, kChunkBytes / row_bytes);
  Tensor chunk(field.dtype, {chunk_rows, width});
  std::vector<int64_t> rows;
  uint32_t sum = 0;
  for (int64_t stretch = 0; stretch < kStretches; ++stretch) {
    int64_t row = dataset.size() * stretch / kStretches;
    int64_t end = dataset.size() * (stretch + 1) / kStretches;
    if (dataset.size() > most_rows) end = std::min(end, row + most_rows / kStretches);
    while (row < end) {
      rows.clear();
      while (row < end && std::ssize(rows) < chunk_rows) rows.push_back(dataset.source_row(row++));
      dataset.source().gather(index, rows, {}, chunk);
      sum = storage::checksum(chunk.data(), rows.size() * width * size_of(field.dtype), sum);
    }
  }
  return sum;
}

}  // namespace

Config fingerprint(const Dataset& dataset) {
  if (!dataset) return {};
  const Schema& schema = dataset.source().schema();
  std::string shapes;
  std::string checksums;
  for (size_t index = 0; index < schema.fields.size() && dataset.size() > 0; ++index) {
    shapes += (index > 0 ? " " : "") + to_string(schema.fields[index].shape);
    checksums += fmt::format("{}{:08x}", index > 0 ? " " : "", checksum_of(dataset, index));
  }
  return Config::Map{{"rows", dataset.size()}, {"shapes", shapes}, {"checksum", checksums}};
}

}  // namespace tahr::data
