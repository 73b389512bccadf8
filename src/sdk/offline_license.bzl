"""The `license` for offline builds. Most modules declare one, and it affects no output."""

def license(name, **_arguments):
    native.filegroup(name = name, applicable_licenses = [], visibility = ["//visibility:public"])
