// The library's own bindings, over the CUDA backend alone.
#include <pybind11/pybind11.h>

#include "common/backend.h"
#include "scheduler.h"

// The library's module also needs the CPU kernels. Here it is an unused function that names none.
#pragma push_macro("PYBIND11_MODULE")
#undef PYBIND11_MODULE
#define PYBIND11_MODULE(name, module) inline void define_whole_core(pybind11::module_& module)
#define FAIRSEL_SOURCE_HASH ""
#define Cpu Cuda
#include "module.cpp"
#pragma pop_macro("PYBIND11_MODULE")

PYBIND11_MODULE(_cuda_on_host, module) {
  fairsel::bind_backend<fairsel::Cuda>(module);
  module.def("_take_work", stand_in::take_work);
}
