"""Compile Python files. Arguments: the job list, `timestamp` or `checked_hash`, and a number of processes.

The list holds each job's source, target and shown name, separated by NUL bytes. A file that does not
compile gets no bytecode. The bytes of a compiled file can depend on what its process compiled before,
so each batch has a fixed size and a fresh process, however many run at once.
"""

from __future__ import annotations

import os
import py_compile
import sys

BATCH = 48


def compile_all(jobs: list[tuple[str, str, str]], mode: py_compile.PycInvalidationMode) -> None:
    for source, target, shown in jobs:
        try:
            py_compile.compile(source, target, shown, doraise=True, invalidation_mode=mode)
        except py_compile.PyCompileError:
            continue


def main() -> int:
    with open(sys.argv[1], "rb") as listing:
        fields = iter(os.fsdecode(listing.read()).split("\0"))
    jobs = list(zip(fields, fields, fields))
    mode = py_compile.PycInvalidationMode[sys.argv[2].upper()]
    running = failed = 0
    for start in range(0, len(jobs), BATCH):
        if running == int(sys.argv[3]):
            failed |= os.wait()[1]
            running -= 1
        if os.fork() == 0:
            compile_all(jobs[start : start + BATCH], mode)
            os._exit(0)
        running += 1
    for _ in range(running):
        failed |= os.wait()[1]
    return 1 if failed else 0


sys.exit(main())
