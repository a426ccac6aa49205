"""Telling this machine's own addresses from others, without asking a name server."""

import ipaddress
import socket


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host.strip("[]")).is_loopback
    except ValueError:
        return host.lower() == "localhost"


def loopback_interface() -> str:
    return socket.if_indextoname(1)  # lo on Linux, lo0 on macOS
