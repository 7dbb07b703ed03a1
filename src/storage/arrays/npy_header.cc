#include "storage/arrays/npy_header.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <set>

#include "core/dtype_dispatch.h"
#include "core/fail.h"

namespace tahr::storage {
namespace {

constexpr size_t kLongestHeader = 65535;
constexpr size_t kMostAxes = 64;

// Reads the Python literal {'descr': '<f4', 'fortran_order': False, 'shape': (2, 3), }.
class HeaderParser {
 public:
  HeaderParser(std::string_view text, std::string_view file) : rest_(text), file_(file) {}

  NpyHeader parse() {
    NpyHeader header;
    std::set<std::string_view> keys;
    expect("{");
    read_items("}", [&] {
      const std::string_view key = text();
      expect(":");
      if (key == "descr") {
        if (take("[")) reject("{}: holds a structured array; only plain numbers are read", file_);
        header.descr = text();
      } else if (key == "fortran_order") {
        header.fortran_order = take("True");
        if (!header.fortran_order) expect("False");
      } else if (key == "shape") {
        header.shape = shape();
      } else {
        reject_header("descr, fortran_order or shape");
      }
      keys.insert(key);
    });
    if (keys.size() != 3) reject_header("descr, fortran_order and shape");
    return header;
  }

 private:
  [[noreturn]] void reject_header(std::string_view expected) const {
    reject("{}: the .npy header is damaged: expected {}", file_, expected);
  }

  void skip_spaces() {
    rest_.remove_prefix(std::min(rest_.find_first_not_of(" \t\r\n"), rest_.size()));
  }

  bool take(std::string_view word) {
    skip_spaces();
    if (!rest_.starts_with(word)) return false;
    rest_.remove_prefix(word.size());
    return true;
  }

  void expect(std::string_view word) {
    if (!take(word)) reject_header(fmt::format("'{}'", word));
  }

  template <typename ReadItem>
  void read_items(std::string_view closer, const ReadItem& read_item) {
    while (!take(closer)) {
      read_item();
      if (!take(",")) return expect(closer);
    }
  }

  std::string_view text() {
    const std::string_view quote = take("\"") ? "\"" : "'";
    if (quote == "'") expect(quote);
    const std::string_view value = rest_.substr(0, rest_.find(quote));
    rest_.remove_prefix(value.size());
    expect(quote);
    return value;
  }

  Shape shape() {
    Shape lengths;
    expect("(");
    read_items(")", [&] {
      skip_spaces();
      int64_t length = 0;
      const auto [end, error] = std::from_chars(rest_.data(), rest_.data() + rest_.size(), length);
      if (error != std::errc() || length < 0) reject_header("the length of an axis");
      if (lengths.size() == kMostAxes) reject_header(fmt::format("at most {} axes", kMostAxes));
      lengths.push_back(length);
      rest_.remove_prefix(end - rest_.data());
      take("L");  // Python 2's long.
    });
    return lengths;
  }

  std::string_view rest_;
  std::string_view file_;
};

std::string_view unsupported_kind(char code) {
  switch (code) {
    case 'c': return "complex numbers";
    case 'f': return "extended-precision numbers";
    case 'S':
    case 'U': return "strings";
    case 'M':
    case 'm': return "dates or durations";
    case 'O': return "Python objects, such as rows of different lengths";
    case 'V': return "raw or structured records";
    default: return "elements of an unknown type";
  }
}

}  // namespace

NpyHeader read_npy_header(Reader& reader) {
  std::string magic(kNpyMagic.size(), '\0');
  if (reader.read_some(magic.data(), magic.size()) == 0) reject("{}: is empty", reader.name());
  if (magic != kNpyMagic) reject("{}: is not a NumPy .npy file", reader.name());
  std::array<uint8_t, 2> version = {};
  reader.read_exactly(version.data(), version.size());
  if (version[0] < 1 || version[0] > 3) {
    reject("{}: has .npy version {}; versions 1 to 3 are read", reader.name(), version[0]);
  }
  const size_t length_size = version[0] == 1 ? 2 : 4;
  std::array<uint8_t, 4> length_bytes = {};
  reader.read_exactly(length_bytes.data(), length_size);
  size_t length = 0;
  for (size_t i = length_size; i-- > 0;) length = length << 8 | length_bytes[i];
  if (length > kLongestHeader) {
    reject("{}: the .npy header claims {} bytes; the limit is {}", reader.name(), length,
           kLongestHeader);
  }
  std::string text(length, '\0');
  reader.read_exactly(text.data(), length);
  NpyHeader header = HeaderParser(text, reader.name()).parse();
  header.size = magic.size() + version.size() + length_size + length;
  return header;
}

ArrayFormat array_format(const NpyHeader& header, std::string_view file) {
  using enum ElementType;
  constexpr std::array<std::pair<std::string_view, ElementType>, 12> kTypes = {{
      {"b1", Bool},
      {"i1", Int8},
      {"i2", Int16},
      {"i4", Int32},
      {"i8", Int64},
      {"u1", UInt8},
      {"u2", UInt16},
      {"u4", UInt32},
      {"u8", UInt64},
      {"f2", Float16},
      {"f4", Float32},
      {"f8", Float64},
  }};
  std::string_view code = header.descr;
  std::endian order = std::endian::native;
  if (code.starts_with('<')) order = std::endian::little;
  if (code.starts_with('>')) order = std::endian::big;
  if (code.find_first_of("<>|=") == 0) code.remove_prefix(1);
  for (const auto& [name, type] : kTypes) {
    if (name == code) return {type, order, header.fortran_order, header.shape};
  }
  reject("{}: holds {} (dtype '{:.20}'); only booleans, integers and floats up to 64 bits are read",
         file, unsupported_kind(code.empty() ? ' ' : code[0]), header.descr);
}

std::string npy_header_for(const Tensor& tensor) {
  const std::string descr = with_type(tensor.dtype(), []<typename T>(T) {
    if (sizeof(T) == 1) return std::string("|u1");
    return fmt::format("{}{}{}", std::endian::native == std::endian::little ? '<' : '>',
                       std::is_integral_v<T> ? 'i' : 'f', sizeof(T));
  });
  std::string text = fmt::format("{{'descr': '{}', 'fortran_order': False, 'shape': {}, }}", descr,
                                 to_string(tensor.shape()));
  constexpr size_t kPrefix = kNpyMagic.size() + 4;
  constexpr size_t kAlignment = 64;
  text.append(kAlignment - 1 - (kPrefix + text.size()) % kAlignment, ' ').push_back('\n');
  const std::string version_and_length = {1, 0, static_cast<char>(text.size() & 0xff),
                                          static_cast<char>(text.size() >> 8)};
  return std::string(kNpyMagic) + version_and_length + text;
}

}  // namespace tahr::storage
