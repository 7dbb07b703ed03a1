#pragma once

#include <tahr/core/tensor.h>

#include <span>
#include <string>
#include <variant>
#include <vector>

#include "backend/xla/pjrt/plugin.h"

// A plug-in's devices, and the arrays and programs on them. Work on a device is queued, and an
// error in it shows when something waits for what depends on it.

namespace tahr::backend::xla {

/// A Buffer may be destroyed while queued work still needs it. Destroying a donated Buffer waits
/// for that work.
using Buffer = Owned<abi::Buffer, abi::DestroyBuffer>;
using Event = Owned<abi::Event, abi::DestroyEvent>;
using Executable = Owned<abi::LoadedExecutable, abi::Unload>;

void wait(const Event& event);
void wait_quietly(const Event& event);

/// A copy to the host that is under way. Its destructor waits for it.
class Download {
 public:
  /// `target` has the buffer's type and shape.
  Download(const Buffer& buffer, Tensor target);
  Download(Download&&) = default;
  ~Download();

  const Tensor& finish();

 private:
  Tensor target_;
  Event done_;
};

struct Device {
  abi::Device* handle = nullptr;
  int id = 0;
  std::string kind;  ///< Such as "NVIDIA H100 80GB HBM3".
};

struct ClientOption {
  std::string name;
  std::variant<bool, float, std::vector<int64_t>> value;
};

/// A Client must never be destroyed: variables may keep its buffers until the program ends.
class Client {
 public:
  Client(Plugin plugin, const std::vector<ClientOption>& options);
  Client(const Client&) = delete;
  Client& operator=(const Client&) = delete;

  const Plugin& plugin() const { return plugin_; }
  const std::string& platform() const { return platform_; }  ///< "cpu", "cuda", "tpu", ...
  const std::string& platform_version() const { return platform_version_; }
  const std::vector<Device>& devices() const { return devices_; }

  /// Uploads float32 or int32. The tensor may change as soon as this returns.
  Buffer upload(const Tensor& tensor, const Device& device) const;

  /// `module` is StableHLO, and `options` are from compile_options().
  Executable compile(const std::string& module, const std::string& options) const;
  std::string serialize(const Executable& executable) const;
  Executable deserialize(std::string_view bytes) const;

  struct Launch {
    std::vector<std::vector<Buffer>> results;  ///< By device.
    std::vector<Event> done;
  };

  /// `arguments` has a list for each of the executable's devices. Those that the program donates
  /// are of no use afterwards.
  Launch launch(const Executable& executable,
                const std::vector<std::vector<abi::Buffer*>>& arguments, size_t results) const;

 private:
  Plugin plugin_;
  abi::Client* handle_ = nullptr;
  std::string platform_;
  std::string platform_version_;
  std::vector<Device> devices_;
};

struct CompilerFlag {
  std::string name;
  std::variant<bool, std::string> value;
};

/// A CompileOptionsProto for a program that runs once on each of `devices`.
std::string compile_options(std::span<const Device> devices, std::span<const CompilerFlag> flags);

}  // namespace tahr::backend::xla
