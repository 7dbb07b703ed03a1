#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <vector>

#include "core/fail.h"
#include "formats/hdf5/hdf5_file.h"
#include "formats/hdf5/hdf5_handle.h"

namespace tahr::formats {
namespace {

/// The memory that HDF5 writes into. It is ours, so it outlives the file and needs no copying out.
struct Image {
  Image() = default;
  Image(const Image&) = delete;
  Image& operator=(const Image&) = delete;
  ~Image() { std::free(bytes); }

  static void* resize(void* self, size_t size) {
    Image& image = *static_cast<Image*>(self);
    void* moved = std::realloc(image.bytes, size);
    if (moved != nullptr) image.bytes = moved;
    return moved;
  }

  H5FD_file_image_callbacks_t callbacks() {
    using Op = H5FD_file_image_op_t;
    return {.image_malloc = [](size_t size, Op, void* self) { return resize(self, size); },
            .image_memcpy = [](void* to, const void* from, size_t size, Op,
                               void*) { return std::memcpy(to, from, size); },
            .image_realloc = [](void*, size_t size, Op, void* self) { return resize(self, size); },
            .image_free = [](void*, Op, void*) -> herr_t { return 0; },
            .udata_copy = [](void* self) { return self; },
            .udata_free = [](void*) -> herr_t { return 0; },
            .udata = this};
  }

  void* bytes = nullptr;
};

template <typename Result>
Result checked(Result result) {
  if (result < 0) fail("HDF5 could not write the weights; memory may have run out");
  return result;
}

Hdf5Handle without_times(hid_t property_class) {
  Hdf5Handle properties(H5Pcreate(property_class));
  H5Pset_obj_track_times(properties, false);
  return properties;
}

}  // namespace

class Hdf5Writer::Impl {
 public:
  Impl() {
    constexpr size_t kGrowth = size_t{1} << 20;
    const Hdf5Handle access(H5Pcreate(H5P_FILE_ACCESS));
    H5FD_file_image_callbacks_t callbacks = image.callbacks();
    checked(H5Pset_fapl_core(access, kGrowth, /*backing_store=*/false));
    checked(H5Pset_file_image_callbacks(access, &callbacks));
    // Unused ends of shared blocks would be left in the file.
    H5Pset_meta_block_size(access, 0);
    H5Pset_small_data_block_size(access, 0);
    const std::string unique = fmt::format("/dev/null/{}", static_cast<const void*>(this));
    file = Hdf5Handle(
        checked(H5Fcreate(unique.c_str(), H5F_ACC_TRUNC, without_times(H5P_FILE_CREATE), access)));
  }

  /// Makes each group that comes before a '/' of `path`.
  void make_groups(const std::string& path) {
    for (size_t end = path.find('/'); end != std::string::npos; end = path.find('/', end + 1)) {
      const std::string group = path.substr(0, end);
      if (!groups_.insert(group).second) continue;
      const Hdf5Handle made(checked(H5Gcreate2(file, group.c_str(), H5P_DEFAULT,
                                               without_times(H5P_GROUP_CREATE), H5P_DEFAULT)));
    }
  }

  void write_attribute(const std::string& group, const char* name, hid_t type, hid_t space,
                       const void* values) {
    if (!group.empty()) make_groups(group + "/");
    const Hdf5Handle stored(checked(H5Acreate_by_name(
        file, ("/" + group).c_str(), name, type, space, H5P_DEFAULT, H5P_DEFAULT, H5P_DEFAULT)));
    checked(H5Awrite(stored, type, values));
  }

  Hdf5Silence silence;
  Image image;
  Hdf5Handle file;

 private:
  std::set<std::string> groups_;
};

Hdf5Writer::Hdf5Writer() : impl_(std::make_unique<Impl>()) {}

Hdf5Writer::~Hdf5Writer() = default;

void Hdf5Writer::write(const std::string& path, const Tensor& array) {
  impl_->make_groups(path);
  const std::vector<hsize_t> lengths(array.shape().begin(), array.shape().end());
  const Hdf5Handle space(lengths.empty()
                             ? H5Screate(H5S_SCALAR)
                             : H5Screate_simple(lengths.size(), lengths.data(), nullptr));
  const hid_t type = native_type(array.dtype());
  const Hdf5Handle stored(checked(H5Dcreate2(impl_->file, path.c_str(), type, space, H5P_DEFAULT,
                                             without_times(H5P_DATASET_CREATE), H5P_DEFAULT)));
  checked(H5Dwrite(stored, type, H5S_ALL, H5S_ALL, H5P_DEFAULT, array.data()));
}

void Hdf5Writer::write_text(const std::string& group, const char* attribute,
                            const std::string& text) {
  const Hdf5Handle type(H5Tcopy(H5T_C_S1));
  H5Tset_size(type, H5T_VARIABLE);
  H5Tset_cset(type, H5T_CSET_UTF8);
  const char* characters = text.c_str();
  impl_->write_attribute(group, attribute, type, Hdf5Handle(H5Screate(H5S_SCALAR)),
                         static_cast<const void*>(&characters));
}

void Hdf5Writer::write_texts(const std::string& group, const char* attribute,
                             const std::vector<std::string>& texts) {
  size_t length = 1;
  for (const std::string& text : texts) length = std::max(length, text.size());
  std::string padded;
  for (const std::string& text : texts) padded.append(text).append(length - text.size(), '\0');
  const Hdf5Handle type(H5Tcopy(H5T_C_S1));
  H5Tset_size(type, length);
  H5Tset_strpad(type, H5T_STR_NULLPAD);
  const hsize_t count = texts.size();
  impl_->write_attribute(group, attribute, type, Hdf5Handle(H5Screate_simple(1, &count, nullptr)),
                         padded.data());
}

std::string_view Hdf5Writer::finish() {
  checked(H5Fflush(impl_->file, H5F_SCOPE_LOCAL));
  const auto size = static_cast<size_t>(checked(H5Fget_file_image(impl_->file, nullptr, 0)));
  impl_->file = Hdf5Handle();
  return {static_cast<const char*>(impl_->image.bytes), size};
}

}  // namespace tahr::formats
