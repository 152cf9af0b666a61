"""Lets a dry run download, and holds back everything else that it would send outside the run.

The guard's library refuses TCP connections that leave the run, except those made here. On those,
each write must be a request that only reads.
"""

from __future__ import annotations

import ctypes
import errno
from functools import wraps
from weakref import WeakKeyDictionary, WeakSet

from . import imports

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from types import ModuleType
    from typing import Any

    Check = Callable[..., None]

READING_METHODS = (b"GET ", b"HEAD ", b"CONNECT ")
# Hugging Face's hub answers a query for the sizes of files only to a POST with this in its path.
READING_POST = b"/paths-info/"
# These start TLS records. What they carry has been checked before it was encrypted.
TLS_RECORDS = (b"\x14\x03", b"\x15\x03", b"\x16\x03", b"\x17\x03")
DNS_PORT = 53
HEAD_BYTES = 4096


def head_of(data: Any) -> bytes:
    try:
        return bytes(memoryview(data).cast("B")[:HEAD_BYTES])
    except TypeError:
        # This is a file, or something that the call itself will reject.
        return b"?"


def host_in(head: bytes) -> str | None:
    _, found, rest = head.lower().partition(b"\r\nhost:")
    return rest.partition(b"\r\n")[0].strip().decode(errors="replace") if found else None


def check_before(kind: type, name: str, check: Check) -> None:
    method = getattr(kind, name)

    @wraps(method)
    def checked(*arguments: Any, **named: Any) -> Any:
        check(*arguments, *named.values())
        return method(*arguments, **named)

    setattr(kind, name, checked)


class NetworkGuard:
    def __init__(self, library: ctypes.CDLL) -> None:
        self.library = library
        # The next write on these connections is the body of an allowed request.
        self.before_body: WeakSet[object] = WeakSet()
        # This has the host of each connection on which a request was held back.
        self.refused: WeakKeyDictionary[object, str] = WeakKeyDictionary()

    def action_for(self, name: str) -> imports.Action | None:
        return {"socket": self.guard_sockets, "ssl": self.guard_tls}.get(name)

    def refuse(self, host: str) -> None:
        self.library.gpumem_record_host(host.encode(errors="replace"))
        # Libraries retry after a ConnectionError, and this is a PermissionError.
        raise OSError(errno.EACCES, f"a dry run held back this request to {host}")

    def check_request(self, connection: object, head: bytes, host: Callable[[], str]) -> None:
        if not head or head.startswith(READING_METHODS):
            return
        if head.startswith(b"POST ") and READING_POST in head.partition(b"\r\n")[0]:
            if head.endswith(b"\r\n\r\n"):
                self.before_body.add(connection)
        elif connection in self.before_body:
            self.before_body.discard(connection)
        else:
            self.refuse(self.refused.setdefault(connection, host_in(head) or host()))

    def check_receive(self, connection: object, *_: Any) -> None:
        """httpx ignores a failed write, and would wait for an answer that never comes."""
        if connection in self.refused:
            self.refuse(self.refused[connection])

    def check_send(self, socket: Any, data: Any = b"", *_: Any) -> None:
        if self.library.gpumem_leaves_run(socket.fileno()):
            head, (address, port, *_rest) = head_of(data), socket.getpeername()
            if port != DNS_PORT and not head.startswith(TLS_RECORDS):
                name = getattr(socket, "server_hostname", None)
                self.check_request(socket, head, lambda: name or f"{address}:{port}")

    def check_datagram(self, _socket: Any, *arguments: Any) -> None:
        address = arguments[-1] if arguments else None
        if isinstance(address, tuple) and isinstance(address[0], str) and address[1] != DNS_PORT:
            self.refuse(f"{address[0]}:{address[1]}")

    def check_message(self, socket: Any, buffers: Any = (), *_: Any) -> None:
        self.check_send(socket, next(iter(buffers), b""))

    def allow_connecting(self, kind: type, name: str) -> None:
        method = getattr(kind, name)

        @wraps(method)
        def connect(*arguments: Any) -> Any:
            was_checked = self.library.gpumem_set_checked(1)
            try:
                return method(*arguments)
            finally:
                self.library.gpumem_set_checked(was_checked)

        setattr(kind, name, connect)

    def guard_sockets(self, module: ModuleType) -> None:
        kind = module.socket
        for name in ("send", "sendall", "sendfile"):
            check_before(kind, name, self.check_send)
        for name in ("recv", "recv_into"):
            check_before(kind, name, self.check_receive)
        check_before(kind, "sendto", self.check_datagram)
        check_before(kind, "sendmsg", self.check_message)
        send_message = kind.sendmsg
        # The buffers may come from an iterator, which the check would use up.
        kind.sendmsg = lambda socket, buffers, *more: send_message(socket, list(buffers), *more)
        for name in ("connect", "connect_ex"):
            self.allow_connecting(kind, name)

    def check_tls_in_memory(self, tls: Any, data: Any) -> None:
        """asyncio encrypts apart from its socket, so its peer is taken to be outside the run."""
        if not tls.server_side:
            self.check_request(tls, head_of(data), lambda: tls.server_hostname or "a TLS server")

    def guard_tls(self, module: ModuleType) -> None:
        for name in ("send", "write"):
            check_before(module.SSLSocket, name, self.check_send)
        check_before(module.SSLObject, "write", self.check_tls_in_memory)
        for kind in (module.SSLSocket, module.SSLObject):
            check_before(kind, "read", self.check_receive)


def install() -> None:
    """Does nothing in a process that was started without the guard's library."""
    library = ctypes.PyDLL(None)
    if hasattr(library, "gpumem_leaves_run"):
        imports.watch(NetworkGuard(library).action_for)
