"""A system call filter that blocks the ways to bypass Landlock's rules.

It is assembled here since libseccomp would be one more system package to install.
"""

import errno
import platform
import socket
import struct
from collections.abc import Iterable

# Each architecture's audit number, and its index in the pairs below.
_ARCHITECTURES = {"x86_64": (0xC000003E, 0), "aarch64": (0xC00000B7, 1)}
_CALLS = {
    "socket": (41, 198), "socketpair": (53, 199), "sendto": (44, 206), "sendmsg": (46, 211),
    "sendmmsg": (307, 269), "add_key": (248, 217), "request_key": (249, 218), "keyctl": (250, 219),
    "io_uring_setup": (425, 425), "prlimit64": (302, 261), "chmod": (90, None), "fchmod": (91, 52),
    "fchmodat": (268, 53), "fchmodat2": (452, 452),
    "shmget": (29, 194), "shmat": (30, 196), "shmctl": (31, 195), "semget": (64, 190),
    "semctl": (66, 191), "msgget": (68, 186), "msgctl": (71, 187),
}  # fmt: skip
_X32_CALLS = 0x40000000
_AF_NETLINK, _MSG_FASTOPEN, _SET_USER_ID, _SOCKET_TYPE = 16, 0x20000000, 0o4000, 0xF
_LOAD, _AND, _IF_EQUAL, _IF_AT_LEAST, _IF_ANY_BIT, _RETURN = 0x20, 0x54, 0x15, 0x35, 0x45, 0x06

_Code = list[tuple[int, int, int, int]]
_ALLOW: _Code = [(_RETURN, 0, 0, 0x7FFF0000)]
_DENY: _Code = [(_RETURN, 0, 0, 0x50000 | errno.EACCES)]
_NO_SUCH_CALL: _Code = [(_RETURN, 0, 0, 0x50000 | errno.ENOSYS)]


def supported() -> bool:
    return platform.machine() in _ARCHITECTURES


def program(*, internet: bool, unix_sockets: bool, shares_host: bool) -> bytes:
    """`shares_host`: the command has no namespaces of its own for files, processes and IPC."""
    architecture, column = _ARCHITECTURES[platform.machine()]
    rules = _network(internet, unix_sockets) | dict.fromkeys(
        ("io_uring_setup", "add_key", "request_key", "keyctl"), _NO_SUCH_CALL
    )
    if shares_host:
        rules |= _host()
    code = [(_LOAD, 0, 0, 4), (_IF_EQUAL, 1, 0, architecture), *_NO_SUCH_CALL]
    code += [(_LOAD, 0, 0, 0), *_when(_IF_AT_LEAST, _X32_CALLS, _NO_SUCH_CALL)]
    for name, rule in rules.items():
        if (number := _CALLS[name][column]) is not None:
            code += _when(_IF_EQUAL, number, rule)
    return b"".join(struct.pack("HBBI", *instruction) for instruction in code + _ALLOW)


def _network(internet: bool, unix_sockets: bool) -> dict[str, _Code]:
    # Landlock's port rules see only plain TCP's connect(): not MPTCP, and not TCP Fast Open.
    plain = _allow_only(_argument(2), (0, socket.IPPROTO_TCP, socket.IPPROTO_UDP))
    families = _argument(0) + _when(_IF_EQUAL, _AF_NETLINK, _ALLOW)
    if unix_sockets:
        families += _when(_IF_EQUAL, socket.AF_UNIX, _ALLOW)
    for family in (socket.AF_INET, socket.AF_INET6) if internet else ():
        families += _when(_IF_EQUAL, family, plain)
    rules = {
        "socket": families + _DENY,
        "sendto": _deny_bits(3, _MSG_FASTOPEN),
        "sendmsg": _deny_bits(2, _MSG_FASTOPEN),
        "sendmmsg": _deny_bits(3, _MSG_FASTOPEN),
    }
    if not unix_sockets:  # one of a pair of datagram sockets can send to any other
        kind = [*_argument(1), (_AND, 0, 0, _SOCKET_TYPE)]
        rules["socketpair"] = _allow_only(kind, (socket.SOCK_STREAM, socket.SOCK_SEQPACKET))
    return rules


def _host() -> dict[str, _Code]:
    ipc = ("shmget", "shmat", "shmctl", "semget", "semctl", "msgget", "msgctl")
    return dict.fromkeys(ipc, _DENY) | {
        "prlimit64": _allow_only(_argument(0), (0,)),  # its own limits, never the server's
        "chmod": _deny_bits(1, _SET_USER_ID),
        "fchmod": _deny_bits(1, _SET_USER_ID),
        "fchmodat": _deny_bits(2, _SET_USER_ID),
        "fchmodat2": _deny_bits(2, _SET_USER_ID),
    }


def _argument(index: int) -> _Code:
    return [(_LOAD, 0, 0, 16 + 8 * index)]


def _when(test: int, value: int, then: _Code) -> _Code:
    return [(test, 0, len(then), value), *then]


def _deny_bits(argument: int, bits: int) -> _Code:
    return _argument(argument) + _when(_IF_ANY_BIT, bits, _DENY) + _ALLOW


def _allow_only(load: _Code, values: Iterable[int]) -> _Code:
    return load + [step for value in values for step in _when(_IF_EQUAL, value, _ALLOW)] + _DENY
