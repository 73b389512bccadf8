"""Calls the PEP 517 backend of the project in the working directory.

Arguments: the directory for the wheel, and the backend's settings as JSON.
"""

from __future__ import annotations

import importlib
import json
import os
import sys
from typing import Any


def read_build_system() -> dict[str, Any]:
    if not os.path.exists("pyproject.toml"):
        return {}
    for name in ("tomllib", "tomli", "pip._vendor.tomli"):
        try:
            toml = importlib.import_module(name)
        except ImportError:
            continue
        with open("pyproject.toml", encoding="utf-8-sig") as file:
            return dict(toml.loads(file.read()).get("build-system", {}))
    sys.exit("to read pyproject.toml with this Python, add `tomli` or `pip` to the host requirements")


def main() -> None:
    del sys.path[0]
    build_system = read_build_system()
    sys.path[:0] = [os.path.abspath(path) for path in build_system.get("backend-path", [])]
    backend_name = build_system.get("build-backend", "setuptools.build_meta:__legacy__")
    module, _, attributes = backend_name.partition(":")
    try:
        backend = importlib.import_module(module)
    except ImportError as error:
        sys.exit(f"cannot load the build backend `{module}` ({error}): add it to the host requirements")
    for attribute in filter(None, attributes.split(".")):
        backend = getattr(backend, attribute)
    setting_lists = json.loads(sys.argv[2])
    settings = {key: values[0] if len(values) == 1 else values for key, values in setting_lists.items()}
    backend.build_wheel(sys.argv[1], settings)


main()
