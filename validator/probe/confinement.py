"""Without a container, keeps a user's command away from the shared store and, unless it asks, the network."""

from __future__ import annotations

import ctypes
import os
import socket
import struct

_NEW_MOUNTS, _NEW_USER, _NEW_NETWORK = 0x20000, 0x10000000, 0x40000000
_READ_ONLY, _REMOUNT, _BIND, _RECURSIVE, _PRIVATE = 1, 32, 4096, 16384, 1 << 18
_KEPT_FLAGS = 2 | 4 | 8  # nosuid, nodev and noexec, which a user namespace may not drop
_SET_INTERFACE_FLAGS, _UP = 0x8914, 1


def confine(store: str, network: bool) -> None:
    """Makes the store read-only for this process and its children, and cuts them off the network unless `network`.

    Raises OSError where namespaces are not allowed.
    """
    import fcntl

    libc = ctypes.CDLL(None, use_errno=True)

    def call(name: str, *args: object) -> None:
        if getattr(libc, name)(*args):
            raise OSError(ctypes.get_errno(), f"{name} was refused")

    user, group = os.getuid(), os.getgid()
    call("unshare", _NEW_MOUNTS | (_NEW_USER if user else 0) | (0 if network else _NEW_NETWORK))
    if user:
        for name, text in (("setgroups", "deny"), ("uid_map", f"{user} {user} 1"), ("gid_map", f"{group} {group} 1")):
            with open(f"/proc/self/{name}", "w") as file:
                file.write(text)
    call("mount", None, b"/", None, ctypes.c_ulong(_RECURSIVE | _PRIVATE), None)
    path, kept = os.fsencode(store), os.statvfs(store).f_flag & _KEPT_FLAGS
    call("mount", path, path, None, ctypes.c_ulong(_BIND), None)
    call("mount", None, path, None, ctypes.c_ulong(_REMOUNT | _BIND | _READ_ONLY | kept), None)
    if not network:  # A container without a network still has its loopback.
        with socket.socket() as control:
            fcntl.ioctl(control, _SET_INTERFACE_FLAGS, struct.pack("16sH22x", b"lo", _UP))
