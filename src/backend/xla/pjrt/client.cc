#include "backend/xla/pjrt/client.h"

#include <numeric>
#include <utility>

namespace tahr::backend::xla {
namespace {

abi::NamedValue to_named_value(const ClientOption& option) {
  abi::NamedValue named = {.head = {sizeof(abi::NamedValue)},
                           .name = option.name.data(),
                           .name_size = option.name.size(),
                           .value_size = 1};
  if (const auto* flag = std::get_if<bool>(&option.value)) {
    named.type = abi::ValueType::Bool;
    named.bool_value = *flag;
  } else if (const auto* number = std::get_if<float>(&option.value)) {
    named.type = abi::ValueType::Float;
    named.float_value = *number;
  } else {
    const auto& integers = std::get<std::vector<int64_t>>(option.value);
    named.type = abi::ValueType::Integers;
    named.int64_array_value = integers.data();
    named.value_size = integers.size();
  }
  return named;
}

Device describe(const Plugin& plugin, abi::Device* device) {
  abi::Description* description =
      plugin.call(abi::DescribeDevice{.device = device}).device_description;
  const auto kind = plugin.call(abi::DeviceKind{.device_description = description});
  return {device, plugin.call(abi::DeviceId{.device_description = description}).id,
          std::string(kind.device_kind, kind.device_kind_size)};
}

}  // namespace

void wait(const Event& event) {
  event.get_deleter().plugin->call(abi::AwaitEvent{.event = event.get()});
}

void wait_quietly(const Event& event) {
  event.get_deleter().plugin->call_quietly(abi::AwaitEvent{.event = event.get()});
}

Download::Download(const Buffer& buffer, Tensor target) : target_(std::move(target)) {
  // Unless asked for row-major order, a plug-in keeps the device's order of axes, which differs on
  // a TPU.
  std::vector<int64_t> minor_to_major(target_.shape().size());
  std::iota(minor_to_major.rbegin(), minor_to_major.rend(), 0);
  abi::Layout rows = {.head = {sizeof(abi::Layout)},
                      .tiled = {.head = {sizeof(abi::TiledLayout)},
                                .minor_to_major = minor_to_major.data(),
                                .minor_to_major_size = minor_to_major.size()},
                      .type = abi::LayoutType::Tiled};
  const Plugin* plugin = buffer.get_deleter().plugin;
  const auto started = plugin->call(abi::Download{.src = buffer.get(),
                                                  .host_layout = &rows,
                                                  .dst = target_.data(),
                                                  .dst_size = target_.byte_size()});
  done_ = {started.event, {plugin}};
}

Download::~Download() {
  if (done_) wait_quietly(done_);
}

const Tensor& Download::finish() {
  if (done_) wait(done_);
  done_.reset();
  return target_;
}

Client::Client(Plugin plugin, const std::vector<ClientOption>& options)
    : plugin_(std::move(plugin)) {
  std::vector<abi::NamedValue> named;
  named.reserve(options.size());
  for (const ClientOption& option : options) named.push_back(to_named_value(option));
  handle_ =
      plugin_.call(abi::CreateClient{.create_options = named.data(), .num_options = named.size()})
          .client;
  const auto name = plugin_.call(abi::PlatformName{.client = handle_});
  platform_.assign(name.platform_name, name.platform_name_size);
  const auto version = plugin_.call(abi::PlatformVersion{.client = handle_});
  platform_version_.assign(version.platform_version, version.platform_version_size);
  const auto listed = plugin_.call(abi::ListDevices{.client = handle_});
  for (abi::Device* device :
       std::span(listed.addressable_devices, listed.num_addressable_devices)) {
    devices_.push_back(describe(plugin_, device));
  }
}

Buffer Client::upload(const Tensor& tensor, const Device& device) const {
  const bool is_float = tensor.dtype() == DType::Float32;
  const auto made = plugin_.call(
      abi::Upload{.client = handle_,
                  .data = tensor.data(),
                  .type = is_float ? abi::ElementType::Float32 : abi::ElementType::Int32,
                  .dims = tensor.shape().data(),
                  .num_dims = tensor.shape().size(),
                  .host_buffer_semantics = abi::HostSemantics::ReadDuringCall,
                  .device = device.handle});
  const Event unneeded(made.done_with_host_buffer, {&plugin_});
  return {made.buffer, {&plugin_}};
}

Executable Client::compile(const std::string& module, const std::string& options) const {
  constexpr std::string_view kFormat = "mlir";
  const abi::Padded<abi::Program> program({.code = module.data(),
                                           .code_size = module.size(),
                                           .format = kFormat.data(),
                                           .format_size = kFormat.size()});
  const auto compiled = plugin_.call(abi::Compile{.client = handle_,
                                                  .program = &program.fields,
                                                  .compile_options = options.data(),
                                                  .compile_options_size = options.size()});
  return {compiled.executable, {&plugin_}};
}

std::string Client::serialize(const Executable& executable) const {
  const Owned<abi::Executable, abi::DestroyExecutable> unloaded(
      plugin_.call(abi::GetExecutable{.loaded_executable = executable.get()}).executable,
      {&plugin_});
  const auto serialized = plugin_.call(abi::Serialize{.executable = unloaded.get()});
  const std::unique_ptr<void, void (*)(void*)> owner(serialized.serialized_executable,
                                                     serialized.serialized_executable_deleter);
  return {serialized.serialized_bytes, serialized.serialized_bytes_size};
}

Executable Client::deserialize(std::string_view bytes) const {
  const auto loaded = plugin_.call(abi::Deserialize{.client = handle_,
                                                    .serialized_executable = bytes.data(),
                                                    .serialized_executable_size = bytes.size()});
  return {loaded.loaded_executable, {&plugin_}};
}

Client::Launch Client::launch(const Executable& executable,
                              const std::vector<std::vector<abi::Buffer*>>& arguments,
                              size_t results) const {
  const size_t devices = arguments.size();
  std::vector<abi::Buffer*> outputs(devices * results + 1);  // No list may be null.
  std::vector<abi::Event*> events(devices);
  std::vector<abi::Buffer* const*> argument_lists(devices);
  std::vector<abi::Buffer**> output_lists(devices);
  for (size_t device = 0; device < devices; ++device) {
    argument_lists[device] = arguments[device].data();
    output_lists[device] = &outputs[device * results];
  }
  abi::Padded<abi::ExecuteOptions> defaults;
  plugin_.call(abi::Execute{.executable = executable.get(),
                            .options = &defaults.fields,
                            .argument_lists = argument_lists.data(),
                            .num_devices = devices,
                            .num_args = arguments[0].size(),
                            .output_lists = output_lists.data(),
                            .device_complete_events = events.data()});
  Launch launched;
  for (size_t device = 0; device < devices; ++device) {
    std::vector<Buffer>& buffers = launched.results.emplace_back();
    buffers.reserve(results);
    for (abi::Buffer* output : std::span(output_lists[device], results)) {
      buffers.push_back({output, {&plugin_}});
    }
    launched.done.push_back({events[device], {&plugin_}});
  }
  return launched;
}

}  // namespace tahr::backend::xla
