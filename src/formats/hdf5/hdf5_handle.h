#pragma once

#include <hdf5.h>
#include <tahr/core/tensor.h>

#include <utility>

namespace tahr::formats {

/// Owns one of HDF5's identifiers, which is negative if the call that gave it failed.
class Hdf5Handle {
 public:
  explicit Hdf5Handle(hid_t id = H5I_INVALID_HID) : id_(id) {}
  Hdf5Handle(Hdf5Handle&& other) noexcept : id_(std::exchange(other.id_, H5I_INVALID_HID)) {}
  Hdf5Handle& operator=(Hdf5Handle&& other) noexcept {
    std::swap(id_, other.id_);
    return *this;
  }
  ~Hdf5Handle() {
    if (id_ >= 0) H5Idec_ref(id_);
  }

  operator hid_t() const { return id_; }

 private:
  hid_t id_;
};

/// Keeps HDF5 from printing its error stack while this object lives: Tahr reports errors itself.
class Hdf5Silence {
 public:
  Hdf5Silence() {
    H5dont_atexit();  // HDF5's clean-up complains about objects that a damaged file left open.
    H5Eget_auto2(H5E_DEFAULT, &printer_, &printer_data_);
    H5Eset_auto2(H5E_DEFAULT, nullptr, nullptr);
  }
  Hdf5Silence(const Hdf5Silence&) = delete;
  Hdf5Silence& operator=(const Hdf5Silence&) = delete;
  ~Hdf5Silence() { H5Eset_auto2(H5E_DEFAULT, printer_, printer_data_); }

 private:
  H5E_auto2_t printer_ = nullptr;
  void* printer_data_ = nullptr;
};

inline hid_t native_type(DType dtype) {
  switch (dtype) {
    case DType::UInt8: return H5T_NATIVE_UINT8;
    case DType::Int32: return H5T_NATIVE_INT32;
    case DType::Int64: return H5T_NATIVE_INT64;
    case DType::Float32: return H5T_NATIVE_FLOAT;
    case DType::Float64: break;
  }
  return H5T_NATIVE_DOUBLE;
}

}  // namespace tahr::formats
