#pragma once

#include <string>
#include <string_view>

namespace tahr {

/// Whether the rewrite or fast path `name` may be used. The environment variable TAHR_DISABLE
/// lists, with commas, those that may not; "all" names every one.
bool enabled(std::string_view name);

/// Disables `names`, as TAHR_DISABLE does, while the object lives. For tests and benchmarks; not
/// thread-safe.
class ScopedDisable {
 public:
  explicit ScopedDisable(std::string_view names);
  ScopedDisable(const ScopedDisable&) = delete;
  ScopedDisable& operator=(const ScopedDisable&) = delete;
  ~ScopedDisable();

 private:
  std::string before_;
};

}  // namespace tahr
