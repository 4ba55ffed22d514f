"""The first program in a new network namespace: `namespace.py CHANNEL PORT[,PORT] COMMAND...`.

It brings loopback up, listens on each PORT there, sends those sockets to the test over the file descriptor CHANNEL, and
becomes COMMAND. The test can then serve COMMAND although no route leads out of the namespace.
"""

import fcntl
import os
import socket
import struct
import sys

# These are from netdevice(7). A `struct ifreq` has 40 bytes, and starts with the interface's name and flags.
SIOCGIFFLAGS = 0x8913
SIOCSIFFLAGS = 0x8914
IFF_UP = 0x1
IFREQ = struct.Struct("16sH22x")


def flags(control: socket.socket, interface: str) -> int:
    return IFREQ.unpack(fcntl.ioctl(control, SIOCGIFFLAGS, IFREQ.pack(interface.encode(), 0)))[1]


def bring_up_loopback_alone() -> None:
    with socket.socket() as control:
        if up := [name for _, name in socket.if_nameindex() if flags(control, name) & IFF_UP]:
            sys.exit(f"This is not a new network namespace, because these interfaces are up: {', '.join(up)}")
        fcntl.ioctl(control, SIOCSIFFLAGS, IFREQ.pack(b"lo", flags(control, "lo") | IFF_UP))


def main(channel_fd: str, ports: str, *command: str) -> None:
    bring_up_loopback_alone()
    listeners = [socket.create_server(("127.0.0.1", int(port))) for port in ports.split(",")]
    with socket.socket(fileno=int(channel_fd)) as channel:
        socket.send_fds(channel, [b"listeners"], [listener.fileno() for listener in listeners])
    os.execvp(command[0], command)


if __name__ == "__main__":
    main(*sys.argv[1:])
