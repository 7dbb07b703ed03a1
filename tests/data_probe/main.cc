// Lets the Python tests compare storage and data with NumPy and Keras.

#include <tahr/data/load.h>

#include <fstream>

#include "core/fail.h"
#include "data/sources/parts.h"
#include "storage/arrays/npy.h"
#include "storage/arrays/pickle.h"
#include "storage/files/download.h"
#include "storage/text/json.h"

namespace tahr {
namespace {

using Arguments = std::vector<std::string>;

void report_download(std::string_view /*url*/, int64_t bytes, int64_t total) {
  fmt::print(stderr, "progress {} {}\n", bytes, total);
}

Arguments names(const Config& list) {
  Arguments all;
  for (const Config& name : list.as_list()) all.push_back(name.as_string());
  return all;
}

DataOptions data_options(const Config& given) {
  DataOptions options{.on_download = report_download};
  for (const auto& [key, value] : given.as_map()) {
    if (key == "scale") options.scale = value.as_number();
    if (key == "offset") options.offset = value.as_number();
    if (key == "num_words") options.num_words = value.as_int();
    if (key == "reverse") options.reverse = value.as_bool();
    if (key == "maxlen") options.maxlen = value.as_int();
    if (key == "padding") options.padding = value.as_string();
    if (key == "truncating") options.truncating = value.as_string();
    if (key == "label") options.table.label = names(value);
    if (key == "features") options.table.features = names(value);
    if (key == "categorical") options.table.categorical = names(value);
    if (key == "ignore") options.table.ignore = names(value);
    if (key == "header") options.table.header = value.as_bool();
    if (key == "columns") options.table.columns = value;
    if (key == "window") options.table.window = value.as_int();
    if (key == "horizon") options.table.horizon = value.as_int();
    if (key == "decimal") options.table.decimal = value.as_string();
    if (key == "normalize") options.normalize = value.as_bool();
    if (key == "validation_split") options.validation_split = value.as_number();
    if (key == "stratify") options.stratify = value.as_bool();
  }
  return options;
}

// load SOURCE OUT.npz OPTIONS: saves the arrays train_x0, train_y0, test_x0, ...
Config load(const Arguments& given) {
  DatasetParts parts =
      load_dataset(given.at(0), data_options(storage::parse_json(given.at(2), "")));
  storage::NamedTensors arrays;
  for (const data::Part part : data::kParts) {
    const Dataset& rows = data::part_of(parts, part);
    for (size_t i = 0; rows && i < rows.input_shapes().size(); ++i) {
      arrays.emplace_back(fmt::format("{}_x{}", data::name_of(part), i), rows.x(i));
    }
    for (size_t i = 0; rows && i < rows.target_shapes().size(); ++i) {
      arrays.emplace_back(fmt::format("{}_y{}", data::name_of(part), i), rows.y(i));
    }
  }
  storage::write_npz(given.at(1), arrays);
  const Dataset& any = parts.for_evaluation();
  return Config::Map{{"name", any.name()},
                     {"preprocessing", parts.preprocessing()},
                     {"classes", Config::List(any.class_names().begin(), any.class_names().end())}};
}

// copy-npz IN OUT
void copy_npz(const Arguments& given) {
  const storage::NpzReader archive(given.at(0));
  storage::NamedTensors arrays;
  for (const std::string& name : archive.names()) arrays.emplace_back(name, archive.read(name));
  storage::write_npz(given.at(1), arrays);
}

// lists IN.npy
Config lists(const Arguments& given) {
  Config::List rows;
  for (const auto& row : storage::read_integer_lists(*storage::open_reader(given.at(0)))) {
    rows.emplace_back(Config::List(row.begin(), row.end()));
  }
  return rows;
}

// decode TOKEN...
Config decode(const Arguments& given) {
  std::vector<int32_t> tokens;
  for (const std::string& token : given) tokens.push_back(std::stoi(token));
  const WordIndex index = imdb_word_index(report_download);
  return Config::Map{{"words", index.ranks().size()}, {"text", index.decode(tokens)}};
}

// download URL SHA256 OUT MOST_BYTES TIMEOUT
void download(const Arguments& given) {
  storage::download(
      {.url = given.at(0),
       .sha256 = given.at(1),
       .most_bytes = std::stoll(given.at(3)),
       .timeout_seconds = std::stoi(given.at(4)),
       .on_progress = [](int64_t bytes, int64_t total) { report_download("", bytes, total); }},
      given.at(2));
}

Config run(std::string_view command, const Arguments& given) {
  if (command == "load") return load(given);
  if (command == "lists") return lists(given);
  if (command == "decode") return decode(given);
  if (command == "json") return storage::read_json(given.at(0));
  if (command == "copy-npy") {
    storage::write_npy(given.at(1), storage::read_npy(given.at(0)));
  } else if (command == "copy-npz") {
    copy_npz(given);
  } else if (command == "download") {
    download(given);
  } else {
    fail("unknown command '{}'", command);
  }
  return {};
}

// Not getrusage(), whose figure includes the parent's memory from before exec.
int64_t peak_kilobytes() {
  std::ifstream status("/proc/self/status");
  std::string word;
  while (status >> word && word != "VmHWM:") continue;
  int64_t kilobytes = 0;
  status >> kilobytes;
  return kilobytes;
}

}  // namespace
}  // namespace tahr

// Prints the result as JSON; after an InputError, the peak memory in kB instead.
int main(int argc, char** argv) {  // NOLINT(bugprone-exception-escape): a crash fails the test.
  if (argc < 2) return 1;
  try {
    const tahr::Config result = tahr::run(argv[1], {argv + 2, argv + argc});
    fmt::print("{}\n", tahr::storage::to_json(result, {.python_numbers = true}));
    return 0;
  } catch (const tahr::InputError& error) {
    fmt::print(stderr, "{}\n", error.what());
    fmt::print("{}\n", tahr::peak_kilobytes());
    return 2;
  }
}
