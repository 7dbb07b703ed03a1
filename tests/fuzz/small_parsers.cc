// The parsers that are too small for a program each. The first byte chooses one.

#include "data/tables/features/column.h"
#include "formats/event_file.h"
#include "formats/hdf5/hdf5_strings.h"
#include "formats/keras/keras_preprocessing.h"
#include "fuzz.h"
#include "storage/environment.h"
#include "storage/s3/url.h"
#include "storage/text/json.h"
#include "storage/text/packed_text.h"

namespace tahr::fuzz {
namespace {

void hdf5_heap(std::string_view bytes) {
  constexpr size_t kTwoPlaces = 32;
  if (bytes.size() >= 2 * kTwoPlaces) formats::look_up_strings(bytes.substr(0, kTwoPlaces), bytes);
}

void event_file(std::string_view bytes) {
  require(formats::length_before_epoch(bytes, 3) <= bytes.size(), "a file's start is within it");
}

void packed_text(std::string_view bytes) {
  constexpr size_t kLimit = 1 << 16;
  storage::unpack_text(bytes, kLimit);
  require(storage::unpack_text(storage::pack_text(bytes), kLimit) == bytes,
          "packed text comes back");
}

void carriers(std::string_view bytes) { formats::read_carriers({std::string(bytes)}); }

void saved_columns(std::string_view bytes) {
  const std::vector<data::Column> columns = data::columns_in(storage::parse_json(bytes, "columns"));
  data::feature_count(columns);
  data::describe(columns);
}

void url(std::string_view bytes) {
  storage::without_secrets(std::string(bytes));
  storage::s3::decode(std::string(bytes));
  const storage::s3::Url parsed = storage::s3::Url::parse(bytes);
  require(!parsed.key.starts_with('/') && !parsed.key.ends_with('/'), "a key has no outer slash");
}

}  // namespace

void check(std::string_view bytes) {
  constexpr std::array kParsers = {hdf5_heap, event_file,    packed_text,
                                   carriers,  saved_columns, url};
  if (bytes.empty()) return;
  unless_refused([&] {
    kParsers[static_cast<uint8_t>(bytes[0]) % kParsers.size()](bytes.substr(1));
    return true;
  });
}

}  // namespace tahr::fuzz
