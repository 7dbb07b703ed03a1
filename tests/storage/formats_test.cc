#include <zlib.h>

#include <cmath>
#include <fstream>

#include "core/random.h"
#include "storage/arrays/idx.h"
#include "storage/arrays/npy.h"
#include "storage/arrays/pickle.h"
#include "storage/files/file.h"
#include "storage/helpers.h"
#include "storage/text/json.h"

namespace tahr::storage {
namespace {

using namespace std::string_literals;
using ::testing::HasSubstr;
using ::testing::StartsWith;

std::string bytes_of(const Tensor& tensor) {
  return {static_cast<const char*>(tensor.data()), tensor.byte_size()};
}

Tensor random_tensor(RandomStream& random) {
  Shape shape(random.below(5));
  for (int64_t& length : shape) length = random.below(6);
  Tensor tensor(static_cast<DType>(random.below(5)), shape);
  for (auto& byte : std::span(static_cast<uint8_t*>(tensor.data()), tensor.byte_size())) {
    byte = random.bits();
  }
  return tensor;
}

void expect_same(const Tensor& got, const Tensor& expected) {
  EXPECT_EQ(got.dtype(), expected.dtype());
  EXPECT_EQ(got.shape(), expected.shape());
  EXPECT_EQ(bytes_of(got), bytes_of(expected));
}

// Every cut must be refused. Changed bytes may be refused or read, but nothing else may happen.
// Either way a refusal starts with `name`.
void damage(const std::string& good, const std::string& name, int trials,
            const std::function<void(const std::string&)>& read) {
  read(good);
  for (size_t size = 0; size < good.size(); ++size) {
    EXPECT_THAT(refusal([&] { read(good.substr(0, size)); }), StartsWith(name)) << size;
  }
  RandomStream random(good.size());
  for (int trial = 0; trial < trials; ++trial) {
    std::string bytes = good;
    for (int64_t count = 1 + random.below(3); count > 0; --count) {
      // Bytes from the file itself are likelier to mean something.
      bytes[random.below(std::ssize(bytes))] = random.below(2) == 0
                                                   ? good[random.below(std::ssize(good))]
                                                   : static_cast<char>(random.bits());
    }
    EXPECT_THAT(refusal([&] { read(bytes); }), ::testing::AnyOf(StartsWith(name), refusal([] {})))
        << trial;
  }
}

class Formats : public FolderTest {
 protected:
  std::string path() const { return folder_ / "file"; }

  std::string stored() const { return std::string(map_file(path()).bytes()); }

  // Not atomic, as syncing thousands of files would be slow.
  void store(const std::string& bytes) const {
    std::filesystem::remove(path());
    std::ofstream(path(), std::ios::binary) << bytes;
  }

  void append_gzip(const std::string& bytes) const {
    gzFile file = gzopen(path().c_str(), "ab");
    gzwrite(file, bytes.data(), bytes.size());
    gzclose(file);
  }
};

TEST_F(Formats, ArraysRoundTrip) {
  RandomStream random(1);
  NamedTensors tensors;
  for (int i = 0; i < 40; ++i) {
    tensors.emplace_back(std::to_string(i), random_tensor(random));
    write_npy(path(), tensors.back().second);
    expect_same(read_npy(path()), tensors.back().second);
  }
  write_npz(path(), tensors);
  const NpzReader archive(path());
  for (const auto& [name, tensor] : tensors) expect_same(archive.read(name), tensor);
}

TEST_F(Formats, NpyOutlivesAChangeOfItsFile) {
  write_npy(path(), Tensor::of<uint8_t>({1}, {1}));
  const Tensor tensor = read_npy(path());
  std::fstream(path(), std::ios::in | std::ios::out).seekp(-1, std::ios::end).put(7);
  EXPECT_EQ(tensor.values<uint8_t>()[0], 1);
}

TEST_F(Formats, DamagedNpy) {
  write_npy(path(), Tensor(DType::Float32, {2, 3}));
  damage(stored(), path(), 1000, [&](const std::string& bytes) {
    store(bytes);
    read_npy(path());
  });
}

TEST_F(Formats, DamagedNpzIsNeverMisread) {
  const Tensor tensor = Tensor::of<int32_t>({2, 3}, {1, 2, 3, 4, 5, 6});
  write_npz(path(), {{"x", tensor}});
  damage(stored(), path(), 1000, [&](const std::string& bytes) {
    store(bytes);
    expect_same(NpzReader(path()).read("x"), tensor);
  });
}

TEST_F(Formats, DamagedIdxAndGzip) {
  const std::string idx = "\0\0\x0b\2\0\0\0\1\0\0\0\2\1\2\xff\xfe"s;
  damage(idx, "idx", 3000,
         [](const std::string& bytes) { read_idx(*memory_reader("idx", bytes)); });
  append_gzip(idx);
  damage(stored(), path(), 1000, [&](const std::string& bytes) {
    store(bytes);
    expect_same(read_idx(path()), Tensor::of<int32_t>({1, 2}, {258, -2}));
  });
}

TEST_F(Formats, GzipMembersAreJoinedAndLimited) {
  append_gzip("one ");
  append_gzip(std::string(1'000'000, 'x'));
  store(stored() + "\0\0\0"s);
  EXPECT_TRUE(read_file(path()) == "one " + std::string(1'000'000, 'x'));
  EXPECT_THAT(refusal([&] { read_file(path(), 1000); }), HasSubstr("limit of 1.0 kB"));
}

TEST(Pickle, Damaged) {
  const std::string header = "{'descr':'|O','fortran_order':False,'shape':(3,)}";
  const std::string good =
      "\x93NUMPY\1\0"s + static_cast<char>(header.size()) + '\0' + header +
      "\x80\2cnumpy.core.multiarray\n_reconstruct\nq\1\x8c\5numpy\x8c\7ndarray\x93K\0\x85U\1b\x87R"
      "(K\1K\3\x85N\x89](]q\5(K\1M\0\1\x8a\1\xffJ\0\0\1\0"
      "e]\x94K\7ah\5etb."s;
  const auto read = [](const std::string& bytes) {
    return read_integer_lists(*memory_reader("pickle", bytes));
  };
  const std::vector<int32_t> first = {1, 256, -1, 65536};
  EXPECT_EQ(read(good), (std::vector<std::vector<int32_t>>{first, {7}, first}));
  damage(good, "pickle", 10'000, read);
}

Config random_config(RandomStream& random, int depth) {
  const auto text = [&] { return "\"\\NaN\n\1 E"s.substr(random.below(10)) + "é"; };
  switch (random.below(depth == 0 ? 5 : 9)) {
    case 0: return {};
    case 1: return random.below(2) == 0;
    case 2: return static_cast<int64_t>(random.bits());
    case 3: return random.normal() * std::pow(10.0, random.below(600) - 300);
    case 4: return text();
    case 5:
    case 6: {
      Config::List items(random.below(5));
      for (Config& item : items) item = random_config(random, depth - 1);
      return items;
    }
    default: break;
  }
  Config map = Config::Map();
  for (int64_t count = random.below(5); count > 0; --count) {
    map[text()] = random_config(random, depth - 1);
  }
  return map;
}

TEST(Json, RoundTrips) {
  RandomStream random(2);
  for (int trial = 0; trial < 300; ++trial) {
    const Config config = random_config(random, 4);
    const std::string text = to_json(config, {.indent = trial % 3});
    EXPECT_TRUE(parse_json(text, "a") == config) << text;
    EXPECT_EQ(to_json(parse_json(text, "a")), to_json(config));
  }
}

TEST(Json, Writes) {
  const Config config =
      parse_json(R"({"b": [1, 1.0, 1E2, 0E0, NaN, -Infinity], "a": 1, "a": {}})", "");
  EXPECT_EQ(to_json(config), R"({"b":[1,1.0,100.0,0.0,null,null],"a":{}})");
  EXPECT_THAT(to_json(config, {.python_numbers = true}), HasSubstr("0.0,NaN,-Infinity]"));
  EXPECT_EQ(to_json(parse_json(R"({"a":[1]})", ""), {.indent = 1}), "{\n \"a\": [\n  1\n ]\n}");
  EXPECT_EQ(to_json("a\xff"), "\"a\uFFFD\"");
}

TEST(Json, ErrorsNameThePlace) {
  const Config config = parse_json(R"({"layers": [{}, {"units": "many"}]})", "config.json");
  EXPECT_THAT(refusal([&] { config.at("layers").as_list()[1].at("units").as_int(); }),
              StartsWith("config.json: layers[1].units: "));
  const auto cause = [](const std::string& text) {
    return refusal([&] { parse_json(text, "a"); });
  };
  EXPECT_THAT(cause("[\nNaN, x]"), HasSubstr("line 2, column 6"));
  for (const std::string& text : {""s, "1NaN"s, "-NaN"s, "NaN0"s, "[1,]"s, "{} {}"s, "{}\0x"s}) {
    EXPECT_THAT(cause(text), HasSubstr("is not valid JSON")) << text;
  }
  EXPECT_THAT(cause(std::string(100'000, '[')), HasSubstr("more than 200 levels"));
  EXPECT_THAT(cause("[" + std::string(kMostJsonValues, ',')),
              HasSubstr("more than 2000000 values"));
}

TEST(Json, Damaged) {
  damage(R"({"a": [1, -2.5e3, NaN, Infinity, "\u00e9\"", true, null], "b": {"c": {}}})", "json",
         5000, [](const std::string& text) { parse_json(text, "json"); });
}

}  // namespace
}  // namespace tahr::storage
