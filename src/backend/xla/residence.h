#pragma once

#include <map>
#include <memory>
#include <vector>

#include "backend/xla/pjrt/client.h"
#include "graph/variable.h"

namespace tahr::backend::xla {

/// A variable's buffers on the devices. It is uploaded only after a change on the host, and
/// downloaded only when the host reads it.
class Residence {
 public:
  Residence(graph::VariablePtr variable, const Client& client, std::span<const Device> devices);

  abi::Buffer* on(size_t device);

  /// Makes `buffers` the variable's value: one for each device, empty where the device has none.
  /// Returns the old buffers.
  std::vector<Buffer> replace(std::vector<Buffer> buffers);

 private:
  struct Buffers;

  graph::VariablePtr variable_;
  const Client& client_;
  std::span<const Device> devices_;
  std::shared_ptr<Buffers> buffers_;  // The variable holds them too, until it is read.
  uint64_t version_ = 0;
};

/// The devices of one back end, and the residences that its Programs share.
class Fleet {
 public:
  Fleet(const Client& client, std::vector<Device> devices)
      : client_(client), devices_(std::move(devices)) {}

  const Client& client() const { return client_; }
  const std::vector<Device>& devices() const { return devices_; }

  /// The Fleet must outlive the Residence.
  std::shared_ptr<Residence> residence_of(const graph::VariablePtr& variable);

 private:
  const Client& client_;
  std::vector<Device> devices_;
  std::map<const graph::Variable*, std::weak_ptr<Residence>> residences_;
};

}  // namespace tahr::backend::xla
