#pragma once

#include <initializer_list>
#include <map>
#include <string>
#include <string_view>

// The environment and the files that AWS's tools take their settings from.

namespace tahr::storage::s3 {

/// A section of the credentials file and then of the config file.
class Profile {
 public:
  static Profile read(const std::string& name);

  const std::string& name() const { return name_; }

  /// An option's value, or an empty text.
  std::string operator[](const std::string& option) const;

  /// Whether neither file has the section. The default one need not be there.
  bool is_missing() const { return is_missing_; }

  /// For messages: the section, and the file that has `option` or should have it.
  std::string place_of(const std::string& option) const;

 private:
  using Section = std::map<std::string, std::string>;

  std::string name_;
  std::string credentials_file_;
  std::string config_file_;
  Section credentials_;
  Section config_;
  bool is_missing_ = false;
};

/// An environment variable's value without the spaces around it, or an empty text.
std::string variable(const char* name);

/// The first value that is not empty.
std::string first_of(std::initializer_list<std::string> values);

bool is_off(const std::string& value);
bool is_on(const std::string& value);

/// Whether the text is printable ASCII without spaces, and so can stand in a header or an address.
bool is_one_word(std::string_view text);

}  // namespace tahr::storage::s3
