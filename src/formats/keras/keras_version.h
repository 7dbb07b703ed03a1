#pragma once

#include <string>
#include <tuple>

namespace tahr::formats {

/// The release of Keras that wrote a file. The meaning of its settings depends on it.
struct KerasVersion {
  /// Parses a version such as "2.2.4-tf". Throws InputError unless it is of Keras 2 or 3.
  static KerasVersion parse(const std::string& text);

  std::string text;
  int major = 3;
  int minor = 0;
  int patch = 0;

  bool is_keras2() const { return major == 2; }

  /// The Keras that ran on Theano and CNTK too, as opposed to tf.keras and tf-keras.
  bool is_standalone() const { return is_keras2() && minor < 4 && !text.ends_with("-tf"); }

  bool is_before(int other_major, int other_minor, int other_patch = 0) const {
    return std::tie(major, minor, patch) < std::tie(other_major, other_minor, other_patch);
  }
};

}  // namespace tahr::formats
