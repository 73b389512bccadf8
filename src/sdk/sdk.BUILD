load(":build_defs.bzl", "HEADERS", "LIBRARIES", "LINKOPTS", "NAME")
load(":cc_rules.bzl", "cc_library")

package(default_visibility = ["//visibility:public"])

cc_library(
    name = "headers",
    hdrs = glob(["config/*.h"] + HEADERS, allow_empty = True),
    includes = ["config"] + (["include"] if HEADERS else []),
)

cc_library(
    name = "libraries",
    srcs = LIBRARIES,
    linkopts = LINKOPTS,
)

cc_library(
    name = NAME,
    deps = [":headers", ":libraries"],
)
