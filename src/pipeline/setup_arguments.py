"""Runs the file that SETUP_FILE names, and writes the arguments that it passes to `setup`."""

import json
import os
import runpy
import sys
from typing import Any

import setuptools

arguments: dict[str, Any] = {}
vars(setuptools)["setup"] = arguments.update
if "distutils.core" in sys.modules:
    vars(sys.modules["distutils.core"])["setup"] = arguments.update

file = os.path.abspath(os.environ["SETUP_FILE"])
os.chdir(os.path.dirname(file))
sys.path.insert(0, os.getcwd())
sys.argv = [file]
runpy.run_path(file, run_name="__main__")

if os.path.exists("setup.cfg"):
    from setuptools.config.setupcfg import read_configuration

    for section in read_configuration("setup.cfg").values():
        arguments = {**section, **arguments}

with open(os.path.join(os.environ["BUILD_DIR"], "arguments.json"), "w", encoding="utf-8") as output:
    json.dump(arguments, output, default=lambda _: None, skipkeys=True)
