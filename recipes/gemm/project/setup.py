"""Builds the extension for the backend in GEMM_BACKEND, with the BLAS in GEMM_BLAS."""

import configparser
import os

from setuptools import Extension, setup

backend = os.environ.get("GEMM_BACKEND", "cpu")
blas = os.environ.get("GEMM_BLAS", "none")
site = configparser.ConfigParser()
site.read("site.cfg")

libraries = {"mkl": ["mkl_rt"], "openblas": ["openblas"], "none": ["dl"] if backend == "gpu" else []}
extension = Extension(
    "gemm._core",
    sources=["module.c", f"{backend}.c"],
    define_macros=[("BACKEND", f'"{backend}"'), (f"BLAS_{blas.upper()}", "1")],
    include_dirs=[site["blas"]["include"]],
    library_dirs=[site["blas"]["lib"]],
    libraries=libraries[blas],
)
setup(ext_modules=[extension], exclude_package_data={} if backend == "gpu" else {"gemm": ["*.ptx"]})
