#pragma once

#include <tahr/core/config.h>
#include <tahr/nn/layers.h>

#include <functional>
#include <limits>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "nn/model/problems.h"
#include "nn/options/spec.h"

namespace tahr::nn {

/// The finite numbers from `low` to `high`.
struct Interval {
  double low = -std::numeric_limits<float>::max();
  double high = std::numeric_limits<float>::max();
  bool below_high = false;

  /// Throws InputError unless `value` is in the interval.
  double check(double value) const;
};

inline constexpr Interval kNonNegative{.low = 0};
inline constexpr Interval kFraction{.low = 0, .high = 1};
inline constexpr Interval kProperFraction{.low = 0, .high = 1, .below_high = true};

/// The longest axis, and the largest count of units, filters or tokens.
inline constexpr int64_t kLargestCount = std::numeric_limits<int32_t>::max();

/// Declares an object's options, once for C++, recipes and Keras files.
///
/// Each call names an option and a variable that holds its default, or what C++ gave. If the spec
/// has the option, that replaces the variable. Either way the value is checked, and recorded as a
/// Keras file would hold it. A fault goes to the Problems, and reading goes on.
class OptionReader {
 public:
  /// Checks a value, and returns what is to be recorded. Throws InputError.
  using Accept = std::function<Config(const Config&)>;

  /// `subject`, such as "layer 'dense' (Dense)", starts each message.
  OptionReader(Spec spec, std::string subject, Problems& problems);

  void flag(std::string_view key, bool& value);
  void count(std::string_view key, int64_t& value);  ///< Positive. Required if it starts as 0.
  void integer(std::string_view key, int64_t& value);
  void integer(std::string_view key, std::optional<int64_t>& value);
  void integers(std::string_view key, std::vector<int64_t>& value);  ///< Null reads as kUnknown.
  void number(std::string_view key, double& value, Interval interval = {});
  void number(std::string_view key, std::optional<double>& value, Interval interval = {});
  void text(std::string_view key, std::string& value);
  void choice(std::string_view key, std::string& value,
              const std::vector<std::string_view>& choices);
  void any(std::string_view key, Config& value, const Accept& accept);

  /// An option of Keras's for which one value, or null, is all that is implemented.
  void only(std::string_view key, const Config& supported);

  /// An option of Keras's that does not change the maths.
  void ignore(std::string_view key);

  /// For an option that the caller reads itself: its value in the spec, if any, and its record.
  const Config* take(std::string_view key);
  void record(std::string_view key, Config value) { recorded_[key] = std::move(value); }

  /// Drops the record of a common option that this class's constructor in Keras does not take.
  void omit(std::string_view key) { recorded_.erase(key); }

  void refuse(std::string_view key, const std::string& why);
  /// Requires the option in a spec. C++ cannot tell what was left out.
  void require(std::string_view key);

  /// Refuses the options that were never declared, and returns the record.
  Config finish();

  const Spec& spec() const { return spec_; }
  Problems& problems() { return problems_; }

 private:
  void read(std::string_view key, const Config& otherwise, const Accept& accept);

  Spec spec_;
  std::string subject_;
  Problems& problems_;
  std::vector<std::string_view> declared_;
  Config recorded_;
};

/// Reads an object that stands alone with `declare`, and throws InputError for any problem.
Config read_options(const Spec& spec, const std::function<void(OptionReader&)>& declare);

/// A copy without origins, for messages that say by themselves where it came from.
Config without_origins(const Config& config);

/// The shape as a list, with null for kUnknown.
Config shape_config(const Shape& shape);

}  // namespace tahr::nn
