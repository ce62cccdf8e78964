#!/usr/bin/env python3
"""Stands in for the QEMU of `shadownic attach`, and speaks a transport's protocol, well or badly.

The first argument names the function below that it runs. It has vfio-user if $HAS_VFIO_USER is set.
"""
import errno
import json
import os
import re
import socket
import sys
from struct import pack, unpack, unpack_from

MANA_IDS = 0x00ba1414
RAM_BYTES = 1 << 20


def ram() -> int:
    fd = os.memfd_create('ram')
    os.ftruncate(fd, RAM_BYTES)
    return fd


def proxy_socket() -> socket.socket:
    return socket.socket(fileno=int(re.findall(r'x-pci-proxy-dev,\S*fd=(\d+)', ' '.join(sys.argv))[0]))


def vfio_user_socket() -> socket.socket:
    sock = socket.socket(socket.AF_UNIX)
    sock.connect(json.loads(sys.argv[-1])['socket']['path'])
    return sock


def proxy_call(sock: socket.socket, command: int, body: bytes) -> int:
    sock.sendall(pack('<I4xQ', command, len(body)) + body)
    reply, length, value = unpack('<I4xQQ', sock.recv(24, socket.MSG_WAITALL))
    assert (reply, length) == (1, 8)
    return int(value)


def vfio_user_call(sock: socket.socket, command: int, body: bytes, *fds: int) -> tuple[int, bytes]:
    socket.send_fds(sock, [pack('<HHIII', 7, command, 16 + len(body), 0, 0) + body], fds)
    number, echoed, length, flags, error = unpack('<HHIII', sock.recv(16, socket.MSG_WAITALL))
    assert (number, echoed, flags) == (7, command, 0x21 if error else 1)
    return error, sock.recv(length - 16, socket.MSG_WAITALL) if length > 16 else b''


def arguments() -> None:
    print(*sys.argv[2:], sep='\n')
    sys.exit(9)


def proxy() -> None:
    sock = proxy_socket()
    memory_map = pack('<Q56xQ56xQ56x', 0, RAM_BYTES, 0)
    socket.send_fds(sock, [pack('<I4xQ', 0, len(memory_map)) + memory_map], [ram()])
    assert proxy_call(sock, 3, pack('<III', 0, 0, 4)) == MANA_IDS
    proxy_call(sock, 2, pack('<III', 0x10, 0xffffffff, 4))
    assert proxy_call(sock, 3, pack('<III', 0x10, 0, 4)) & ~0xf == 0xfff00000
    proxy_call(sock, 2, pack('<III', 4, 6, 2))
    assert proxy_call(sock, 5, pack('<QQIB3x', 0xfe000010, 0, 4, 1)) == 4096  # a doorbell page's size
    proxy_call(sock, 3, pack('<III', 0xffffffff, 0, 4))
    proxy_call(sock, 7, b'')


def vfio_user() -> None:
    sock = vfio_user_socket()

    def error_of(command: int, body: bytes, *fds: int) -> int:
        return vfio_user_call(sock, command, body, *fds)[0]

    assert error_of(1, pack('<HH', 1, 0)) == errno.EOPNOTSUPP
    assert 'capabilities' in json.loads(vfio_user_call(sock, 1, pack('<HH', 0, 0))[1][4:-1])
    assert unpack_from('<I', vfio_user_call(sock, 9, pack('<QII', 0, 7, 4))[1], 16) == (MANA_IDS,)
    for offset, region, length in (253, 7, 4), (2**64 - 1, 0, 4), (0, 1, 4), (0, 0, 4097):
        assert error_of(9, pack('<QII', offset, region, length)) == errno.EINVAL
    assert error_of(10, pack('<QII', 0, 0, 8) + b'four') == errno.EINVAL
    assert error_of(2, b'short') == errno.EINVAL
    assert error_of(99, b'') == errno.EOPNOTSUPP
    for start, count, error in (7, 1, 0), (8, 1, errno.EINVAL), (1, 2**32 - 1, errno.EINVAL), (0, 2, errno.EINVAL):
        assert error_of(8, pack('<5I', 20, 0x24, 2, start, count), os.eventfd(0)) == error
    for _ in range(2):
        errors = [error_of(2, pack('<IIQQQ', 32, 3, 0, i * RAM_BYTES, RAM_BYTES), ram()) for i in range(33)]
        assert errors == [0] * 32 + [errno.ENOSPC]
        assert error_of(3, pack('<IIQQ', 24, 0, 0, 32 * RAM_BYTES)) == 0


def send() -> None:
    """The second argument is a message in hexadecimal, which must end the connection."""
    sock = vfio_user_socket() if 'HAS_VFIO_USER' in os.environ else proxy_socket()
    sock.sendall(bytes.fromhex(sys.argv[2]))
    assert sock.recv(1) == b''


if sys.argv[-1].endswith(',help'):
    if 'proxy' in sys.argv[-1] or 'HAS_VFIO_USER' in os.environ:
        print(sys.argv[-1].split(',')[0], 'options:')
else:
    globals()[sys.argv[1]]()
