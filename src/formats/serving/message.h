#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace tahr::formats::serving {

/// A protocol buffer being written, field by field. Readers take one of up to 2 GB.
class Message {
 public:
  Message& integer(int field, int64_t value);
  Message& fixed32(int field, uint32_t value);
  Message& real(int field, float value);
  Message& text(int field, std::string_view value);
  Message& message(int field, const Message& value) { return text(field, value.bytes_); }

  /// One entry of a map by name.
  Message& entry(int field, std::string_view key, const Message& value);

  /// Adds the fields of `other` to this message.
  Message& merge(const Message& other);

  const std::string& bytes() const { return bytes_; }
  std::string release() { return std::move(bytes_); }

 private:
  std::string bytes_;
};

}  // namespace tahr::formats::serving
