"""How two records' images and wheels differ. A wheel is its name, version and hash: where it came from is no matter."""

from collections.abc import Hashable

from packaging.utils import canonicalize_name

from validator.results import CellResult, Pin


def differences(old: CellResult, new: CellResult, same_arch: bool = True) -> list[str]:
    """Of what both resolved. Between CPU architectures, only versions compare."""
    before, after, found = old.resolved, new.resolved, []
    if before.image and after.image and before.image != after.image and before.digest != after.digest:
        found.append(f"image {before.image} -> {after.image}")
    elif same_arch and before.digest and after.digest and before.digest != after.digest:
        found.append(f"image digest {before.digest[:19]} -> {after.digest[:19]}")
    found += _pins(before.lock, after.lock, same_arch)
    if old.backend == new.backend:  # The local backend adds the toolkit's wheels to this lock.
        found += _pins(before.kernel_lock, after.kernel_lock, same_arch)
    if not (before.lock and after.lock):
        for name in ("torch", "cudnn"):
            was, now = getattr(old.loaded, name), getattr(new.loaded, name)
            found += [f"{name} {was} -> {now}"] if was and now and was != now else []
        earlier = {package.name: package.version for package in old.packages}
        changed = (package for package in new.packages if earlier.get(package.name, package.version) != package.version)
        found += [f"{package.name} {earlier[package.name]} -> {package.version}" for package in changed]
    return list(dict.fromkeys(found))


def identity(cell: CellResult) -> Hashable:
    """All that `differences` looks at. Records with one identity compare alike with any other record."""
    resolved = cell.resolved
    locks = (
        frozenset((pin.name, pin.version, pin.sha256) for pin in pins) for pins in (resolved.lock, resolved.kernel_lock)
    )
    packages = tuple((package.name, package.version) for package in cell.packages)
    return resolved.image, resolved.digest, cell.backend, cell.loaded.torch, cell.loaded.cudnn, packages, *locks


def _pins(old: list[Pin], new: list[Pin], same_arch: bool) -> list[str]:
    if not (old and new):
        return []
    before, after = ({canonicalize_name(pin.name): pin for pin in lock} for lock in (old, new))
    found = []
    for name in sorted(before.keys() | after.keys(), key=lambda name: (name != "torch", "cudnn" not in name, name)):
        was, now = before.get(name), after.get(name)
        if was and now and was.version != now.version:
            found.append(f"{name} {was.version} -> {now.version}")
        elif not same_arch:
            continue
        elif not (was and now):
            found.append(f"{name} {(before | after)[name].version} {'removed' if was else 'added'}")
        elif was.sha256 and now.sha256 and was.sha256 != now.sha256:
            found.append(f"{name} {was.version} hash {was.sha256[:8]} -> {now.sha256[:8]}")
    return found
