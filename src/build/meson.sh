#!/bin/bash
# Runs Meson for meson-python with diecast's cross file. A cross file from the recipe follows it and overrides it.
if [[ $1 == setup ]]; then
    set -- setup --cross-file "${0%/*}/meson.ini" "${@:2}"
fi
exec meson "$@"
