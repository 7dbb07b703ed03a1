// XLA's CPU plug-in, which $TAHR_TEST_CPU_PLUGIN names, under CUDA's name and with an interpreter
// for PTX and a model of cuDNN's attention. It lets the tests run our own GPU kernels on a machine
// that has no GPU.

#include <dlfcn.h>

#include <algorithm>
#include <cstdlib>
#include <functional>
#include <numeric>
#include <string_view>

#include "backend/xla/pjrt/abi.h"
#include "simulated_gpu/attention.h"
#include "simulated_gpu/ptx_interpreter.h"

namespace tahr::test {
namespace {

namespace abi = backend::xla::abi;

// The parts of XLA's foreign function interface that a handler needs.
namespace ffi {

constexpr int kPluginExtension = 5;

struct Extension {
  size_t struct_size;
  int type;
  Extension* next;
};

struct Registration {
  size_t struct_size = sizeof(Registration);
  const char* target_name;
  size_t target_name_size;
  void* handler;
  const char* platform_name;
  size_t platform_name_size;
  uint32_t traits = 0;
};

struct PluginExtension {
  Extension base;
  void* others[2];
  abi::Error* (*register_handler)(Registration*);
};

struct Metadata {
  size_t struct_size;
  abi::Version version;
};

struct MetadataExtension {
  Extension base;
  Metadata* metadata;
};

struct Buffer {
  abi::Head head;
  int type;
  std::byte* data;
  int64_t rank;
  int64_t* dims;
};

struct Buffers {
  abi::Head head;
  int64_t size;
  void* types;
  Buffer** buffers;
};

struct Text {
  const char* data;
  size_t size;
};

struct CallFrame {
  abi::Head head;
  void* api;
  void* context;
  int stage;
  Buffers arguments;
  Buffers results;
  struct {
    abi::Head head;
    int64_t size;
    void* types;
    void* names;
    Text** values;
  } attributes;
};

}  // namespace ffi

void replace_all(std::string& text, std::string_view from, std::string_view to) {
  for (size_t at = 0; (at = text.find(from, at)) != std::string::npos; at += to.size()) {
    text.replace(at, from.size(), to);
  }
}

std::vector<RawArray> arrays_of(const ffi::Buffers& list) {
  std::vector<RawArray> arrays;
  for (const ffi::Buffer* buffer : std::span(list.buffers, list.size)) {
    arrays.push_back({buffer->data, {buffer->dims, buffer->dims + buffer->rank}});
  }
  return arrays;
}

void* run_kernel(ffi::CallFrame* call) {
  if (auto* asked = static_cast<ffi::MetadataExtension*>(call->head.extension_start)) {
    asked->metadata->version = {{sizeof(abi::Version)}, 0, 1};
    return nullptr;
  }
  const std::string config(call->attributes.values[0]->data, call->attributes.values[0]->size);
  const auto value = [&](const std::string& key) {
    return config.substr(config.find(key) + key.size());
  };
  if (config.find("cudnn_fmha") != std::string::npos) {
    simulate_attention(arrays_of(call->arguments), arrays_of(call->results),
                       std::stof(value("\"fmha_scale\": ")));
    return nullptr;
  }
  std::vector<std::span<std::byte>> arrays;
  for (const ffi::Buffers* list : {&call->arguments, &call->results}) {
    for (const ffi::Buffer* buffer : std::span(list->buffers, list->size)) {
      const std::span array(buffer->data, std::reduce(buffer->dims, buffer->dims + buffer->rank,
                                                      int64_t{sizeof(float)}, std::multiplies()));
      const bool is_input =
          list == &call->arguments ||
          std::ranges::count(arrays, array.data(), &std::span<std::byte>::data) > 0;
      if (!is_input) std::ranges::fill(array, std::byte{0xFF});  // NaN, until it is written.
      arrays.push_back(array);
    }
  }
  std::string ptx = value("kernel_data = \"");
  ptx.resize(ptx.find('"'));
  replace_all(ptx, "\\n", "\n");
  interpret_ptx(ptx, std::stoi(value("grid_x = ")), std::stoi(value("block_x = ")), arrays);
  return nullptr;
}

abi::Error* name_platform(abi::PlatformName* call) {
  call->platform_name = "cuda";
  call->platform_name_size = 4;
  return nullptr;
}

abi::Error* (*compile_for_cpu)(abi::Compile*) = nullptr;

abi::Error* compile(abi::Compile* call) {
  std::string code(call->program->code, call->program->code_size);
  for (const char* target :
       {"__gpu$xla.gpu.ptx", "__cudnn$fmhaSoftmax", "__cudnn$fmhaSoftmaxBackward",
        "__cudnn$fmhaScaleBiasSoftmax", "__cudnn$fmhaScaleBiasSoftmaxBackward"}) {
    replace_all(code, std::string(target) + "\", backend_config = ",
                "simulate\", api_version = 4 : i32, backend_config = {config = ");
  }
  replace_all(code, "\", operand_layouts", "\"}, operand_layouts");
  abi::Padded<abi::Program> program(*call->program);
  program.fields.code = code.data();
  program.fields.code_size = code.size();
  call->program = &program.fields;
  return compile_for_cpu(call);
}

std::vector<void*> make_api() {
  const char* file = std::getenv("TAHR_TEST_CPU_PLUGIN");
  void* entry = dlsym(dlopen(file, RTLD_LAZY | RTLD_LOCAL), "GetPjrtApi");
  abi::Api* cpu = reinterpret_cast<abi::Api* (*)()>(entry)();

  auto* extension = static_cast<ffi::Extension*>(cpu->head.extension_start);
  while (extension->type != ffi::kPluginExtension) extension = extension->next;
  ffi::Registration handler = {.target_name = "simulate",
                               .target_name_size = 8,
                               .handler = reinterpret_cast<void*>(&run_kernel),
                               .platform_name = "Host",
                               .platform_name_size = 4};
  reinterpret_cast<ffi::PluginExtension*>(extension)->register_handler(&handler);

  void** const words = reinterpret_cast<void**>(cpu);
  std::vector<void*> api(words, words + cpu->head.struct_size / sizeof(void*));
  void** const functions = &api[sizeof(abi::Api) / sizeof(void*)];
  compile_for_cpu = reinterpret_cast<decltype(compile_for_cpu)>(functions[abi::Compile::kFunction]);
  functions[abi::Compile::kFunction] = reinterpret_cast<void*>(&compile);
  functions[abi::PlatformName::kFunction] = reinterpret_cast<void*>(&name_platform);
  return api;
}

}  // namespace
}  // namespace tahr::test

extern "C" __attribute__((visibility("default"))) const void* GetPjrtApi() {
  static const auto& api = *new std::vector(tahr::test::make_api());  // Used until the very end.
  return static_cast<const void*>(api.data());
}
