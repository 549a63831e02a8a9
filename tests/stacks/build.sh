# The commands that a stack's `build` may use. capture.py sets ROOT, the folder that stands for /, and WORK, for scratch.
set -euo pipefail

PYTHON=3.12
PREFIX=$ROOT/env
SITE=$PREFIX/lib/python$PYTHON/site-packages
LIBRARIES=$ROOT/usr/lib/x86_64-linux-gnu

# pip ARGUMENT...: installs wheels into PREFIX, over what is there.
pip() {
    "$UV" pip install --quiet --python "$PYTHON" --prefix "$PREFIX" "$@"
}

# conda SPEC...: makes PREFIX an environment of conda-forge's packages, as on a host with CUDA 13.
conda() {
    CONDA_OVERRIDE_CUDA=13.0 micromamba create --quiet --yes --no-pyc --override-channels --channel conda-forge \
        --prefix "$PREFIX" --relocate-prefix "${PREFIX#"$ROOT"}" "$@"
}

# system PACKAGE...: makes ROOT a Debian with these packages and a Python. Later wheels go to its dist-packages.
system() {
    local base
    base=$(dirname "$ROOT")/debian-$(IFS=-; echo "$*")
    if [ ! -d "$base" ]; then
        # An earlier draft is never deleted, since this machine's /dev/shm may still be mounted in it.
        mmdebstrap --quiet --variant=essential --include="libgomp1 libstdc++6 libssl3 $*" bookworm "$base.$$"
        mv -T "$base.$$" "$base"
    fi
    cp -al "$base/." "$ROOT"
    PREFIX=$WORK/python conda "python=$PYTHON"
    cp "$WORK/python/bin/python$PYTHON" "$ROOT/usr/bin/"
    ln -sfn "python$PYTHON" "$ROOT/usr/bin/python3"
    PREFIX=$ROOT/usr/local
    SITE=$PREFIX/lib/python$PYTHON/dist-packages
    mkdir -p "$SITE"
    ln -s dist-packages "$(dirname "$SITE")/site-packages"
}

# deb NAME FOLDER TARGET: puts the files of FOLDER into TARGET, and records them as dpkg does.
deb() {
    local status=$ROOT/var/lib/dpkg/status
    mkdir -p "$ROOT$3"
    cp -alf "$2/." "$ROOT$3"
    (cd "$2" && find . ! -type d -printf "$3/%P\n") >>"$ROOT/var/lib/dpkg/info/$1.list"
    # The base's file is a hard link, which must not be changed in place.
    printf 'Package: %s\nStatus: install ok installed\nArchitecture: amd64\nVersion: 1\n\n' "$1" | cat "$status" - >"$status.new"
    mv "$status.new" "$status"
}

# cuda VERSION PART...: installs these parts of a toolkit where NVIDIA's images have them.
cuda() {
    local version=$1 home=/usr/local/cuda-$1 part folder
    shift
    for part in "$@"; do
        "$UV" pip install --quiet --python "$PYTHON" --target "$WORK/cuda" "cuda-toolkit[$part]==$version.*"
    done
    for folder in "$WORK"/cuda/nvidia/*/; do
        part=cuda-$(basename "$folder" | tr _ -)-${version/./-}
        [ ! -d "$folder/lib" ] || deb "$part" "$folder/lib" "$home/targets/x86_64-linux/lib"
        [ ! -d "$folder/bin" ] || deb "$part" "$folder/bin" "$home/bin"
        [ ! -d "$folder/nvvm" ] || deb "$part" "$folder/nvvm" "$home/nvvm"
    done
    ln -s targets/x86_64-linux/lib "$ROOT$home/lib64"
    ln -s "cuda-$version" "$ROOT/usr/local/cuda"
    echo /usr/local/cuda/targets/x86_64-linux/lib >"$ROOT/etc/ld.so.conf.d/000_cuda.conf"
}

# compat DRIVER FOLDER [SHOWN]: adds that driver's forward-compatibility libraries to the toolkit, named for SHOWN.
compat() {
    local file name
    PREFIX=$WORK/compat conda "cuda-compat-impl=$1"
    mkdir "$WORK/driver"
    for file in $(find "$WORK/compat" -type f -name "lib*.so.$1"); do
        name=$(basename "$file" ".$1")
        cp -l "$file" "$WORK/driver/$name.${3:-$1}"
        ln -s "$name.${3:-$1}" "$WORK/driver/$name.1"
    done
    deb cuda-compat "$WORK/driver" "/usr/local/$(readlink "$ROOT/usr/local/cuda")/$2"
}

# stub_driver: adds the toolkit's stub of libcuda, and the link by which people make it loadable.
stub_driver() {
    local stubs
    stubs=/usr/local/$(readlink "$ROOT/usr/local/cuda")/targets/x86_64-linux/lib/stubs
    PREFIX=$WORK/stub conda cuda-driver-dev_linux-64
    deb cuda-driver-dev "$WORK/stub/targets/x86_64-linux/lib/stubs" "$stubs"
    ln -s libcuda.so "$ROOT$stubs/libcuda.so.1"
}

# move_to_system PART...: makes Debian packages of these wheels of NVIDIA's.
move_to_system() {
    local part
    for part in "$@"; do
        deb "lib$part" "$SITE/nvidia/$part/lib" "${LIBRARIES#"$ROOT"}"
    done
}

# borrow REQUIREMENT FILE DISTRIBUTION NAME: installs one file of a wheel as the only file of another distribution.
borrow() {
    "$UV" pip install --quiet --python "$PYTHON" --target "$WORK/borrowed" --no-deps "$1"
    cp -l "$WORK/borrowed/$2" "$SITE/$4"
    mkdir "$SITE/$3.dist-info"
    echo "$4,,$(stat -c %s "$SITE/$4")" >"$SITE/$3.dist-info/RECORD"
    printf 'Name: %s\nVersion: %s\nRequires-Dist: torch\n' "${3%-*}" "${3##*-}" >"$SITE/$3.dist-info/METADATA"
}

# rename OLD NEW: gives an installed distribution another name.
rename() {
    local old
    old=$(cd "$SITE" && echo "$1"-*.dist-info)
    sed -i "s/^Name: .*/Name: $2/" "$SITE/$old/METADATA"
    mv "$SITE/$old" "$SITE/$2${old#"$1"}"
}

# as_conda_packages: records the wheels in SITE as conda's packages, and leaves them an .egg-info with no list of files.
as_conda_packages() {
    "$HOST_PYTHON" - "$PREFIX" "$SITE" <<'PYTHON'
import json, os, re, shutil, sys
from importlib.metadata import distributions
from pathlib import Path

prefix, site = map(Path, sys.argv[1:])
for found in list(distributions(path=[str(site)])):
    if (found.read_text("INSTALLER") or "").strip() != "uv":
        continue
    def conda_name(name):
        name = name.lower().replace("_", "-")
        return "pytorch" if name == "torch" else re.sub(r"^nvidia-(.*)-cu12$", r"lib\1", name)
    folder = next(site / file.parts[0] for file in found.files if file.name == "METADATA" and len(file.parts) == 2)
    egg = folder.with_name(f"{folder.stem}-py3.12.egg-info")
    files = [site / file for file in found.files if site / file.parts[0] != folder] + [egg / "PKG-INFO"]
    record = {
        "name": conda_name(found.name),
        "version": found.version,
        "build": "0",
        "depends": [conda_name(re.match(r"[\w.-]+", one)[0]) for one in found.requires or () if "extra" not in one],
        "files": [os.path.relpath(file, prefix) for file in files],
    }
    (prefix / "conda-meta" / f"{record['name']}-{found.version}-0.json").write_text(json.dumps(record, indent=2))
    egg.mkdir()
    shutil.copy(folder / "METADATA", egg / "PKG-INFO")
    shutil.rmtree(folder)
PYTHON
}
