// Reads torch's tensors with no torch header, through the C interface that the DLPack standard
// gives every array library. Checking a tensor here takes a twentieth of the time that it takes
// Python.
#pragma once

#include <pybind11/pybind11.h>

#include <algorithm>
#include <initializer_list>
#include <optional>

#include "common/scalars.h"

namespace fairsel {

namespace py = pybind11;

// The layouts of DLTensor and DLPackExchangeAPI in version 1 of the standard.
struct TensorView {
  void* data;
  int32_t device_type, device_index;
  int32_t dimensions;
  uint8_t kind, bits;
  uint16_t lanes;
  const int64_t* shape;
  const int64_t* strides;
  uint64_t byte_offset;

  bool on_host() const { return device_type == 1; }

  std::optional<Dtype> dtype() const {
    constexpr int kInteger = 0, kFloat = 2, kBrainFloat = 4;
    if (kind == kInteger && bits == 64) return Dtype::kInt64;
    if (kind == kBrainFloat) return Dtype::kBFloat16;
    if (kind != kFloat) return std::nullopt;
    return bits == 64 ? Dtype::kFloat64 : bits == 32 ? Dtype::kFloat32 : Dtype::kFloat16;
  }

  bool is_contiguous() const {
    int64_t step = 1;
    for (int axis = dimensions - 1; strides && axis >= 0; step *= shape[axis--]) {
      if (shape[axis] != 1 && strides[axis] != step) return false;
    }
    return true;
  }
};

struct Exchange {
  uint32_t major_version, minor_version;
  void *earlier_version, *unused[3];
  int (*view)(void* tensor, TensorView* out);
};

// Takes ordinary contiguous tensors, all on the device of the first. Any other clears `usable`.
class TensorReader {
 public:
  // `torch` is TORCH of fairsel_fast/ops/sufficiency_eager.py.
  explicit TensorReader(const py::tuple& torch)
      : tensor_type_(torch[1].ptr()), parameter_type_(torch[2].ptr()), empty_like_(torch[3].ptr()) {
    if (PyCapsule_IsValid(torch[0].ptr(), kCapsule)) {
      exchange_ = static_cast<const Exchange*>(PyCapsule_GetPointer(torch[0].ptr(), kCapsule));
    }
    usable = exchange_ && exchange_->major_version == 1 && exchange_->view;
  }

  bool usable;

  TensorView view(py::handle tensor, int dimensions) {
    // A subclass may want to intercept the op.
    const auto* type = reinterpret_cast<PyObject*>(Py_TYPE(tensor.ptr()));
    TensorView found{};
    usable = usable && (type == tensor_type_ || type == parameter_type_);
    if (usable && exchange_->view(tensor.ptr(), &found) != 0) {
      PyErr_Clear();
      usable = false;
    }
    if (!first_) first_ = found;
    usable = usable && found.data && found.dimensions == dimensions && found.is_contiguous() &&
             found.dtype() && found.device_type == first_->device_type &&
             found.device_index == first_->device_index;
    if (usable) found.data = static_cast<char*>(found.data) + found.byte_offset;
    return found;
  }

  // Null for None.
  template <typename T = void>
  T* data(py::handle tensor, Dtype dtype, std::initializer_list<int64_t> shape) {
    if (tensor.is_none()) return nullptr;
    const TensorView found = view(tensor, shape.size());
    usable =
        usable && found.dtype() == dtype && std::equal(shape.begin(), shape.end(), found.shape);
    return static_cast<T*>(found.data);
  }

  py::object empty_like(py::handle tensor) const { return py::handle(empty_like_)(tensor); }

 private:
  static constexpr char kCapsule[] = "dlpack_exchange_api";
  const Exchange* exchange_ = nullptr;
  PyObject *tensor_type_, *parameter_type_, *empty_like_;
  std::optional<TensorView> first_;
};

}  // namespace fairsel
