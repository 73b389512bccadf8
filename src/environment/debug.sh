# shellcheck shell=bash
# Starts a debugging shell. Arguments: `before` or `after` the script, then an optional program to run instead.
# Files that change while the script is not running are listed in scripts/edited, as `SIZE MTIME PATH`.

exec 2>&"$DIECAST_STDERR" {DIECAST_STDERR}>&-
unset DIECAST_STDERR

_diecast_list_mtimes() {
    local PATH=$DIECAST_PATH
    find "$SRC_DIR" -name .git -prune -o -type f -printf '%s %T@ %P\0' | sort -z
}

_diecast_record_edits() {
    local PATH=$DIECAST_PATH
    _diecast_list_mtimes | comm -z -3 - "$BUILD_DIR"/scripts/mtimes >>"$BUILD_DIR"/scripts/edited
}

run-script() {
    local status=0
    _diecast_record_edits
    # The script activates the environments itself, so it must start with the system PATH.
    (cd "$SRC_DIR" && PATH=$DIECAST_PATH "$DIECAST_SCRIPT") || status=$?
    _diecast_list_mtimes >"$BUILD_DIR"/scripts/mtimes
    return $status
}

export -f _diecast_list_mtimes _diecast_record_edits run-script
_diecast_list_mtimes >"$BUILD_DIR"/scripts/mtimes
trap _diecast_record_edits EXIT

if [[ $1 == after ]]; then
    run-script
    echo "the script ended with status $?" >&2
fi
shift
_diecast_program=("$@")
# shellcheck source=/dev/null
. "$BUILD_DIR"/scripts/activate.sh >/dev/null
if [[ $CONDA_BUILD_STATE == TEST ]]; then
    # shellcheck source=/dev/null
    . "$BUILD_DIR"/scripts/enter.sh
fi
if ((${#_diecast_program[@]})); then
    "${_diecast_program[@]}"
else
    if [[ $CONDA_BUILD_STATE == TEST ]]; then
        echo "run-script runs the test; exit leaves" >&2
    else
        echo "run-script runs the script; exit leaves, and saves your edits to the source as a patch" >&2
    fi
    PS1='(diecast) \W\$ ' /bin/bash --norc
fi
