#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

#include <norms.hpp>

PYBIND11_MODULE(norms, module) {
    module.attr("backend") = norms::backend;
    module.def("compute_norms", norms::compute_norms);
}
