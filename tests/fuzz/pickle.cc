#include "storage/arrays/pickle.h"

#include "fuzz.h"

void tahr::fuzz::check(std::string_view bytes) {
  unless_refused([&] { return storage::read_integer_lists(*storage::memory_reader("x", bytes)); });
}
