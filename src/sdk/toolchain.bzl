"""Declares a conda compiler as a toolchain, with its platform."""

load("@bazel_tools//tools/cpp:unix_cc_toolchain_config.bzl", "cc_toolchain_config")
load(":cc_rules.bzl", "cc_toolchain")

def conda_toolchain(name, cpu, compiler, tools, include_roots, constraints, **flags):
    paths = {tool: tools + tool for tool in ["ar", "cpp", "dwp", "gcov", "ld", "nm", "objcopy", "objdump", "strip"]}
    cc_toolchain_config(
        name = name + "_config",
        cpu = cpu,
        compiler = "clang" if "clang" in compiler.rpartition("/")[2] else "gcc",
        toolchain_identifier = "conda_" + name,
        host_system_name = "conda",
        target_system_name = "conda",
        target_libc = "glibc",
        abi_version = "conda",
        abi_libc_version = "conda",
        tool_paths = dict(paths, gcc = compiler, **{"llvm-cov": tools + "gcov"}),
        cxx_builtin_include_directories = include_roots,
        opt_compile_flags = ["-O2", "-DNDEBUG"],
        dbg_compile_flags = ["-g"],
        unfiltered_compile_flags = ["-fno-canonical-system-headers"] if "clang" not in compiler else [],
        **flags
    )
    native.filegroup(name = name + "_files")
    kinds = ["all", "ar", "as", "compiler", "dwp", "linker", "objcopy", "strip"]
    cc_toolchain(
        name = name + "_cc",
        toolchain_config = name + "_config",
        **{kind + "_files": name + "_files" for kind in kinds}
    )
    native.cc_toolchain_suite(name = name + "_suite", toolchains = {cpu: name + "_cc"})
    native.platform(name = name, constraint_values = constraints)
    native.toolchain(
        name = name + "_toolchain",
        toolchain = name + "_cc",
        toolchain_type = "@bazel_tools//tools/cpp:toolchain_type",
        target_compatible_with = constraints,
    )
