#include "storage/files/reader.h"

#include <zlib.h>

#include <algorithm>
#include <new>
#include <vector>

#include "core/fail.h"
#include "core/memory.h"
#include "storage/files/input_file.h"

namespace tahr::storage {
namespace {

constexpr size_t kChunk = size_t{128} << 10;

// Deflate cannot pack tighter than 1032 to 1, and comes near that only on one repeated byte.
constexpr uint64_t kDeflateBestRatio = 1032;
constexpr uint64_t kBombRatio = 800;
constexpr uint64_t kBombBytes = 100'000'000;

// The ratio for text, which packs no tighter than this unless a few lines repeat without end.
constexpr uint64_t kTextBombRatio = 250;

[[noreturn]] void reject_bomb(std::string_view name, uint64_t packed, uint64_t unpacked) {
  reject(
      "{}: {} would unpack to {}, like a compression bomb; if the data is real, save it "
      "uncompressed",
      name, format_bytes(packed), format_bytes(unpacked));
}

class PlainReader final : public Reader {
 public:
  explicit PlainReader(InputFile file)
      : Reader(file.name(), file.size(), false), file_(std::move(file)) {}

  size_t read_some(void* out, size_t size) override {
    const size_t count = file_.read_at(offset_, out, size);
    offset_ += count;
    if (count < size) file_.check_unchanged();
    return count;
  }

 private:
  InputFile file_;
  uint64_t offset_ = 0;
};

// Avoids gzread(), which can miss a cut-off checksum when a read ends exactly with the data.
class GzipReader final : public Reader {
 public:
  explicit GzipReader(InputFile file)
      : Reader(file.name(), file.size(), true), packed_(std::move(file)), buffer_(kChunk) {
    constexpr int kGzipWrapper = 16;
    if (inflateInit2(&stream_, MAX_WBITS + kGzipWrapper) != Z_OK) throw std::bad_alloc();
  }

  ~GzipReader() override { inflateEnd(&stream_); }

  size_t read_some(void* out, size_t size) override {
    size_t done = 0;
    while (done < size) {
      if (between_members_ && !start_member()) break;
      refill();
      const auto room = static_cast<uInt>(std::min<size_t>(size - done, size_t{1} << 30));
      stream_.next_out = static_cast<Bytef*>(out) + done;
      stream_.avail_out = room;
      const int status = inflate(&stream_, Z_NO_FLUSH);
      done += room - stream_.avail_out;
      between_members_ = status == Z_STREAM_END;
      if (status == Z_BUF_ERROR) reject("{}: the gzip data is cut off", name());
      if (status != Z_OK && status != Z_STREAM_END) {
        reject("{}: the gzip data is damaged ({})", name(),
               stream_.msg != nullptr ? stream_.msg : zError(status));
      }
    }
    return done;
  }

 private:
  std::optional<uint64_t> packed_bytes_read() const override { return taken_ - stream_.avail_in; }

  bool refill() {
    if (stream_.avail_in == 0) {
      stream_.next_in = buffer_.data();
      stream_.avail_in = packed_.read_some(buffer_.data(), buffer_.size());
      taken_ += stream_.avail_in;
    }
    return stream_.avail_in > 0;
  }

  // Gzip files may be joined end to end, and padded with zeros.
  bool start_member() {
    while (refill()) {
      if (*stream_.next_in != 0) return inflateReset(&stream_) == Z_OK;
      ++stream_.next_in;
      --stream_.avail_in;
    }
    return false;
  }

  PlainReader packed_;
  std::vector<Bytef> buffer_;
  z_stream stream_ = {};
  uint64_t taken_ = 0;
  bool between_members_ = false;
};

class MemoryReader final : public Reader {
 public:
  MemoryReader(std::string name, std::string_view bytes)
      : Reader(std::move(name), bytes.size(), false), rest_(bytes) {}

  size_t read_some(void* out, size_t size) override {
    const size_t count = rest_.copy(static_cast<char*>(out), size);
    rest_.remove_prefix(count);
    return count;
  }

 private:
  std::string_view rest_;
};

}  // namespace

void Reader::read_exactly(void* out, size_t size) {
  const size_t count = read_some(out, size);
  if (count < size) reject("{}: is cut off: it ends {} bytes early", name_, size - count);
}

std::string Reader::read_rest(size_t limit) {
  const size_t chunk = deflated_ ? kChunk : std::min<uint64_t>(kChunk, stored_bytes_ + 4096);
  std::string bytes;
  if (!deflated_) {
    if (stored_bytes_ > limit) reject_size(limit);
    bytes.reserve(stored_bytes_ + chunk);
  }
  for (size_t count = chunk; count == chunk;) {
    const size_t done = bytes.size();
    bytes.resize(done + chunk);
    count = read_some(&bytes[done], chunk);
    bytes.resize(done + count);
    if (bytes.size() > limit) reject_size(limit);
    if (const auto packed = packed_bytes_read(); done > kBombBytes && packed) {
      if (done / kTextBombRatio > *packed) reject_bomb(name_, *packed, done);
    }
  }
  return bytes;
}

void Reader::expect_end() {
  char byte = 0;
  if (read_some(&byte, 1) != 0) reject("{}: holds more data than its header says", name_);
}

void Reader::check_claim(uint64_t bytes) const {
  if ((deflated_ ? bytes / kDeflateBestRatio : bytes) > stored_bytes_) {
    reject("{}: is cut off, or its header is wrong: {} cannot hold the {} that it claims", name_,
           format_bytes(stored_bytes_), format_bytes(bytes));
  }
  if (deflated_ && bytes > kBombBytes && bytes / kBombRatio > stored_bytes_) {
    reject_bomb(name_, stored_bytes_, bytes);
  }
}

void Reader::reject_size(size_t limit) const {
  reject("{}: is larger than the limit of {}", name_, format_bytes(limit));
}

bool is_gzip(std::string_view head) { return head.starts_with("\x1f\x8b"); }

std::unique_ptr<Reader> open_reader(const std::filesystem::path& path) {
  InputFile file(path);
  if (is_gzip(file.head(2))) return std::make_unique<GzipReader>(std::move(file));
  return std::make_unique<PlainReader>(std::move(file));
}

std::unique_ptr<Reader> memory_reader(std::string name, std::string_view bytes) {
  return std::make_unique<MemoryReader>(std::move(name), bytes);
}

}  // namespace tahr::storage
