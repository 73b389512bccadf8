"""The C and C++ rules for offline builds with Bazel 8 and later, whose own rules need `rules_cc`.

They link every `cc_library` statically. Bazel reports an attribute that is not declared here as an error.
"""

_TOOLCHAIN_TYPE = "@bazel_tools//tools/cpp:toolchain_type"
_C_EXTENSIONS = ["c", "s", "S"]
_CXX_EXTENSIONS = ["cc", "cpp", "cxx", "c++", "C"]
_HEADER_EXTENSIONS = ["h", "hh", "hpp", "hxx", "h++", "H", "inc", "inl", "ipp", "tcc"]

_LibraryInfo = provider(
    "What a target passes to its dependents. Each field is a depset.",
    fields = ["headers", "defines", "include_flags", "link_inputs", "link_flags", "shared_libraries"],
)

def _create_toolchain(ctx):
    return platform_common.ToolchainInfo(**json.decode(ctx.attr.settings))

_toolchain = rule(_create_toolchain, attrs = {"settings": attr.string()})

def cc_toolchain_config(name, **settings):
    _toolchain(name = name, settings = json.encode(settings))

def cc_toolchain(name, toolchain_config, **_files):
    native.alias(name = name, actual = toolchain_config)

def _unescape(toolchain_flags):
    return [flag.replace("%%", "%") for flag in toolchain_flags]

def _expand_options(ctx, attribute):
    expanded = [ctx.expand_make_variables(attribute, option, {}) for option in getattr(ctx.attr, attribute)]
    return [word for option in expanded for word in ctx.tokenize(option)]

def _is_shared_library(file):
    return file.extension == "so" or ".so." in file.basename

def _merge(ctx, field, direct):
    transitive = [getattr(dependency[_LibraryInfo], field) for dependency in ctx.attr.deps]
    return depset(direct, transitive = transitive, order = "topological")

def _list_include_flags(ctx):
    flags = []
    for root in [".", ctx.bin_dir.path]:
        repository = "/".join([root, ctx.label.workspace_root])
        flags.append("-iquote" + repository)
        flags.extend(["-I" + "/".join([repository, ctx.label.package, path]) for path in ctx.attr.includes])
    return flags

def _compile(ctx, source, headers, flags):
    toolchain = ctx.toolchains[_TOOLCHAIN_TYPE]
    options = ctx.fragments.cpp
    arguments = toolchain.compile_flags + getattr(toolchain, ctx.var["COMPILATION_MODE"] + "_compile_flags", [])
    arguments = _unescape(arguments) + ["-fPIC"]
    if source.extension in _CXX_EXTENSIONS:
        arguments += _unescape(toolchain.cxx_flags) + flags + options.copts + options.cxxopts
        arguments += _expand_options(ctx, "copts") + _expand_options(ctx, "cxxopts")
    else:
        arguments += flags + options.copts + options.conlyopts
        arguments += _expand_options(ctx, "copts") + _expand_options(ctx, "conlyopts")
    output = ctx.actions.declare_file("_objs/{}/{}.o".format(ctx.label.name, source.path))
    arguments += toolchain.unfiltered_compile_flags + ["-frandom-seed=" + output.path]
    ctx.actions.run(
        executable = toolchain.tool_paths["gcc"],
        arguments = arguments + ["-c", source.path, "-o", output.path],
        inputs = depset([source], transitive = [headers]),
        outputs = [output],
        mnemonic = "CppCompile",
        # Keeps the path of Bazel's sandbox out of the debug information.
        env = {"PWD": "/proc/self/cwd"},
        use_default_shell_env = True,
    )
    return output

def _compile_sources(ctx, public_headers):
    """Returns the object files, and the fields of `_LibraryInfo` that are for compiling."""
    if not ctx.attr.linkstatic or ctx.features:
        fail("`linkstatic = False` and `features` need the real `rules_cc`, which `--config=offline` replaces")
    private_headers = [file for file in ctx.files.srcs if file.extension in _HEADER_EXTENSIONS]
    headers = _merge(ctx, "headers", public_headers + private_headers)
    defines = _merge(ctx, "defines", _expand_options(ctx, "defines"))
    include_flags = _merge(ctx, "include_flags", _list_include_flags(ctx))
    macros = defines.to_list() + _expand_options(ctx, "local_defines")
    flags = ["-D" + macro for macro in macros] + include_flags.to_list()
    objects = []
    for source in ctx.files.srcs:
        if source.extension in _C_EXTENSIONS + _CXX_EXTENSIONS:
            objects.append(_compile(ctx, source, headers, flags))
        elif source.extension == "o":
            objects.append(source)
        elif source.extension not in _HEADER_EXTENSIONS + ["a"] and not _is_shared_library(source):
            fail("`srcs`: expected a source, a header or a library, actual", source.short_path)
    return objects, dict(headers = headers, defines = defines, include_flags = include_flags)

def _collect_link_fields(ctx, files, alwayslink):
    """Returns the fields of `_LibraryInfo` that are for linking. `files` are this target's own outputs."""
    files = files + [file for file in ctx.files.srcs if file.extension == "a"]
    flags = [file.path for file in files]
    if alwayslink:
        flags = ["-Wl,--whole-archive"] + flags + ["-Wl,--no-whole-archive"]
    shared_libraries = [file for file in ctx.files.srcs if _is_shared_library(file)]
    flags += ["-l:" + file.basename for file in shared_libraries] + _expand_options(ctx, "linkopts")
    return dict(
        link_inputs = _merge(ctx, "link_inputs", files),
        # A depset removes duplicates, so the flags of one target are one item.
        link_flags = _merge(ctx, "link_flags", [tuple(flags)]),
        shared_libraries = _merge(ctx, "shared_libraries", shared_libraries),
    )

def _collect_runfiles(ctx, files):
    transitive = [target[DefaultInfo].default_runfiles for target in ctx.attr.deps + ctx.attr.data]
    return ctx.runfiles(files + ctx.files.data).merge_all(transitive)

def _build_library(ctx):
    objects, compile_fields = _compile_sources(ctx, ctx.files.hdrs + ctx.files.textual_hdrs)
    archives = []
    if objects:
        archives.append(ctx.actions.declare_file("lib{}.a".format(ctx.label.name)))
        ctx.actions.run(
            executable = ctx.toolchains[_TOOLCHAIN_TYPE].tool_paths["ar"],
            arguments = ["qcsD"] + [file.path for file in archives + objects],
            inputs = objects,
            outputs = archives,
            mnemonic = "CppArchive",
        )
    return [
        DefaultInfo(files = depset(archives), runfiles = _collect_runfiles(ctx, [])),
        _LibraryInfo(**(compile_fields | _collect_link_fields(ctx, archives, ctx.attr.alwayslink))),
    ]

def _build_binary(ctx):
    toolchain = ctx.toolchains[_TOOLCHAIN_TYPE]
    objects, _ = _compile_sources(ctx, [])
    fields = _collect_link_fields(ctx, objects, False)
    name = ctx.label.name
    if ctx.attr.linkshared and not name.endswith(".so") and ".so." not in name:
        name = "lib{}.so".format(name)
    output = ctx.actions.declare_file(name)
    arguments = ["-o", output.path] + (["-shared"] if ctx.attr.linkshared else [])

    # The binary finds shared libraries through symlinks. Packaging removes an RPATH entry with this name.
    directory = "_solib_" + output.basename
    symlinks = []
    for library in fields["shared_libraries"].to_list():
        symlinks.append(ctx.actions.declare_file(directory + "/" + library.basename, sibling = output))
        ctx.actions.symlink(output = symlinks[-1], target_file = library)
    if symlinks:
        arguments += ["-L" + symlinks[0].dirname, "-Wl,-rpath,$ORIGIN/" + directory]
    arguments += [flag for flags in fields["link_flags"].to_list() for flag in flags]
    ctx.actions.run(
        executable = toolchain.tool_paths["gcc"],
        arguments = _unescape(toolchain.link_flags) + arguments + ctx.fragments.cpp.linkopts + toolchain.link_libs,
        inputs = depset(symlinks, transitive = [fields["link_inputs"]]),
        outputs = [output],
        mnemonic = "CppLink",
        use_default_shell_env = True,
    )
    return DefaultInfo(executable = output, runfiles = _collect_runfiles(ctx, symlinks))

def _create_rule(implementation, attributes, **arguments):
    common = {
        "srcs": attr.label_list(allow_files = True),
        "data": attr.label_list(allow_files = True),
        "deps": attr.label_list(providers = [_LibraryInfo]),
        "linkstatic": attr.bool(default = True),
    }
    for name in ["conlyopts", "copts", "cxxopts", "defines", "includes", "linkopts", "local_defines"]:
        common[name] = attr.string_list()
    toolchains = [_TOOLCHAIN_TYPE]
    return rule(implementation, attrs = common | attributes, fragments = ["cpp"], toolchains = toolchains, **arguments)

cc_library = _create_rule(_build_library, {
    "alwayslink": attr.bool(),
    "hdrs": attr.label_list(allow_files = True),
    "textual_hdrs": attr.label_list(allow_files = True),
})
cc_binary = _create_rule(_build_binary, {"linkshared": attr.bool()}, executable = True)
cc_test = _create_rule(_build_binary, {"linkshared": attr.bool()}, test = True)
