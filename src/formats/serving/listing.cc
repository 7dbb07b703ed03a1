#include "formats/serving/listing.h"

#include <set>

namespace tahr::formats::serving {
namespace {

constexpr size_t kLargestShared = 1024;

/// A key that is equal for operations that compute the same. Empty for an operation that is never
/// shared.
std::string content_of(const Operation& operation) {
  const Tensor& value = operation.value;
  if (value.byte_size() + operation.attributes.bytes().size() > kLargestShared) return {};
  Message content;
  content.text(1, operation.op).message(2, operation.attributes);
  for (const std::string& input : operation.inputs) content.text(3, input);
  if (value) {
    content.text(4, to_string(value.dtype())).text(5, to_string(value.shape()));
    content.text(6, bytes_of(value));
  }
  return content.release();
}

}  // namespace

std::string Operation::output(int position) const {
  return position == 0 ? name : name + ":" + std::to_string(position);
}

const Operation* Listing::twin_of(const Operation& operation) const {
  const auto found = by_content_.find(content_of(operation));
  return found == by_content_.end() ? nullptr : found->second;
}

const Operation& Listing::add(Operation operation) {
  const Operation& added = operations_.emplace_back(std::move(operation));
  by_name_[added.name] = &added;
  if (const std::string content = content_of(added); !content.empty())
    by_content_[content] = &added;
  return added;
}

const Operation* Listing::producer_of(std::string_view output) const {
  const auto found = by_name_.find(output.substr(0, output.find(':')));
  return found == by_name_.end() ? nullptr : found->second;
}

std::vector<const Operation*> Listing::needed_for(const std::vector<std::string>& results) const {
  std::set<const Operation*> needed;
  const auto need = [&](const std::vector<std::string>& names) {
    for (const std::string& name : names) needed.insert(producer_of(name));
  };
  need(results);
  for (auto operation = operations_.rbegin(); operation != operations_.rend(); ++operation) {
    if (!needed.contains(&*operation)) continue;
    need(operation->inputs);
    need(operation->captured);
  }
  std::vector<const Operation*> in_order;
  for (const Operation& operation : operations_) {
    if (needed.contains(&operation)) in_order.push_back(&operation);
  }
  return in_order;
}

std::string_view bytes_of(const Tensor& tensor) {
  return {static_cast<const char*>(tensor.data()), tensor.byte_size()};
}

}  // namespace tahr::formats::serving
