#include "storage/arrays/idx.h"

#include "fuzz.h"

void tahr::fuzz::check(std::string_view bytes) {
  const std::string path = as_file(bytes);
  const auto shape = unless_refused([&] { return storage::read_idx_shape(path); });
  if (const auto array = unless_refused([&] { return storage::read_idx(path); })) {
    require(shape == array->shape(), "the header gives the array's shape");
  }
}
