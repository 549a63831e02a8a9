#!/bin/sh
# Makes sure that the image has a Python, and links it as `python` beside this script.
#
#   PYTHON           the version wanted; empty takes the system's own
#   SYSTEM_PACKAGES  more packages for the system's package manager
#   COMPILER         set to add a C and C++ compiler and Python's headers
#   APT_MIRROR       used in place of the image's apt sources
#   PYTHON_MIRROR    where uv gets the Pythons that the system lacks
#   FTP_PROXY        logins for the mirrors, as a netrc. Docker leaves only proxy variables out of an image's history.
#   ftp_proxy        the two mirrors with a space between them, if one has a ${REFERENCE} in place of a token
set -euf
here=$(dirname "$0")
scratch=$(mktemp -d -p /dev/shm)
export NETRC="$scratch/netrc" DEBIAN_FRONTEND=noninteractive
printf '%s' "${FTP_PROXY:-}" >"$NETRC"
case "${APT_MIRROR:-}${PYTHON_MIRROR:-}" in *'${'*) APT_MIRROR=${ftp_proxy% *} PYTHON_MIRROR=${ftp_proxy#* } ;; esac
unset FTP_PROXY ftp_proxy
[ ! -f "$here/ca.pem" ] || export SSL_CERT_FILE="$here/ca.pem"

apt_get() {
    # Without Pattern-Only, apt takes a missing python3.12 for a regular expression and installs what matches.
    set -- -qq -o Dir::Etc::netrc="$NETRC" -o APT::Cmd::Pattern-Only=true -o Acquire::Retries=2 -o Dpkg::Use-Pty=0 "$@"
    [ ! -f "$here/ca.pem" ] || set -- -o Acquire::https::CaInfo="$here/ca.pem" "$@"
    [ -z "${APT_MIRROR:-}" ] || set -- -o Dir::Etc::SourceList="$scratch/sources.list" -o Dir::Etc::SourceParts=- "$@"
    apt-get "$@"
}

add_packages() {
    if command -v apt-get >/dev/null; then
        if [ ! -f "$scratch/sources.list" ]; then
            (
                . /etc/os-release
                [ "$ID" = ubuntu ] && parts="main universe" || parts=main
                for suite in "" -updates; do echo "deb ${APT_MIRROR:-} ${VERSION_CODENAME:-}$suite $parts"; done
            ) >"$scratch/sources.list"
            # One unreachable source, such as NVIDIA's own, need not stop the install.
            apt_get update || true
        fi
        apt_get install -y --no-install-recommends "$@"
    else
        for manager in dnf microdnf tdnf yum; do
            if command -v $manager >/dev/null; then
                $manager install -y "$@" && $manager clean all
                return
            fi
        done
        echo "this image has no package manager to install $* with" >&2
        return 1
    fi
}

find_python() {
    minor=$(echo "${PYTHON:-3}" | cut -d. -f1,2)
    for name in python3 "python$minor" $(set +f; echo /opt/python/*/bin/python3); do
        path=$(command -v "$name") || continue
        # python3-minimal lacks most of the standard library, and Ubuntu 22.04's python3.11 is a release candidate.
        "$path" -I -c '
import ctypes, json, os, platform, statistics, sys
fits = (platform.python_version() + ".").startswith(sys.argv[1]) and sys.version_info.releaselevel == "final"
sys.exit(print(os.path.realpath(sys.executable)) if fits else 1)
' "${PYTHON:-3}." 2>/dev/null && return
    done
    return 1
}

find_python >/dev/null || add_packages "python$(echo "${PYTHON:-3}" | cut -d. -f1,2)" || true
if ! find_python >/dev/null && [ -n "${PYTHON:-}" ]; then
    "$here/uv" python install --no-config --no-cache --no-bin --install-dir /opt/python \
        ${PYTHON_MIRROR:+--mirror "$PYTHON_MIRROR"} "$PYTHON" || true
fi
python=$(find_python) || { echo "validator: no Python ${PYTHON:-3} could be installed" >&2; exit 1; }
ln -sf "$python" "$here/python"
# Before 3.10 uv needs distutils, which Ubuntu packages apart.
"$python" -I -c 'import sys; sys.version_info >= (3, 10) or __import__("distutils.dist")' 2>/dev/null ||
    add_packages python3-distutils

if [ -n "${COMPILER:-}" ]; then
    command -v apt-get >/dev/null && compiler="gcc g++ libc6-dev" suffix=dev || compiler="gcc gcc-c++" suffix=devel
    headers=$("$python" -I -c 'import sysconfig; print(sysconfig.get_paths()["include"])')
    command -v gcc >/dev/null && command -v g++ >/dev/null || add_packages $compiler
    [ -f "$headers/Python.h" ] || add_packages "${python##*/}-$suffix" || add_packages "python3-$suffix"
fi
[ -z "${SYSTEM_PACKAGES:-}" ] || add_packages $SYSTEM_PACKAGES
[ ! -d /var/lib/apt/lists ] || find /var/lib/apt/lists /var/cache/apt -type f -delete
