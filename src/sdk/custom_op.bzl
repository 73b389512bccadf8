def custom_op_library(name, srcs = [], deps = [], copts = [], **arguments):
    """A shared library for `tf.load_op_library`. `name` ends in `.so`."""
    framework = [Label("//:tensorflow")]
    plain_c = [source for source in srcs if source.endswith(".c")]
    others = [source for source in srcs if source not in plain_c]

    # A target has one list of options, so C sources get a target of their own.
    cc_library(
        name = name + ".c",
        srcs = plain_c + [source for source in others if source.endswith(".h")],
        copts = COPTS + copts,
        deps = deps + framework,
        alwayslink = True,
        linkstatic = True,
    )
    cc_binary(
        name = name,
        srcs = others,
        copts = COPTS + CXXOPTS + copts,
        deps = deps + framework + [name + ".c"],
        linkshared = True,
        **arguments
    )
