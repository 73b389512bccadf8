load("@tensorflow//:build_defs.bzl", "custom_op_library")

custom_op_library(
    name = "square.so",
    srcs = ["square.cc"],
)
