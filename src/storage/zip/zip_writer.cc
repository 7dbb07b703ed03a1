#include <zip.h>

#include <array>
#include <exception>

#include "core/fail.h"
#include "storage/files/file.h"
#include "storage/zip/zip.h"

namespace tahr::storage {
namespace {

// Lets libzip write into an AtomicFile, since its own files are neither synced nor keep links.
class Sink {
 public:
  explicit Sink(const std::filesystem::path& path) : file_(path) { zip_error_init(&error_); }

  static zip_int64_t call(void* self, void* data, zip_uint64_t size, zip_source_cmd_t command) {
    auto& sink = *static_cast<Sink*>(self);
    try {
      return sink.handle(data, size, command);
    } catch (...) {  // An exception must not cross the C library.
      sink.fault_ = std::current_exception();
      zip_error_set(&sink.error_, ZIP_ER_WRITE, 0);
      return -1;
    }
  }

  void rethrow_fault() const {
    if (fault_) std::rethrow_exception(fault_);
  }

  void commit() { file_.commit(); }

 private:
  zip_int64_t handle(void* data, zip_uint64_t size, zip_source_cmd_t command) {
    switch (command) {
      case ZIP_SOURCE_SUPPORTS: return ZIP_SOURCE_SUPPORTS_WRITABLE;
      case ZIP_SOURCE_ERROR: return zip_error_to_data(&error_, data, size);
      case ZIP_SOURCE_STAT:
        zip_stat_init(static_cast<zip_stat_t*>(data));
        return sizeof(zip_stat_t);
      case ZIP_SOURCE_TELL_WRITE: return offset_;
      case ZIP_SOURCE_SEEK_WRITE:
        offset_ = zip_source_seek_compute_offset(offset_, file_.size(), data, size, &error_);
        return offset_ < 0 ? -1 : 0;
      case ZIP_SOURCE_WRITE:
        file_.write_at(offset_, {static_cast<const char*>(data), size});
        offset_ += static_cast<zip_int64_t>(size);
        return static_cast<zip_int64_t>(size);
      default: return 0;  // There is nothing to read, and the AtomicFile does the rest.
    }
  }

  AtomicFile file_;
  zip_error_t error_;
  zip_int64_t offset_ = 0;
  std::exception_ptr fault_;
};

bool add_member(zip_t* archive, const ZipMember& member) {
  std::array<zip_buffer_fragment_t, 2> fragments = {};
  size_t count = 0;
  for (const std::string_view bytes : {member.bytes, member.more_bytes}) {
    if (bytes.empty()) continue;
    fragments[count++] = {reinterpret_cast<zip_uint8_t*>(const_cast<char*>(bytes.data())),
                          bytes.size()};
  }
  zip_source_t* source = zip_source_buffer_fragment(archive, fragments.data(), count, 0);
  if (source == nullptr) return false;
  const zip_int64_t index = zip_file_add(archive, member.name.c_str(), source, ZIP_FL_ENC_UTF_8);
  if (index < 0) {
    zip_source_free(source);
    return false;
  }
  constexpr zip_uint16_t kNoon = 12 << 11;  // No time zone moves it into 1979.
  constexpr zip_uint16_t kFirstDayOf1980 = (1 << 5) | 1;
  constexpr zip_uint32_t kRegularFileMode = 0100644U << 16;
  return zip_set_file_compression(archive, index, ZIP_CM_STORE, 0) == 0 &&
         zip_file_set_dostime(archive, index, kNoon, kFirstDayOf1980, 0) == 0 &&
         zip_file_set_external_attributes(archive, index, 0, ZIP_OPSYS_UNIX, kRegularFileMode) == 0;
}

}  // namespace

void write_zip(const std::filesystem::path& path, const std::vector<ZipMember>& members) {
  if (members.empty()) fail("{}: an archive needs at least one member", path.string());
  Sink sink(path);
  zip_source_t* source = zip_source_function_create(Sink::call, &sink, nullptr);
  zip_t* archive = zip_open_from_source(source, ZIP_CREATE | ZIP_TRUNCATE, nullptr);
  if (archive == nullptr) {
    zip_source_free(source);
    fail("{}: cannot start a zip archive", path.string());
  }
  bool good = true;
  for (const ZipMember& member : members) good = good && add_member(archive, member);
  if (!good || zip_close(archive) != 0) {
    const std::string cause = zip_strerror(archive);
    zip_discard(archive);
    sink.rethrow_fault();
    fail("{}: cannot be written: {}", path.string(), cause);
  }
  sink.rethrow_fault();
  sink.commit();
}

}  // namespace tahr::storage
