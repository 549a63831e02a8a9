#!/bin/sh
# Starts the probe with the image's own Python, wherever that lives: the first one that has torch.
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

try() {
    [ -x "$1" ] && "$1" -c 'import sys; sys.exit(sys.version_info < (3, 8))' 2>/dev/null || return 0
    if "$1" -B -c 'import importlib.util as u, sys; del sys.path[0]; sys.exit(not u.find_spec("torch"))' 2>/dev/null; then
        exec "$1" -B "$here/probe.pyz"
    fi
    fallback=${fallback:-$1}
}

for python in "$(command -v python)" "$(command -v python3)" "$VIRTUAL_ENV/bin/python" "$CONDA_PREFIX/bin/python" \
    .venv/bin/python venv/bin/python /opt/*/bin/python /opt/conda/envs/*/bin/python /usr/bin/python3; do
    try "$python"
done

IFS='
'
for module in $(find / -xdev -path '*-packages/torch/__init__.py' 2>/dev/null); do
    library=${module%/*-packages/torch/__init__.py}
    name=${library##*/}
    try "${library%/*/*}/bin/$name"
    try "${library%/*/*}/bin/python"
    try "$(command -v "$name")"
done

[ -n "$fallback" ] && exec "$fallback" -B "$here/probe.pyz"
echo "validator: no Python 3.8 or later in this image"
exit 127
