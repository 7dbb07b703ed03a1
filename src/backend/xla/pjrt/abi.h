#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

// The part of the PJRT C API that is used. The comment after a name gives the API's own, by which
// tests/xla/test_abi.py compares every offset, size and number with the real header.
//
// A function takes one struct, and is entry kFunction of the plug-in's table. Later versions add
// fields only at a struct's end, and those that are not used are left out.

namespace tahr::backend::xla::abi {

struct Buffer;
struct Client;
struct Description;
struct Device;
struct Error;
struct Event;
struct Executable;
struct LoadedExecutable;

enum class Code : int {
  ResourceExhausted = 8,  // PJRT_Error_Code_RESOURCE_EXHAUSTED
};

enum class ValueType : int {
  Integers = 2,  // PJRT_NamedValue_kInt64List
  Float = 3,     // PJRT_NamedValue_kFloat
  Bool = 4,      // PJRT_NamedValue_kBool
};

enum class ElementType : int {
  Int32 = 4,     // PJRT_Buffer_Type_S32
  Float32 = 11,  // PJRT_Buffer_Type_F32
};

enum class HostSemantics : int {
  ReadDuringCall = 0,  // PJRT_HostBufferSemantics_kImmutableOnlyDuringCall
};

enum class LayoutType : int {
  Tiled = 0,  // PJRT_Buffer_MemoryLayout_Type_Tiled
};

/// What each struct starts with.
struct Head {  // PJRT_Plugin_Initialize_Args
  size_t struct_size;
  void* extension_start;
};

struct Version {  // PJRT_Api_Version
  Head head;
  int major_version;
  int minor_version;
};

/// The table of functions follows this struct.
struct Api {  // PJRT_Api
  Head head;
  Version pjrt_api_version;
};

struct NamedValue {  // PJRT_NamedValue
  Head head;
  const char* name;
  size_t name_size;
  ValueType type;
  union {
    const int64_t* int64_array_value;
    float float_value;
    bool bool_value;
  };
  size_t value_size;
};

struct Program {  // PJRT_Program
  Head head;
  const char* code;
  size_t code_size;
  const char* format;
  size_t format_size;
};

struct TiledLayout {  // PJRT_Buffer_MemoryLayout_Tiled
  Head head;
  const int64_t* minor_to_major;
  size_t minor_to_major_size;
  const int64_t* tile_dims;
  const size_t* tile_dim_sizes;
  size_t num_tiles;
};

struct Layout {  // PJRT_Buffer_MemoryLayout
  Head head;
  TiledLayout tiled;
  LayoutType type;
};

struct ExecuteOptions {  // PJRT_ExecuteOptions
  Head head;
};

struct DestroyError {  // PJRT_Error_Destroy_Args
  static constexpr int kFunction = 0;
  Head head;
  Error* error;
};

struct ErrorMessage {  // PJRT_Error_Message_Args
  static constexpr int kFunction = 1;
  Head head;
  const Error* error;
  const char* message;
  size_t message_size;
};

struct ErrorCode {  // PJRT_Error_GetCode_Args
  static constexpr int kFunction = 2;
  Head head;
  const Error* error;
  Code code;
};

struct Initialize {  // PJRT_Plugin_Initialize_Args
  static constexpr int kFunction = 3;
  Head head;
};

struct DestroyEvent {  // PJRT_Event_Destroy_Args
  static constexpr int kFunction = 5;
  Head head;
  Event* event;
};

struct AwaitEvent {  // PJRT_Event_Await_Args
  static constexpr int kFunction = 8;
  Head head;
  Event* event;
};

struct CreateClient {  // PJRT_Client_Create_Args
  static constexpr int kFunction = 10;
  Head head;
  const NamedValue* create_options;
  size_t num_options;
  void* kv_get_callback;
  void* kv_get_user_arg;
  void* kv_put_callback;
  void* kv_put_user_arg;
  Client* client;
};

struct PlatformName {  // PJRT_Client_PlatformName_Args
  static constexpr int kFunction = 12;
  Head head;
  Client* client;
  const char* platform_name;
  size_t platform_name_size;
};

struct PlatformVersion {  // PJRT_Client_PlatformVersion_Args
  static constexpr int kFunction = 14;
  Head head;
  Client* client;
  const char* platform_version;
  size_t platform_version_size;
};

struct ListDevices {  // PJRT_Client_AddressableDevices_Args
  static constexpr int kFunction = 16;
  Head head;
  Client* client;
  Device* const* addressable_devices;
  size_t num_addressable_devices;
};

struct Compile {  // PJRT_Client_Compile_Args
  static constexpr int kFunction = 20;
  Head head;
  Client* client;
  const Program* program;
  const char* compile_options;
  size_t compile_options_size;
  LoadedExecutable* executable;
};

struct Upload {  // PJRT_Client_BufferFromHostBuffer_Args
  static constexpr int kFunction = 22;
  Head head;
  Client* client;
  const void* data;
  ElementType type;
  const int64_t* dims;
  size_t num_dims;
  const int64_t* byte_strides;
  size_t num_byte_strides;
  HostSemantics host_buffer_semantics;
  Device* device;
  void* memory;
  Layout* device_layout;
  Event* done_with_host_buffer;
  Buffer* buffer;
};

struct DeviceId {  // PJRT_DeviceDescription_Id_Args
  static constexpr int kFunction = 23;
  Head head;
  Description* device_description;
  int id;
};

struct DeviceKind {  // PJRT_DeviceDescription_Kind_Args
  static constexpr int kFunction = 26;
  Head head;
  Description* device_description;
  const char* device_kind;
  size_t device_kind_size;
};

struct DescribeDevice {  // PJRT_Device_GetDescription_Args
  static constexpr int kFunction = 29;
  Head head;
  Device* device;
  Description* device_description;
};

struct DestroyExecutable {  // PJRT_Executable_Destroy_Args
  static constexpr int kFunction = 40;
  Head head;
  Executable* executable;
};

struct Serialize {  // PJRT_Executable_Serialize_Args
  static constexpr int kFunction = 49;
  Head head;
  const Executable* executable;
  const char* serialized_bytes;
  size_t serialized_bytes_size;
  void* serialized_executable;
  void (*serialized_executable_deleter)(void*);
};

struct Unload {  // PJRT_LoadedExecutable_Destroy_Args
  static constexpr int kFunction = 50;
  Head head;
  LoadedExecutable* executable;
};

struct GetExecutable {  // PJRT_LoadedExecutable_GetExecutable_Args
  static constexpr int kFunction = 51;
  Head head;
  LoadedExecutable* loaded_executable;
  Executable* executable;
};

struct Execute {  // PJRT_LoadedExecutable_Execute_Args
  static constexpr int kFunction = 55;
  Head head;
  LoadedExecutable* executable;
  ExecuteOptions* options;
  Buffer* const* const* argument_lists;
  size_t num_devices;
  size_t num_args;
  Buffer** const* output_lists;
  Event** device_complete_events;
  Device* execute_device;
};

struct Deserialize {  // PJRT_Executable_DeserializeAndLoad_Args
  static constexpr int kFunction = 56;
  Head head;
  Client* client;
  const char* serialized_executable;
  size_t serialized_executable_size;
  LoadedExecutable* loaded_executable;
};

struct DestroyBuffer {  // PJRT_Buffer_Destroy_Args
  static constexpr int kFunction = 58;
  Head head;
  Buffer* buffer;
};

struct Download {  // PJRT_Buffer_ToHostBuffer_Args
  static constexpr int kFunction = 70;
  Head head;
  Buffer* src;
  Layout* host_layout;
  void* dst;
  size_t dst_size;
  Event* event;
};

/// A struct with zeros after it, which its stated size includes. A plug-in refuses a struct that is
/// shorter than its own, and takes zero as the default of a field that it has added.
template <typename Struct>
struct Padded {
  static constexpr size_t kRoomToGrow = 256;

  explicit Padded(const Struct& given = {}) : fields(given) { fields.head = {sizeof(*this)}; }

  Struct fields;
  std::array<std::byte, kRoomToGrow> zeros{};
};

}  // namespace tahr::backend::xla::abi
