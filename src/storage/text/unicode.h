#pragma once

#include <cstddef>
#include <filesystem>
#include <functional>
#include <optional>
#include <string>
#include <string_view>

// Text as people's programs save it. All but the first two functions take and give UTF-8.

namespace tahr::storage {

/// Takes a message that names the encoding that was guessed.
using GuessListener = std::function<void(std::string_view)>;

/// Decodes from Unicode, or else from the encoding that uchardet guesses. Nothing if there is no
/// guess, or the bytes do not fit it.
std::optional<std::string> decode_text(std::string bytes, std::string_view name,
                                       const GuessListener& on_guess = {});

/// The file, unpacked if it is gzip, and decoded. Rejects binary data, and over `limit` bytes.
std::string read_text(const std::filesystem::path& path, size_t limit,
                      const GuessListener& on_guess = {});

bool is_ascii(std::string_view text);

/// Whether the text is well formed, and has none of the code points that are never characters.
bool is_interchangeable(std::string_view text);

/// The text without spaces (no-break ones too), tabs and line ends at either end.
std::string_view trimmed(std::string_view text);

/// NFC: an accent that is stored apart, as macOS does, joins its letter.
std::string composed(std::string_view text);

/// Python's str.lower().
std::string lower_case(std::string_view text);

/// A key that is equal for texts that differ only in letter case, width or composition.
std::string folded(std::string_view text);

/// The start of the text in quotes, without control characters, for a message.
std::string excerpt(std::string_view text);

}  // namespace tahr::storage
