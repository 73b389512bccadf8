"""Makes the build platform's Python report the target's configuration, so that build backends compile for it."""

from __future__ import annotations

import glob
import os
import platform
import re
import runpy
import sys
import sysconfig


def configure_target(architecture: str, prefix: str, build_site_packages: str) -> None:
    # Compiled modules must come from the build platform's packages.
    if build_site_packages not in sys.path:
        host_indexes = [index for index, path in enumerate(sys.path) if path.startswith(prefix)]
        sys.path.insert(host_indexes[0] if host_indexes else len(sys.path), build_site_packages)

    stdlib_directory = os.path.dirname(os.path.dirname(__file__))
    config_modules = sorted(glob.glob(os.path.join(glob.escape(stdlib_directory), "_sysconfigdata_*linux_*.py")))
    variables = sysconfig.get_config_vars()
    variables.update(runpy.run_path(config_modules[0])["build_time_vars"])
    # That directory has the target's `ld`, which cannot run here.
    for name, value in variables.items():
        if isinstance(value, str):
            variables[name] = re.sub(r" -B \S+compiler_compat", "", value)
    variables.update(installed_base=prefix, installed_platbase=prefix)

    # setuptools reads the module again, by the name that it has on the build platform.
    for name, module in sys.modules.items():
        if name.startswith("_sysconfigdata_"):
            module.build_time_vars.update(variables)

    sysconfig.get_platform = lambda: "linux-" + architecture
    platform.machine = lambda: architecture
    sys.base_prefix = sys.base_exec_prefix = prefix
