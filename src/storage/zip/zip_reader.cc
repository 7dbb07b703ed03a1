#include <zip.h>

#include <algorithm>

#include "core/fail.h"
#include "storage/files/input_file.h"
#include "storage/zip/zip.h"

namespace tahr::storage {
namespace {

std::string error_text(int code) {
  zip_error_t error;
  zip_error_init_with_code(&error, code);
  std::string text = zip_error_strerror(&error);
  zip_error_fini(&error);
  return text;
}

class MemberReader final : public Reader {
 public:
  MemberReader(std::string name, std::shared_ptr<zip> archive, const zip_stat_t& member,
               uint64_t archive_size)
      : Reader(std::move(name), std::min(member.comp_size, archive_size),
               member.comp_method != ZIP_CM_STORE),
        archive_(std::move(archive)),
        left_(member.size) {
    if (member.encryption_method != ZIP_EM_NONE) reject("{}: is encrypted", this->name());
    if (member.comp_method != ZIP_CM_STORE && member.comp_method != ZIP_CM_DEFLATE) {
      reject("{}: is packed by zip method {}; only stored and deflated members are read",
             this->name(), member.comp_method);
    }
    check_claim(member.size);
    file_ = zip_fopen_index(archive_.get(), member.index, 0);
    if (file_ == nullptr) reject("{}: is damaged ({})", this->name(), zip_strerror(archive_.get()));
  }

  ~MemberReader() override { zip_fclose(file_); }

  uint64_t left() const { return left_; }

  size_t read_some(void* out, size_t size) override {
    size_t done = 0;
    while (done < size) {
      const zip_int64_t count = zip_fread(file_, static_cast<char*>(out) + done, size - done);
      if (count < 0) reject("{}: is damaged ({})", name(), zip_file_strerror(file_));
      if (static_cast<uint64_t>(count) > left_ || (count == 0 && left_ > 0)) {
        reject("{}: is damaged (its size is not the one that the archive states)", name());
      }
      if (count == 0) break;
      left_ -= count;
      done += count;
    }
    return done;
  }

 private:
  std::shared_ptr<zip> archive_;
  zip_file_t* file_ = nullptr;
  uint64_t left_;
};

std::unique_ptr<MemberReader> open_member(const std::string& file, uint64_t file_size,
                                          const std::shared_ptr<zip>& archive,
                                          std::string_view name) {
  zip_stat_t member;
  if (zip_stat(archive.get(), std::string(name).c_str(), 0, &member) != 0) {
    reject("{}: the archive holds no '{}'", file, name);
  }
  return std::make_unique<MemberReader>(fmt::format("{}: {}", file, name), archive, member,
                                        file_size);
}

}  // namespace

bool is_zip(std::string_view head) {
  return head.starts_with("PK\x03\x04") || head.starts_with("PK\x05\x06");
}

ZipReader::ZipReader(const std::filesystem::path& path) : name_(path.string()) {
  const InputFile file(path);
  size_ = file.size();
  if (size_ == 0) reject("{}: is empty, not a zip archive", name_);
  if (!is_zip(file.head(4))) reject("{}: is not a zip archive", name_);
  int code = 0;
  zip_t* archive = zip_open(path.c_str(), ZIP_RDONLY, &code);
  if (archive == nullptr) {
    if (code == ZIP_ER_NOZIP) reject("{}: the zip archive is cut off: its index is missing", name_);
    reject("{}: the zip archive is damaged ({})", name_, error_text(code));
  }
  archive_.reset(archive, zip_discard);
  const zip_int64_t count = zip_get_num_entries(archive, 0);
  for (zip_int64_t index = 0; index < count; ++index) {
    const char* name = zip_get_name(archive, index, 0);
    if (name == nullptr)
      reject("{}: the zip archive is damaged ({})", name_, zip_strerror(archive));
    names_.emplace_back(name);
  }
}

bool ZipReader::contains(std::string_view name) const {
  return std::ranges::find(names_, name) != names_.end();
}

std::string ZipReader::read(std::string_view name, size_t limit) const {
  const auto member = open_member(name_, size_, archive_, name);
  if (member->left() > limit) member->reject_size(limit);
  // Reserved pages cost nothing until bytes really arrive.
  constexpr uint64_t kChunk = uint64_t{1} << 20;
  std::string bytes;
  bytes.reserve(member->left());
  while (member->left() > 0) {
    const size_t done = bytes.size();
    bytes.resize(done + std::min(member->left(), kChunk));
    member->read_exactly(&bytes[done], bytes.size() - done);
  }
  member->expect_end();
  return bytes;
}

std::unique_ptr<Reader> ZipReader::open(std::string_view name) const {
  return open_member(name_, size_, archive_, name);
}

}  // namespace tahr::storage
