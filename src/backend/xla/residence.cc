#include "backend/xla/residence.h"

#include <algorithm>
#include <utility>

#include "core/trace.h"

namespace tahr::backend::xla {

struct Residence::Buffers final : graph::RemoteValue {
  void copy_to(Tensor& value) const override {
    const trace::Span span(trace::Kind::Waiting, "copy a variable from the device");
    const auto held = std::ranges::find_if(by_device, [](const Buffer& b) { return b != nullptr; });
    Download(*held, value).finish();
  }

  std::vector<Buffer> by_device;
};

Residence::Residence(graph::VariablePtr variable, const Client& client,
                     std::span<const Device> devices)
    : variable_(std::move(variable)),
      client_(client),
      devices_(devices),
      buffers_(std::make_shared<Buffers>()) {}

abi::Buffer* Residence::on(size_t device) {
  if (std::exchange(version_, variable_->version()) != variable_->version()) {
    buffers_->by_device = std::vector<Buffer>(devices_.size());
  }
  Buffer& buffer = buffers_->by_device[device];
  if (!buffer) buffer = client_.upload(variable_->value(), devices_[device]);
  return buffer.get();
}

std::vector<Buffer> Residence::replace(std::vector<Buffer> buffers) {
  buffers_->by_device.swap(buffers);
  variable_->assign(buffers_);
  version_ = variable_->version();
  return buffers;
}

std::shared_ptr<Residence> Fleet::residence_of(const graph::VariablePtr& variable) {
  std::weak_ptr<Residence>& known = residences_[variable.get()];
  std::shared_ptr<Residence> residence = known.lock();
  if (!residence) known = residence = std::make_shared<Residence>(variable, client_, devices_);
  return residence;
}

}  // namespace tahr::backend::xla
