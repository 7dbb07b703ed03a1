#include "train/checkpoints/checkpoint_files.h"

#include <algorithm>
#include <array>
#include <bit>
#include <charconv>
#include <cstring>
#include <map>

#include "core/fail.h"
#include "storage/checksums/checksum.h"
#include "storage/files/file.h"
#include "storage/text/json.h"
#include "train/reporting/progress.h"

// A checkpoint file holds a Preamble, the header as JSON, the tensors' bytes in order, and the
// CRC-32 of all that.

namespace tahr::train {
namespace {

namespace fs = std::filesystem;

static_assert(std::endian::native == std::endian::little);

constexpr std::string_view kPrefix = "step-";
constexpr std::string_view kSuffix = ".ckpt";

struct Preamble {
  std::array<char, 8> magic = {'T', 'A', 'H', 'R', 'C', 'K', 'P', 'T'};
  uint32_t version = kCheckpointVersion;
  uint32_t header_bytes = 0;
};

std::map<int64_t, fs::path> list_by_step(const fs::path& folder) {
  std::map<int64_t, fs::path> files;
  std::error_code ignored;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder, ignored)) {
    const std::string name = entry.path().filename().string();
    if (!name.starts_with(kPrefix)) continue;
    int64_t step = 0;
    const auto [rest, error] =
        std::from_chars(&name[kPrefix.size()], name.data() + name.size(), step);
    if (error == std::errc() && rest == kSuffix) files[step] = entry.path();
  }
  return files;
}

// Removes the partial files that a killed writer has left.
void remove_unfinished(const fs::path& folder) {
  std::error_code ignored;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder, ignored)) {
    const std::string name = entry.path().filename().string();
    if (name.starts_with(".tahr-") && name.ends_with(".tmp")) fs::remove(entry.path(), ignored);
  }
}

// The bytes before the checksum. Throws InputError unless it matches.
std::string_view verified(const storage::MappedFile& file) {
  uint32_t stored = 0;
  if (file.size < sizeof(Preamble) + sizeof(stored)) reject("it is cut short");
  const std::string_view bytes = file.bytes().substr(0, file.size - sizeof(stored));
  std::memcpy(&stored, bytes.data() + bytes.size(), sizeof(stored));
  if (!bytes.starts_with({Preamble().magic.data(), Preamble().magic.size()})) {
    reject("it does not begin as a checkpoint does");
  }
  if (storage::checksum(bytes.data(), bytes.size()) != stored) reject("its checksum is wrong");
  return bytes;
}

CheckpointData parse(std::string_view bytes, const std::string& name) {
  const auto take = [&](size_t count) {
    if (count > bytes.size()) reject("{}: it is shorter than its header says", name);
    const std::string_view taken = bytes.substr(0, count);
    bytes.remove_prefix(count);
    return taken;
  };
  Preamble preamble;
  std::memcpy(&preamble, take(sizeof(preamble)).data(), sizeof(preamble));
  if (preamble.version != kCheckpointVersion) {
    reject(
        "{}: this program reads checkpoints of version {}, got {}; use the release that wrote it",
        name, kCheckpointVersion, preamble.version);
  }
  const Config all = storage::parse_own_json(take(preamble.header_bytes), name);
  CheckpointData data{all.at("run"), make_tensors(all.at("shared")), make_tensors(all.at("copies")),
                      name};
  for (std::vector<Tensor>* tensors : {&data.shared, &data.copies}) {
    for (Tensor& tensor : *tensors) {
      std::memcpy(tensor.data(), take(tensor.byte_size()).data(), tensor.byte_size());
    }
  }
  return data;
}

}  // namespace

Config describe_tensors(const std::vector<Tensor>& tensors) {
  Config::List description;
  for (const Tensor& tensor : tensors) {
    description.emplace_back(
        Config::Map{{"dtype", std::string(to_string(tensor.dtype()))},
                    {"shape", Config::List(tensor.shape().begin(), tensor.shape().end())}});
  }
  return description;
}

std::vector<Tensor> make_tensors(const Config& description) {
  constexpr std::array kTypes = {DType::Float32, DType::Float64, DType::Int32, DType::Int64,
                                 DType::UInt8};
  std::vector<Tensor> tensors;
  for (const Config& entry : description.as_list()) {
    const std::string& name = entry.at("dtype").as_string();
    const auto* type =
        std::ranges::find_if(kTypes, [&](DType dtype) { return to_string(dtype) == name; });
    if (type == kTypes.end()) reject("{}: unknown type '{}'", entry.origin(), name);
    Shape shape;
    for (const Config& length : entry.at("shape").as_list()) shape.push_back(length.as_int());
    tensors.emplace_back(*type, std::move(shape));
  }
  return tensors;
}

fs::path write_checkpoint(const fs::path& folder, int64_t step, const CheckpointData& data,
                          int64_t keep) {
  remove_unfinished(folder);
  fs::path path = folder / fmt::format("{}{:09}{}", kPrefix, step, kSuffix);
  storage::AtomicFile file(path);
  uint32_t sum = 0;
  const auto write = [&](const void* bytes, size_t count) {
    sum = storage::checksum(bytes, count, sum);
    file.write({static_cast<const char*>(bytes), count});
  };
  const std::string header =
      storage::to_json(Config::Map{{"run", data.header},
                                   {"shared", describe_tensors(data.shared)},
                                   {"copies", describe_tensors(data.copies)}},
                       {.python_numbers = true});
  if (header.size() > UINT32_MAX) fail("{}: its history takes over 4 GB", path.string());
  const Preamble preamble{.header_bytes = static_cast<uint32_t>(header.size())};
  write(&preamble, sizeof(preamble));
  write(header.data(), header.size());
  for (const std::vector<Tensor>* tensors : {&data.shared, &data.copies}) {
    for (const Tensor& tensor : *tensors) write(tensor.data(), tensor.byte_size());
  }
  file.write({reinterpret_cast<const char*>(&sum), sizeof(sum)});
  file.commit();

  // Checkpoints of later steps do not count towards `keep`: they are damaged, or the run would have
  // resumed from them.
  std::map<int64_t, fs::path> files = list_by_step(folder);
  files.erase(files.upper_bound(step), files.end());
  for (std::error_code ignored; std::ssize(files) > keep; files.erase(files.begin())) {
    fs::remove(files.begin()->second, ignored);
  }
  return path;
}

std::optional<CheckpointData> read_newest_checkpoint(const fs::path& folder, bool warns) {
  const std::map<int64_t, fs::path> files = list_by_step(folder);
  for (auto entry = files.rbegin(); entry != files.rend(); ++entry) {
    const std::string name = entry->second.string();
    storage::MappedFile file;
    std::string_view bytes;
    try {
      file = storage::map_file(entry->second);
      bytes = verified(file);
    } catch (const InputError& error) {
      if (warns)
        print_warning(fmt::format("{} is damaged, and is passed over: {}", name, error.what()));
      continue;
    }
    return parse(bytes, name);
  }
  if (warns && !files.empty()) {
    print_warning("no checkpoint is whole, so the run starts from its beginning");
  }
  return std::nullopt;
}

bool has_checkpoints(const fs::path& folder) { return !list_by_step(folder).empty(); }

}  // namespace tahr::train
