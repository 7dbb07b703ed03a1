#include "storage/arrays/npy.h"

#include "fuzz.h"

void tahr::fuzz::check(std::string_view bytes) {
  const std::string path = as_file(bytes);
  if (storage::is_zip(bytes)) {
    unless_refused([&] {
      const storage::NpzReader archive(path);
      for (const std::string& name : archive.names()) archive.read(name);
      return true;
    });
    return;
  }
  const auto whole = unless_refused([&] { return storage::read_npy(path); });
  const auto read = unless_refused([&] { return storage::read_npy(*storage::open_reader(path)); });
  require(whole.has_value() == read.has_value(), "a path and a stream refuse the same files");
}
