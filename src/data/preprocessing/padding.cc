#include "data/preprocessing/padding.h"

#include "core/fail.h"

namespace tahr {
namespace data {
namespace {

constexpr int64_t kLongestRow = 1'000'000;

bool is_front(std::string_view option, std::string_view side) {
  if (side != "pre" && side != "post") reject("{} must be 'pre' or 'post', not '{}'", option, side);
  return side == "pre";
}

}  // namespace

Padding::Padding(const PadOptions& options)
    : width_(options.maxlen),
      fixed_(options.maxlen != 0),
      pad_front_(is_front("padding", options.padding)),
      cut_front_(is_front("truncating", options.truncating)),
      value_(options.value) {
  if (width_ < 0 || width_ > kLongestRow) {
    reject("maxlen must be from 1 to {}, not {}", kLongestRow, width_);
  }
}

void Padding::widen_for(const Sequences& sequences) {
  if (fixed_) return;
  for (const auto& sequence : sequences) width_ = std::max<int64_t>(width_, std::ssize(sequence));
}

}  // namespace data

Tensor pad_sequences(const data::Sequences& sequences, const PadOptions& options) {
  data::Padding padding(options);
  padding.widen_for(sequences);
  Tensor padded(DType::Int32, {std::ssize(sequences), padding.width()});
  int32_t* row = padded.values<int32_t>().data();
  for (const auto& sequence : sequences) {
    padding.fill(sequence, row);
    row += padding.width();
  }
  return padded;
}

}  // namespace tahr
