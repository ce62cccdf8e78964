#!/usr/bin/env python3
"""RoCEv2, by another hand than the library's.

Usage: roce.py check FILE           checks each ICRC in a capture, and prints how many there were
       roce.py spoil FROM TO QPN    sends one packet with each defect
"""
import socket
import struct
import sys
import zlib

ETHERNET = 14
IP_MTU_DISCOVER, IP_PMTUDISC_DO = 10, 2


def icrc(packet):
    """Of an IP packet that lacks its last four bytes."""
    masked = bytearray(packet)
    if masked[0] >> 4 == 4:
        udp, changing = 20, [1, 8, 10, 11]
    else:
        udp, changing = 40, [1, 2, 3, 7]
        masked[0] |= 0x0F
    for index in [*changing, udp + 6, udp + 7, udp + 12]:
        masked[index] = 0xFF
    return struct.pack("<I", zlib.crc32(b"\xff" * 8 + masked))


def check(path):
    with open(path, "rb") as file:
        data = file.read()
    at, count = 24, 0
    while at < len(data):
        (length,) = struct.unpack_from("<I", data, at + 8)
        packet = data[at + 16 + ETHERNET : at + 16 + length]
        at += 16 + length
        count += 1
        if at > len(data) or icrc(packet[:-4]) != packet[-4:]:
            sys.exit(f"frame {count} is cut short, or has a wrong ICRC")
    print(count)


def spoil(source, destination, qpn):
    out = socket.socket(socket.AF_INET, socket.SOCK_DGRAM)
    out.setsockopt(socket.IPPROTO_IP, IP_MTU_DISCOVER, IP_PMTUDISC_DO)
    out.bind((source, 50000))

    def sealed(opcode=4, pkey=0xFFFF, number=int(qpn)):
        bth = struct.pack(">BBHII", opcode, 0, pkey, number, 0)
        ip = struct.pack(">BBHHHBBH", 0x45, 0, 44, 0, 0x4000, 0, 17, 0)
        ip += socket.inet_aton(source) + socket.inet_aton(destination)
        return bth + icrc(ip + struct.pack(">4H", 50000, 4791, 24, 0) + bth)

    wrong_icrc = bytes([sealed()[0] ^ 1]) + sealed()[1:]
    for datagram in b"short", wrong_icrc, sealed(0x3F), sealed(pkey=1), sealed(number=8), sealed():
        out.sendto(datagram, (destination, 4791))


{"check": check, "spoil": spoil}[sys.argv[1]](*sys.argv[2:])
