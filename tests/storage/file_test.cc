#include "storage/files/file.h"

#include <fcntl.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include <csignal>

#include "storage/helpers.h"
#include "storage/zip/zip.h"

namespace tahr::storage {
namespace {

namespace fs = std::filesystem;
using ::testing::HasSubstr;
using ::testing::ThrowsMessage;

class Files : public FolderTest {
 protected:
  ptrdiff_t entries() const {
    return std::distance(fs::directory_iterator(folder_), fs::directory_iterator());
  }
};

TEST_F(Files, ReadingNamesTheFileAndTheCause) {
  EXPECT_THAT(refusal([&] { read_file(folder_ / "gone"); }), HasSubstr("gone: no such file"));
  EXPECT_THAT(refusal([&] { map_file(folder_); }), HasSubstr("is a folder"));
  ASSERT_EQ(mkfifo((folder_ / "pipe").c_str(), 0600), 0);
  EXPECT_THAT(refusal([&] { read_file(folder_ / "pipe"); }), HasSubstr("is a pipe"));
  write_file(folder_ / "five", "12345");
  EXPECT_EQ(read_file(folder_ / "five", 5), "12345");
  EXPECT_EQ(read_head(folder_ / "five", 9), "12345");
  EXPECT_THAT(refusal([&] { read_file(folder_ / "five", 4); }), HasSubstr("limit of 4 B"));
}

TEST_F(Files, WritingToAMappingLeavesTheFile) {
  write_file(folder_ / "a", "abc");
  const MappedFile mapped = map_file(folder_ / "a");
  *static_cast<char*>(mapped.data.get()) = 'x';
  EXPECT_EQ(mapped.bytes(), "xbc");
  EXPECT_EQ(read_file(folder_ / "a"), "abc");
  write_file(folder_ / "a", "");
  EXPECT_EQ(map_file(folder_ / "a").bytes(), "");
}

TEST_F(Files, NothingChangesWithoutCommit) {
  write_file(folder_ / "a", "old");
  {
    AtomicFile file(folder_ / "a");
    file.write("new");
    EXPECT_EQ(read_file(folder_ / "a"), "old");
  }
  EXPECT_EQ(read_file(folder_ / "a"), "old");
  EXPECT_EQ(entries(), 1);
}

TEST_F(Files, KeepsTheModeAndFollowsLinks) {
  fs::create_symlink("sub/real", folder_ / "inner");
  fs::create_symlink("inner", folder_ / "outer");
  write_file(folder_ / "outer", "first");
  fs::permissions(folder_ / "sub/real", static_cast<fs::perms>(0640));
  write_zip(folder_ / "outer", {{"a", "second"}});
  EXPECT_TRUE(fs::is_symlink(folder_ / "outer") && fs::is_symlink(folder_ / "inner"));
  EXPECT_EQ(ZipReader(folder_ / "sub/real").read("a", 10), "second");
  EXPECT_EQ(fs::status(folder_ / "sub/real").permissions(), static_cast<fs::perms>(0640));
}

TEST_F(Files, APipeIsWrittenInPlace) {
  const fs::path pipe = folder_ / "pipe";
  ASSERT_EQ(mkfifo(pipe.c_str(), 0600), 0);
  const int reader = open(pipe.c_str(), O_RDONLY | O_NONBLOCK);
  write_zip(pipe, {{"a", "text"}});
  std::string bytes(1000, '\0');
  bytes.resize(std::max<ssize_t>(read(reader, bytes.data(), bytes.size()), 0));
  close(reader);
  write_zip(folder_ / "file", {{"a", "text"}});
  EXPECT_EQ(bytes, read_file(folder_ / "file"));
  EXPECT_TRUE(fs::is_fifo(pipe));
}

TEST_F(Files, AFailedWriteLeavesTheOldFile) {
  write_file(folder_ / "a", "old");
  const std::string large(100'000, 'x');
  rlimit before = {};
  getrlimit(RLIMIT_FSIZE, &before);
  const rlimit small = {1000, before.rlim_max};  // Stands in for a full disk.
  const auto handler = std::signal(SIGXFSZ, SIG_IGN);
  setrlimit(RLIMIT_FSIZE, &small);
  const auto fails = ThrowsMessage<Error>(HasSubstr("a: cannot be written: file too large"));
  const bool file_failed = ::testing::Matches(fails)([&] { write_file(folder_ / "a", large); });
  const bool zip_failed =
      ::testing::Matches(fails)([&] { write_zip(folder_ / "a", {{"b", large}}); });
  setrlimit(RLIMIT_FSIZE, &before);
  std::signal(SIGXFSZ, handler);
  EXPECT_TRUE(file_failed);
  EXPECT_TRUE(zip_failed);
  EXPECT_EQ(read_file(folder_ / "a"), "old");
  EXPECT_EQ(entries(), 1);
}

TEST_F(Files, CheckWritableLeavesNothingBehind) {
  write_file(folder_ / "a", "old");
  fs::create_symlink("loop", folder_ / "loop");
  check_writable(folder_ / "a");
  check_writable(folder_ / "new/folders/b");
  const auto cause = [](const fs::path& path) { return refusal([&] { check_writable(path); }); };
  EXPECT_THAT(cause(folder_), HasSubstr("it is a folder"));
  EXPECT_THAT(cause(folder_ / "new/"), HasSubstr("it names a folder"));
  EXPECT_THAT(cause(folder_ / "a/b"), HasSubstr("a/b: cannot be written: not a directory"));
  EXPECT_THAT(cause(folder_ / "loop"), HasSubstr("symbolic links"));
  EXPECT_THAT(cause(folder_ / std::string(300, 'n')), HasSubstr("name too long"));
  EXPECT_THAT(cause(""), HasSubstr("empty"));
  EXPECT_EQ(read_file(folder_ / "a"), "old");
  EXPECT_EQ(entries(), 2);
}

TEST_F(Files, ZipRoundTrip) {
  const fs::path path = folder_ / "a.zip";
  const std::string large(3'000'000, 'x');
  write_zip(path, {{"z", "head ", "body"}, {"empty", ""}, {"é/large", large}});
  const ZipReader archive(path);
  EXPECT_THAT(archive.names(), ::testing::ElementsAre("z", "empty", "é/large"));
  EXPECT_EQ(archive.read("z", 9), "head body");
  EXPECT_EQ(archive.read("empty", 0), "");
  EXPECT_TRUE(archive.read("é/large", large.size()) == large);
  EXPECT_THAT(refusal([&] { archive.read("z", 8); }), HasSubstr("a.zip: z: is larger than"));
  EXPECT_THAT(refusal([&] { archive.read("y", 8); }), HasSubstr("holds no 'y'"));
}

}  // namespace
}  // namespace tahr::storage
