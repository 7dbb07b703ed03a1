#include "storage/files/file.h"

#include <sys/mman.h>

#include "core/fail.h"
#include "core/memory.h"
#include "storage/files/input_file.h"
#include "storage/files/reader.h"

namespace tahr::storage {

std::string read_file(const std::filesystem::path& path, size_t limit) {
  return open_reader(path)->read_rest(limit);
}

std::string read_head(const std::filesystem::path& path, size_t count) {
  return InputFile(path).head(count);
}

MappedFile map_file(const std::filesystem::path& path) {
  const InputFile file(path);
  const size_t size = file.size();
  if (size == 0) return {allocate(0), 0};  // mmap refuses a length of zero.
  void* start = mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_NORESERVE,
                     file.descriptor(), 0);
  if (start == MAP_FAILED) reject("{}: cannot be mapped: {}", file.name(), errno_text());
  return {{start, [size](void* block) { munmap(block, size); }}, size};
}

bool is_same_file(const std::filesystem::path& one, const std::filesystem::path& other) {
  namespace fs = std::filesystem;
  if (one.empty() || other.empty()) return false;
  std::error_code error;
  const auto resolved = [&](const fs::path& path) {
    const fs::path whole = fs::weakly_canonical(fs::absolute(path, error), error);
    return (error ? path : whole) / "";
  };
  return resolved(one) == resolved(other) || fs::equivalent(one, other, error);
}

void write_file(const std::filesystem::path& path, std::string_view bytes) {
  AtomicFile file(path);
  file.write(bytes);
  file.commit();
}

}  // namespace tahr::storage
