"""Runs the command in a fork of a process that has imported validator already, which saves a second each time.

The tests start this file as a small client. It hands its arguments, folder, variables and standard streams to the
server, and exits with the command's status. If the client is killed, so is the command.
"""

import marshal
import os
import socket
import sys

_STREAMS = [0, 1, 2]
_IMPORTED_LATE = ("pypi_simple", "pip_requirements_parser")
# Python reads these only once, so a fork cannot take new values for them.
_READ_AT_START = ("PYTHON", "LANG", "LC_", "TZ", "TMPDIR")


def _start_up_settings(env):
    return {name: value for name, value in env.items() if name.startswith(_READ_AT_START)}


def call(address, arguments):
    with socket.socket(socket.AF_UNIX) as connection:
        connection.connect(address)
        socket.send_fds(connection, [b"\0"], _STREAMS)
        connection.sendall(marshal.dumps((arguments, os.getcwd(), dict(os.environ))))
        return int(connection.recv(16))


def _import_the_product():
    import gc
    import importlib
    import pkgutil

    import validator
    from validator.backends import bundle

    for module in pkgutil.walk_packages(validator.__path__, "validator."):
        if not module.name.startswith(("validator.__main__", "validator.probe.", "validator.backends.kubernetes.")):
            importlib.import_module(module.name)
    for library in _IMPORTED_LATE:
        importlib.import_module(library)
    bundle.with_bytecode(bundle.ProbePlan(()).archive())  # Both remember their work on the probe's code.
    gc.freeze()


def _await_a_client(listener):
    """Returns in a new process for each client. The server itself ends with the tests, which hold its stdin."""
    import select
    import signal

    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    while sys.stdin not in select.select([listener, sys.stdin], [], [])[0]:
        connection, _ = listener.accept()
        if not os.fork():
            signal.signal(signal.SIGCHLD, signal.SIG_DFL)
            listener.close()
            return connection
        connection.close()
    os._exit(0)


def _report_the_end(pid, connection):
    import select
    import signal

    if connection in select.select([connection, os.pidfd_open(pid)], [], [])[0]:
        os.kill(pid, signal.SIGKILL)
    else:
        connection.sendall(b"%d" % os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]))
    os._exit(0)


def serve(listener):
    import runpy

    _import_the_product()
    connection = _await_a_client(listener)
    _, streams, _, _ = socket.recv_fds(connection, 1, len(_STREAMS))
    with connection.makefile("rb") as request:
        arguments, folder, env = marshal.load(request)
    if pid := os.fork():
        _report_the_end(pid, connection)
    connection.close()
    for theirs, ours in zip(streams, _STREAMS, strict=True):
        os.dup2(theirs, ours)
        os.close(theirs)
    # The server's own objects remember what kind of file they were opened on.
    sys.stdin, sys.stdout, sys.stderr = (
        open(number, mode, buffering=1 if number == 2 else -1, closefd=False)  # noqa: SIM115
        for number, mode in zip(_STREAMS, "rww", strict=True)
    )
    os.chdir(folder)
    if _start_up_settings(env) != _start_up_settings(os.environ):
        os.execve(sys.executable, [sys.executable, "-m", "validator", *arguments], env)
    os.environ.clear()
    os.environ.update(env)
    sys.argv[1:] = arguments
    runpy.run_module("validator", run_name="__main__", alter_sys=True)


if __name__ == "__main__":
    if sys.argv[1] == "serve":
        serve(socket.socket(fileno=int(sys.argv[2])))
    else:
        sys.exit(call(sys.argv[2], sys.argv[3:]))
