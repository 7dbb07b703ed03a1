#include "storage/text/unicode.h"

#include <iconv.h>
#include <uchardet.h>
#include <utf8proc.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <memory>

#include "core/fail.h"
#include "storage/files/reader.h"

namespace tahr::storage {
namespace {

using namespace std::string_view_literals;

constexpr int32_t kStrayByte = -1;

const uint8_t* bytes_of(std::string_view text) {
  return reinterpret_cast<const uint8_t*>(std::to_address(text.begin()));
}

// Takes one code point, or one stray byte, from the front.
int32_t take(std::string_view& text) {
  int32_t code = static_cast<uint8_t>(text.front());
  const auto size = code < 0x80 ? 1 : utf8proc_iterate(bytes_of(text), std::ssize(text), &code);
  text.remove_prefix(size > 0 ? size : 1);
  return size > 0 ? code : kStrayByte;
}

void append(std::string& text, int32_t code) {
  std::array<uint8_t, 4> bytes = {};
  const auto size = utf8proc_encode_char(code == kStrayByte ? 0xFFFD : code, bytes.data());
  text.append(bytes.begin(), bytes.begin() + size);
}

std::optional<std::string> convert(std::string& bytes, const char* encoding) {
  iconv_t converter = iconv_open("UTF-8", encoding);
  if (reinterpret_cast<intptr_t>(converter) == -1) return std::nullopt;
  std::string text;
  std::array<char, 4096> piece = {};
  char* in = bytes.data();
  size_t in_left = bytes.size();
  for (size_t before = 0; in_left != 0 && in_left != before;) {
    before = in_left;
    char* out = piece.data();
    size_t out_left = piece.size();
    iconv(converter, &in, &in_left, &out, &out_left);
    text.append(piece.data(), out);
  }
  iconv_close(converter);
  if (in_left != 0) return std::nullopt;
  return text;
}

std::string guess_encoding(std::string_view bytes) {
  // uchardet knows UTF-16 only by its byte-order mark.
  if (bytes.size() >= 2 && (bytes[0] == 0) != (bytes[1] == 0)) {
    return bytes[0] == 0 ? "UTF-16BE" : "UTF-16LE";
  }
  const std::unique_ptr<uchardet, decltype(&uchardet_delete)> detector(uchardet_new(),
                                                                       &uchardet_delete);
  uchardet_handle_data(detector.get(), std::to_address(bytes.begin()), bytes.size());
  uchardet_data_end(detector.get());
  const std::string guess = uchardet_get_charset(detector.get());
  // Tables are hardly saved in these, and a Western one, with its few words, often passes for one.
  constexpr std::array kLikeWestern = {
      "ISO-8859-1", "ISO-8859-3", "ISO-8859-4",        "ISO-8859-10", "ISO-8859-15",
      "IBM852",     "IBM865",     "MAC-CENTRALEUROPE", "VISCII",      "WINDOWS-1258"};
  if (std::ranges::count(kLikeWestern, guess) > 0) return "WINDOWS-1252";
  // Windows adds the euro sign and curly quotes to the Turkish alphabet.
  return guess == "ISO-8859-9" ? "WINDOWS-1254" : guess;
}

// Texts in Windows-1250 and Windows-1252 get these names about as often as their own texts do.
bool is_doubtful(std::string_view guess) {
  return guess == "ISO-8859-2" || guess == "ISO-8859-13" || guess == "ISO-8859-16";
}

size_t line_at(std::string_view text, size_t offset) {
  return std::ranges::count(text.substr(0, offset), '\n') + 1;
}

std::string mapped(std::string_view text, int options) {
  uint8_t* result = nullptr;
  const auto size =
      utf8proc_map(bytes_of(text), std::ssize(text), &result,
                   static_cast<utf8proc_option_t>(UTF8PROC_STABLE | UTF8PROC_COMPOSE | options));
  const std::unique_ptr<uint8_t, decltype(&std::free)> owner(result, &std::free);
  return size < 0 ? std::string(text) : std::string(result, result + size);
}

// Putting a run of accents in order takes time that grows with the square of its length.
bool has_endless_accents(std::string_view text) {
  constexpr int kLongestRun = 100;
  for (int run = 0; !text.empty();) {
    const int32_t code = take(text);
    run = code >= 0x300 && utf8proc_get_property(code)->boundclass == UTF8PROC_BOUNDCLASS_EXTEND
              ? run + 1
              : 0;
    if (run > kLongestRun) return true;
  }
  return false;
}

bool is_cased(int32_t code) {
  const utf8proc_category_t kind = utf8proc_category(code);
  return kind == UTF8PROC_CATEGORY_LU || kind == UTF8PROC_CATEGORY_LL ||
         kind == UTF8PROC_CATEGORY_LT;
}

bool is_case_ignorable(int32_t code) {
  const utf8proc_category_t kind = utf8proc_category(code);
  return kind == UTF8PROC_CATEGORY_MN || kind == UTF8PROC_CATEGORY_ME ||
         kind == UTF8PROC_CATEGORY_CF || kind == UTF8PROC_CATEGORY_LM ||
         kind == UTF8PROC_CATEGORY_SK ||
         U"'.:·‘’"sv.find(static_cast<char32_t>(code)) != std::u32string_view::npos;
}

bool starts_cased(std::string_view text) {
  while (!text.empty()) {
    if (const int32_t code = take(text); !is_case_ignorable(code)) return is_cased(code);
  }
  return false;
}

// UTF-16 without a mark would pass too, but for its zero bytes.
bool is_utf8(std::string_view bytes) {
  while (!bytes.empty()) {
    if (take(bytes) <= 0) return false;
  }
  return true;
}

}  // namespace

std::optional<std::string> decode_text(std::string bytes, std::string_view name,
                                       const GuessListener& on_guess) {
  if (is_utf8(bytes)) {
    constexpr std::string_view kMark = "\uFEFF";
    if (bytes.starts_with(kMark)) bytes.erase(0, kMark.size());
    return bytes;
  }
  const std::string encoding = guess_encoding(bytes);
  if (encoding.empty()) return std::nullopt;
  std::optional<std::string> text = convert(bytes, encoding.c_str());
  if (text && is_doubtful(encoding) && text != convert(bytes, "WINDOWS-1252")) {
    reject("{}: its encoding is ambiguous: it may be {}, or a Windows code page; save it as UTF-8",
           name, encoding);
  }
  if (text && on_guess && !encoding.starts_with("UTF") && !is_ascii(*text)) {
    on_guess(
        fmt::format("{}: is not in UTF-8, and its encoding is taken to be {}; if that is wrong, "
                    "save it as UTF-8",
                    name, encoding));
  }
  return text;
}

std::string read_text(const std::filesystem::path& path, size_t limit,
                      const GuessListener& on_guess) {
  const std::string name = path.string();
  std::optional<std::string> text =
      decode_text(open_reader(path)->read_rest(limit), name, on_guess);
  if (!text) reject("{}: is not text in a known encoding; if it is text, save it as UTF-8", name);
  if (const size_t zero = text->find('\0'); zero != std::string::npos) {
    reject("{}: is not text: line {} has a zero byte", name, line_at(*text, zero));
  }
  return std::move(*text);
}

bool is_ascii(std::string_view text) {
  return std::ranges::all_of(text, [](uint8_t byte) { return byte < 0x80; });
}

bool is_interchangeable(std::string_view text) {
  while (!text.empty()) {
    const int32_t code = take(text);
    if ((code & 0xFFFE) == 0xFFFE || (code >= 0xFDD0 && code <= 0xFDEF)) return false;
  }
  return true;
}

std::string_view trimmed(std::string_view text) {
  constexpr std::array kSpaces = {" "sv,      "\t"sv,     "\r"sv,    "\n"sv,
                                  "\u00A0"sv, "\u3000"sv, "\uFEFF"sv};
  const auto is_plain = [](char c) { return c > ' ' && c <= '~'; };
  for (size_t before = 0; text.size() != before && !text.empty();) {
    if (is_plain(text.front()) && is_plain(text.back())) break;
    before = text.size();
    for (const std::string_view space : kSpaces) {
      if (text.starts_with(space)) text.remove_prefix(space.size());
      if (text.ends_with(space)) text.remove_suffix(space.size());
    }
  }
  return text;
}

std::string composed(std::string_view text) {
  return is_ascii(text) || has_endless_accents(text) ? std::string(text) : mapped(text, 0);
}

std::string lower_case(std::string_view text) {
  std::string lower;
  if (is_ascii(text)) {
    lower = text;
    for (char& letter : lower) letter += letter >= 'A' && letter <= 'Z' ? 'a' - 'A' : 0;
    return lower;
  }
  for (bool in_word = false; !text.empty();) {
    const int32_t code = take(text);
    if (code == U'İ') {
      lower += "i\u0307";
    } else if (code == U'Σ' && in_word && !starts_cased(text)) {
      lower += "ς";
    } else {
      append(lower, utf8proc_tolower(code));
    }
    if (!is_case_ignorable(code)) in_word = is_cased(code);
  }
  return lower;
}

std::string folded(std::string_view text) {
  if (is_ascii(text) || has_endless_accents(text)) return lower_case(text);
  return mapped(text, UTF8PROC_COMPAT | UTF8PROC_CASEFOLD | UTF8PROC_IGNORE);
}

std::string excerpt(std::string_view text) {
  constexpr int kLongest = 50;
  std::string shown = "'";
  for (int count = 0; count < kLongest && !text.empty(); ++count) {
    const int32_t code = take(text);
    append(shown, utf8proc_category(code) == UTF8PROC_CATEGORY_CC ? U'?' : code);
  }
  return shown + (text.empty() ? "'" : "...'");
}

}  // namespace tahr::storage
