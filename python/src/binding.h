#pragma once

#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/shared_ptr.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>
#include <tahr/core/config.h>
#include <tahr/core/tensor.h>

#include <string>

// The module tahr._native. Settings reach it as JSON, and python/tahr/_native.pyi lists it.

namespace tahr::python {

namespace nb = nanobind;

using GivenArray = nb::ndarray<nb::ro, nb::c_contig, nb::device::cpu>;
using NumpyArray = nb::ndarray<nb::numpy>;
using WithoutGil = nb::call_guard<nb::gil_scoped_release>;

/// When Python has no callback for each step, it is still called this often, for its progress bar
/// and its signals.
inline constexpr double kSecondsBetweenCallsOfPython = 0.05;

/// A tensor that shares the array's elements, and keeps the array alive.
Tensor view_of(const GivenArray& array);

/// Copies a tensor as float32, unless it is Int32.
NumpyArray copy_to_numpy(const Tensor& tensor);
std::vector<NumpyArray> copy_to_numpy(const std::vector<Tensor>& tensors);

/// Parses settings without origins, which would name a text that the user never sees.
Config parse(const std::string& json);

void bind_variables(nb::module_& module);
void bind_live_models(nb::module_& module);
void bind_scoring(nb::module_& module);
void bind_training(nb::module_& module);
void bind_saved_models(nb::module_& module);

}  // namespace tahr::python
