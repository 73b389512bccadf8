"""The `sh_binary` for offline builds with Bazel 8 and later, whose test rules depend on one."""

def _link_script(ctx):
    [script] = ctx.files.srcs
    output = ctx.actions.declare_file(ctx.label.name)
    ctx.actions.symlink(output = output, target_file = script, is_executable = True)
    return DefaultInfo(executable = output)

sh_binary = rule(_link_script, attrs = {"srcs": attr.label_list(allow_files = True)}, executable = True)
