"""A JITServer, or a JVM that keeps compiling and reconnects. It ends after three minutes.

Usage: busy_peer.py client|server ADDRESS DELAY REQUEST QUERY CODE [CERT KEY]

The three messages are in hexadecimal. A JVM takes DELAY seconds for each answer.
"""

import signal
import socket
import ssl
import sys
import threading
import time

QUERIES = 20

side, address, delay, *rest = sys.argv[1:]
request, query, code = map(bytes.fromhex, rest[:3])
identity = rest[3:]
signal.alarm(180)


def secured(plain: socket.socket) -> socket.socket:
    plain.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    if not identity:
        return plain
    is_server = side == "server"
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER if is_server else ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname = False
    context.load_verify_locations(identity[0])
    if is_server:
        context.load_cert_chain(*identity)
    return context.wrap_socket(plain, server_side=is_server)


def expect(stream: socket.socket, message: bytes) -> None:
    if len(stream.recv(len(message))) < len(message):
        raise ConnectionError("the peer has closed")


def serve(plain: socket.socket) -> None:
    with secured(plain) as stream:
        while True:
            expect(stream, request)
            for _ in range(QUERIES):
                stream.sendall(query)
                expect(stream, query)
            stream.sendall(code)


def compile_methods() -> None:
    with secured(socket.create_connection((address, 38400))) as stream:
        while True:
            stream.sendall(request)
            for _ in range(QUERIES):
                expect(stream, query)
                if float(delay):
                    time.sleep(float(delay))
                stream.sendall(query)
            expect(stream, code)
            time.sleep(0.03)


if side == "server":
    listener = socket.create_server((address, 38400))
    print("listening", file=sys.stderr, flush=True)
    while True:
        threading.Thread(target=serve, args=[listener.accept()[0]], daemon=True).start()
while True:
    try:
        compile_methods()
    except OSError:
        time.sleep(1)
