#!/bin/bash
mkdir -p "$SP_DIR/greeting"
printf 'def main():\n    print("hello")\n' >"$SP_DIR/greeting/__init__.py"
