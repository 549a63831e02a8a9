"""The only ways between this machine's loopback and the cluster's network namespace."""

import ctypes
import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

CLONE_NEWNET = 0x40000000


def socket_in(namespace):
    """A socket stays in the namespace of the thread that made it."""

    def make():
        with open(namespace) as file:
            if ctypes.CDLL(None, use_errno=True).setns(file.fileno(), CLONE_NEWNET):
                raise OSError(ctypes.get_errno(), f"cannot enter {namespace}")
        return socket.socket()

    with ThreadPoolExecutor(1) as thread:
        return thread.submit(make).result()


class Relay:
    """Carries connections from a loopback port on one side to a loopback port on the other."""

    def __init__(self, listener, make_socket, target_port, port=0):
        self._listener, self._make_socket, self._target = listener, make_socket, ("127.0.0.1", target_port)
        self._open, self._cut = set(), False
        listener.bind(("127.0.0.1", port))
        listener.listen(128)
        self.port = listener.getsockname()[1]
        threading.Thread(target=self._accept, daemon=True).start()

    def _accept(self):
        with suppress(OSError):
            while True:
                threading.Thread(target=self._serve, args=(self._listener.accept()[0],), daemon=True).start()

    def _serve(self, near):
        with near, suppress(OSError), self._make_socket() as far:
            if self._cut:
                return
            far.connect(self._target)
            for end in (near, far):
                end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            self._open.add(near)
            back = threading.Thread(target=_pump, args=(far, near), daemon=True)
            back.start()
            _pump(near, far)
            back.join()
            self._open.discard(near)

    def cut(self):
        self._cut = True
        for connection in list(self._open):
            _hang_up(connection)

    def mend(self):
        self._cut = False

    def close(self):
        self.cut()
        _hang_up(self._listener)
        self._listener.close()


def _pump(source, target):
    with suppress(OSError):
        while chunk := source.recv(1 << 20):
            target.sendall(chunk)
    _hang_up(target)


def _hang_up(connection):
    with suppress(OSError):
        connection.shutdown(socket.SHUT_RDWR)
