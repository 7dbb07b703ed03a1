#include <algorithm>
#include <array>
#include <vector>

#include "core/fail.h"
#include "formats/hdf5/hdf5_file.h"
#include "formats/hdf5/hdf5_handle.h"
#include "formats/hdf5/hdf5_strings.h"

namespace tahr::formats {
namespace {

constexpr int kDeepestGroup = 150;
constexpr size_t kMostObjects = 100'000;

/// Has HDF5 read the image where it lies, instead of copying it twice.
H5FD_file_image_callbacks_t borrow(std::string_view image) {
  using Op = H5FD_file_image_op_t;
  return {.image_malloc = [](size_t, Op, void* bytes) { return bytes; },
          .image_memcpy = [](void* to, const void*, size_t, Op, void*) { return to; },
          .image_realloc = [](void*, size_t, Op, void*) -> void* { return nullptr; },
          .image_free = [](void*, Op, void*) -> herr_t { return 0; },
          .udata_copy = [](void* bytes) { return bytes; },
          .udata_free = [](void*) -> herr_t { return 0; },
          .udata = const_cast<char*>(image.data())};
}

struct Link {
  std::string name;
  bool hard;
};

herr_t add_link(hid_t /*group*/, const char* name, const H5L_info_t* info, void* list) noexcept {
  auto& links = *static_cast<std::vector<Link>*>(list);
  links.push_back({name, info->type == H5L_TYPE_HARD});
  return links.size() > kMostObjects ? -1 : 0;
}

/// NumPy's float16.
Hdf5Handle half_type() {
  Hdf5Handle type(H5Tcopy(H5T_IEEE_F32LE));
  H5Tset_fields(type, /*spos=*/15, /*epos=*/10, /*esize=*/5, /*mpos=*/0, /*msize=*/10);
  H5Tset_size(type, 2);
  H5Tset_ebias(type, 15);
  return type;
}

/// HDF5 would convert any layout of bits that a file describes, and not always safely.
bool is_ordinary_number(hid_t type) {
  const std::array ordinary = {H5T_IEEE_F32LE, H5T_IEEE_F32BE, H5T_IEEE_F64LE, H5T_IEEE_F64BE,
                               H5T_STD_I32LE,  H5T_STD_I32BE,  H5T_STD_I64LE,  H5T_STD_I64BE,
                               H5T_STD_U32LE,  H5T_STD_U64LE};
  return std::ranges::any_of(ordinary, [&](hid_t known) { return H5Tequal(type, known) > 0; }) ||
         H5Tequal(type, half_type()) > 0;
}

/// Any other filter would be looked for among the machine's plug-ins.
bool has_only_built_in_filters(hid_t creation) {
  for (int i = 0; i < H5Pget_nfilters(creation); ++i) {
    const H5Z_filter_t id =
        H5Pget_filter2(creation, i, nullptr, nullptr, nullptr, 0, nullptr, nullptr);
    if (id != H5Z_FILTER_DEFLATE && id != H5Z_FILTER_SHUFFLE && id != H5Z_FILTER_FLETCHER32) {
      return false;
    }
  }
  return true;
}

}  // namespace

class Hdf5Reader::Impl {
 public:
  Impl(std::string_view image, std::string file_name) : name(std::move(file_name)), bytes(image) {
    if (!is_hdf5(image)) reject("{}: not an HDF5 file", name);
    const Hdf5Handle access(H5Pcreate(H5P_FILE_ACCESS));
    H5FD_file_image_callbacks_t callbacks = borrow(image);
    H5Pset_fapl_core(access, image.size(), /*backing_store=*/false);
    H5Pset_file_image_callbacks(access, &callbacks);
    H5Pset_file_image(access, callbacks.udata, image.size());
    // HDF5 wants a name that no other open file has, and no file on disk can have this one.
    const std::string unique = fmt::format("/dev/null/{}", static_cast<const void*>(this));
    file = Hdf5Handle(H5Fopen(unique.c_str(), H5F_ACC_RDONLY, access));
    check(file >= 0);
    list(file, "", 0);
  }

  void check(bool fine) const {
    if (!fine) reject("{}: the HDF5 file is cut off or damaged", name);
  }

  Hdf5Handle open(const std::string& path) const {
    if (!arrays.contains(path)) reject("{}: there is no array '{}'", name, path);
    Hdf5Handle array(H5Dopen2(file, path.c_str(), H5P_DEFAULT));
    check(array >= 0);
    return array;
  }

  Shape checked_shape(hid_t array, const std::string& path) const {
    const Hdf5Handle space(H5Dget_space(array));
    const Hdf5Handle type(H5Dget_type(array));
    const Hdf5Handle creation(H5Dget_create_plist(array));
    check(space >= 0 && type >= 0 && creation >= 0);
    if (!is_ordinary_number(type)) {
      reject("{}: '{}' does not hold ordinary numbers", name, path);
    }
    const H5D_layout_t layout = H5Pget_layout(creation);
    if (layout == H5D_VIRTUAL || H5Pget_external_count(creation) != 0) {
      reject("{}: '{}' is stored in another file, which is not followed", name, path);
    }
    if (!has_only_built_in_filters(creation)) {
      reject("{}: '{}' is compressed in a way that is not supported; gzip is", name, path);
    }

    std::array<hsize_t, H5S_MAX_RANK> lengths = {};
    const int rank = H5Sget_simple_extent_dims(space, lengths.data(), nullptr);
    check(rank >= 0 && H5Sget_simple_extent_type(space) != H5S_NULL);
    Shape shape(lengths.begin(), lengths.begin() + rank);
    const auto bytes_of = [&] {
      auto total = static_cast<double>(H5Tget_size(type));
      for (int axis = 0; axis < rank; ++axis) total *= static_cast<double>(lengths[axis]);
      return total;
    };
    double claimed = bytes_of();
    if (layout == H5D_CHUNKED) {
      check(H5Pget_chunk(creation, H5S_MAX_RANK, lengths.data()) == rank);
      claimed = std::max(claimed, bytes_of());
    }
    constexpr double kBestDeflate = 1032;
    const double ratio = H5Pget_nfilters(creation) > 0 ? kBestDeflate : 1;
    const auto stored = static_cast<double>(H5Dget_storage_size(array));
    if (stored > static_cast<double>(bytes.size()) || claimed > stored * ratio) {
      reject("{}: '{}' claims the shape {}, but the file does not hold that much", name, path,
             to_string(shape));
    }
    return shape;
  }

  Hdf5Silence silence;
  std::string name;
  std::string_view bytes;
  Hdf5Handle file;
  std::set<std::string> arrays;
  std::set<std::string> groups;

 private:
  void list(hid_t group, const std::string& prefix, int depth) {
    std::vector<Link> links;
    check(H5Literate(group, H5_INDEX_NAME, H5_ITER_NATIVE, nullptr, add_link, &links) >= 0);
    for (const auto& [link, hard] : links) {
      // A name that is a path could lead through a link that has not been looked at.
      check(link.find('/') == std::string::npos &&
            std::ranges::none_of(link, [](unsigned char c) { return c < ' '; }));
      const std::string path = prefix + link;
      if (!hard) reject("{}: '{}' is a link to another place, which is not followed", name, path);
      if (depth >= kDeepestGroup || ++objects_ > kMostObjects) {
        reject("{}: a file may have {} objects, nested {} deep", name, kMostObjects, kDeepestGroup);
      }
      const Hdf5Handle object(H5Oopen(group, link.c_str(), H5P_DEFAULT));
      check(object >= 0);
      if (H5Iget_type(object) == H5I_DATASET) arrays.insert(path);
      if (H5Iget_type(object) == H5I_GROUP) {
        groups.insert(path);
        list(object, path + "/", depth + 1);
      }
    }
  }

  size_t objects_ = 0;
};

bool is_hdf5(std::string_view head) { return head.starts_with("\x89HDF\r\n\x1a\n"); }

Hdf5Reader::Hdf5Reader(std::string_view image, std::string name)
    : impl_(std::make_unique<Impl>(image, std::move(name))) {}

Hdf5Reader::~Hdf5Reader() = default;

const std::string& Hdf5Reader::name() const { return impl_->name; }

const std::set<std::string>& Hdf5Reader::arrays() const { return impl_->arrays; }

const std::set<std::string>& Hdf5Reader::groups() const { return impl_->groups; }

bool Hdf5Reader::has_group(const std::string& path) const { return impl_->groups.contains(path); }

Shape Hdf5Reader::shape(const std::string& path) const {
  return impl_->checked_shape(impl_->open(path), path);
}

Tensor Hdf5Reader::read(const std::string& path, DType dtype) const {
  const Hdf5Handle array = impl_->open(path);
  Tensor values(dtype, impl_->checked_shape(array, path));
  impl_->check(H5Dread(array, native_type(dtype), H5S_ALL, H5S_ALL, H5P_DEFAULT, values.data()) >=
               0);
  return values;
}

std::vector<std::string> Hdf5Reader::texts(const std::string& group,
                                           const std::string& attribute) const {
  if (!group.empty() && !has_group(group)) return {};
  const Hdf5Handle owner(H5Gopen2(impl_->file, ("/" + group).c_str(), H5P_DEFAULT));
  const htri_t exists = H5Aexists(owner, attribute.c_str());
  impl_->check(exists >= 0);
  if (exists == 0) return {};
  const Hdf5Handle opened(H5Aopen(owner, attribute.c_str(), H5P_DEFAULT));
  impl_->check(opened >= 0);
  std::optional<std::vector<std::string>> strings = read_strings(opened, impl_->bytes);
  impl_->check(strings.has_value());
  return std::move(*strings);
}

std::string Hdf5Reader::text(const std::string& group, const std::string& attribute) const {
  std::vector<std::string> all = texts(group, attribute);
  return all.empty() ? "" : std::move(all[0]);
}

}  // namespace tahr::formats
