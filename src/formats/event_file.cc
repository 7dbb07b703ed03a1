#include "formats/event_file.h"

#include <bit>
#include <cstring>
#include <optional>
#include <protozero/pbf_reader.hpp>
#include <protozero/pbf_writer.hpp>

#include "storage/checksums/crc32c.h"

namespace tahr::formats {
namespace {

static_assert(std::endian::native == std::endian::little, "as the records' numbers are");

// The fields of tensorflow.Event, Summary and Summary.Value.
enum EventField : uint32_t { kWallTime = 1, kStep = 2, kFileVersion = 3, kSummary = 5 };
enum SummaryField : uint32_t { kValue = 1 };
enum ValueField : uint32_t { kTag = 1, kSimpleValue = 2 };

constexpr size_t kHeadBytes = sizeof(uint64_t) + sizeof(uint32_t);
constexpr size_t kFrameBytes = kHeadBytes + sizeof(uint32_t);

template <typename Number>
std::string bytes_of(Number number) {
  return {reinterpret_cast<const char*>(&number), sizeof(number)};
}

std::string with_checksum(const std::string& bytes) {
  return bytes + bytes_of(storage::masked_crc32c(bytes));
}

std::string framed(const std::string& event) {
  return with_checksum(bytes_of<uint64_t>(event.size())) + with_checksum(event);
}

// The event at the start of `rest`, if it is whole.
std::optional<std::string> next_event(std::string_view rest) {
  if (rest.size() < kFrameBytes) return std::nullopt;
  uint64_t length = 0;
  std::memcpy(&length, &rest[0], sizeof(length));
  if (length > rest.size() - kFrameBytes) return std::nullopt;
  std::string event(rest.substr(kHeadBytes, length));
  if (!rest.starts_with(framed(event))) return std::nullopt;
  return event;
}

// The event's epoch. Nothing for an event whose step counts something else.
std::optional<int64_t> epoch_of(const std::string& event) {
  using protozero::pbf_wire_type;
  protozero::pbf_reader step(event);
  protozero::pbf_reader summary(event);
  if (!summary.next(kSummary, pbf_wire_type::length_delimited)) return std::nullopt;
  protozero::pbf_reader values = summary.get_message();
  if (!values.next(kValue, pbf_wire_type::length_delimited)) return std::nullopt;
  protozero::pbf_reader value = values.get_message();
  if (!value.next(kTag, pbf_wire_type::length_delimited) ||
      !value.get_string().starts_with(kEpochTagPrefix)) {
    return std::nullopt;
  }
  return step.next(kStep, pbf_wire_type::varint) ? step.get_int64() : 0;
}

}  // namespace

std::string first_event(double time) {
  std::string event;
  protozero::pbf_writer writer(event);
  writer.add_double(kWallTime, time);
  writer.add_string(kFileVersion, "brain.Event:2");
  return framed(event);
}

std::string scalars_event(double time, int64_t step, const Scalars& scalars) {
  std::string event;
  {
    protozero::pbf_writer writer(event);
    writer.add_double(kWallTime, time);
    writer.add_int64(kStep, step);
    protozero::pbf_writer summary(writer, kSummary);
    for (const auto& [tag, number] : scalars) {
      protozero::pbf_writer value(summary, kValue);
      value.add_string(kTag, tag);
      value.add_float(kSimpleValue, static_cast<float>(number));
    }
  }
  return framed(event);
}

size_t length_before_epoch(std::string_view file, int64_t epoch) {
  size_t kept = 0;
  size_t end = 0;
  try {
    while (const std::optional<std::string> event = next_event(file.substr(end))) {
      const std::optional<int64_t> index = epoch_of(*event);
      if (index >= epoch) break;
      end += kFrameBytes + event->size();
      if (index || kept == 0) kept = end;
    }
  } catch (const protozero::exception&) {
    return kept;
  }
  return kept;
}

}  // namespace tahr::formats
