#include "backend/xla/pjrt/plugin.h"

#include <dlfcn.h>

#include <cstdlib>
#include <utility>

#include "core/fail.h"

namespace tahr::backend::xla {
namespace {

// The API version of JAX 0.4.30. Much older plug-ins read another syntax of StableHLO.
constexpr int kOldestVersion = 54;

// A compiler's message may quote the whole program.
constexpr size_t kLongestMessage = 2000;

const abi::Api* load(const std::filesystem::path& file) {
  setenv("TF_CPP_MIN_LOG_LEVEL", "1", 0);  // XLA's warnings, but not its chatter.
  void* library = dlopen(file.c_str(), RTLD_LAZY | RTLD_LOCAL);
  if (library == nullptr) reject("cannot load the plug-in: {}", dlerror());
  void* entry = dlsym(library, "GetPjrtApi");
  const abi::Api* api =
      entry != nullptr ? reinterpret_cast<const abi::Api* (*)()>(entry)() : nullptr;
  if (api == nullptr) {
    reject(
        "{}: is not a PJRT plug-in, since it has no GetPjrtApi; `tahr devices` lists those that "
        "are installed",
        file.string());
  }
  return api;
}

}  // namespace

Plugin::Plugin(std::filesystem::path file, std::string advice)
    : file_(std::move(file)), advice_(std::move(advice)), api_(load(file_)) {
  const auto [head, major, minor] = api_->pjrt_api_version;
  if (major != 0) {
    reject("{}: the plug-in has PJRT API {}.{}, and this program speaks 0.x; install an older one",
           file_.string(), major, minor);
  }
  const size_t needed = sizeof(abi::Api) + (abi::Download::kFunction + 1) * sizeof(void*);
  if (minor < kOldestVersion || api_->head.struct_size < needed) {
    reject(
        "{}: the plug-in is too old: it has PJRT API 0.{}, and 0.{} or later is needed. Upgrade "
        "its package with pip install --upgrade",
        file_.string(), minor, kOldestVersion);
  }
  call(abi::Initialize{});
}

template <typename Result>
Result (*Plugin::function(int position) const)(void*) {
  const auto found = reinterpret_cast<Result (*const*)(void*)>(api_ + 1)[position];
  if (found == nullptr) fail("{}: the plug-in lacks function {}", file_.string(), position);
  return found;
}

abi::Error* Plugin::invoke(int position, void* arguments) const {
  return function<abi::Error*>(position)(arguments);
}

void Plugin::discard(abi::Error* error) const {
  abi::Padded<abi::DestroyError> destroy({.error = error});
  function<void>(abi::DestroyError::kFunction)(&destroy);
}

void Plugin::raise(abi::Error* error) const {
  abi::Padded<abi::ErrorMessage> message({.error = error});
  function<void>(abi::ErrorMessage::kFunction)(&message);
  std::string text(message.fields.message, message.fields.message_size);
  abi::Padded<abi::ErrorCode> code({.error = error});
  if (abi::Error* another = invoke(abi::ErrorCode::kFunction, &code)) discard(another);
  discard(error);

  // An event may pass such an error on under another code.
  const bool is_memory = code.fields.code == abi::Code::ResourceExhausted ||
                         text.find("Out of memory") != std::string::npos;
  if (text.size() > kLongestMessage) text = text.substr(0, kLongestMessage) + "...";
  if (is_memory) {
    reject(
        "the device is out of memory. Lower the batch size (distribute.accumulate keeps the size "
        "of a step), or end the other programs on the device. The plug-in says: {}",
        text);
  }
  fail("{}: {}{}", file_.filename().string(), text, advice_);
}

}  // namespace tahr::backend::xla
