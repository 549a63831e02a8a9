#!/bin/sh
# Starts the probe with the image's own Python, wherever that lives: the first one that has torch or, where
# none has, one of the known libraries. The controller fills in their names.
# With `SECONDS COMMAND...` it runs the image's entrypoint instead, and ends the container when the time is up.
if [ $# -gt 0 ]; then
    trap 'exit 124' TERM
    (sleep "$1" && kill $$) >/dev/null 2>&1 &
    shift
    "$@" &
    wait $!
    exit
fi

here=${0%/*}
fallback=

has='import importlib.util as u, sys; del sys.path[0]; sys.exit(not u.find_spec(sys.argv[1]))'

# try MODULE PYTHON
try() {
    [ -x "$2" ] && "$2" -c 'import sys; sys.exit(sys.version_info < (3, 8))' 2>/dev/null || return 0
    if "$2" -B -c "$has" "$1" 2>/dev/null; then
        exec "$2" -B "$here/probe.pyz"
    fi
    fallback=${fallback:-$2}
}

try_usual_places() {
    for python in "$(command -v python)" "$(command -v python3)" "$VIRTUAL_ENV/bin/python" "$CONDA_PREFIX/bin/python" \
        .venv/bin/python venv/bin/python /opt/*/bin/python /opt/conda/envs/*/bin/python /usr/bin/python3 \
        /opt/validator/python; do
        try "$1" "$python"
    done
}

try_usual_places torch

IFS='
'
installed=$(find / -xdev -path '*-packages/*/__init__.py' ! -path '*-packages/*/*/*' 2>/dev/null)
for module in torch @KNOWN_LIBRARIES@; do
    for file in $installed; do
        library=${file%/*-packages/"$module"/__init__.py}
        [ "$library" != "$file" ] || continue
        name=${library##*/}
        try_usual_places "$module"
        try "$module" "${library%/*/*}/bin/$name"
        try "$module" "${library%/*/*}/bin/python"
        try "$module" "$(command -v "$name")"
    done
done

[ -n "$fallback" ] && exec "$fallback" -B "$here/probe.pyz"
echo "validator: no Python 3.8 or later in this image"
exit 127
