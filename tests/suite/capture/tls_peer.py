"""One end of TLS connections that carry messages of given sizes, set up as OpenJ9's are.

Usage: tls_peer.py client|server ADDRESS CERT KEY CIPHER < ROWS

CIPHER is one of TLS 1.2, or `default` for TLS 1.3. Each row is `CONNECTION SENDER BYTES`.
"""

import itertools
import socket
import ssl
import sys

side, address, cert, key, cipher = sys.argv[1:]
is_server = side == "server"
context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER if is_server else ssl.PROTOCOL_TLS_CLIENT)
context.check_hostname = False
context.load_verify_locations(cert)
if cipher != "default":
    context.maximum_version = ssl.TLSVersion.TLSv1_2
    context.set_ciphers(cipher)
if is_server:
    context.load_cert_chain(cert, key)
    context.verify_mode = ssl.CERT_OPTIONAL
    listener = socket.create_server((address, 38400))
    print("listening", file=sys.stderr, flush=True)

rows = sorted((line.split() for line in sys.stdin), key=lambda row: int(row[0]))
for _, messages in itertools.groupby(rows, key=lambda row: row[0]):
    if is_server:
        plain = listener.accept()[0]
    else:
        plain = socket.create_connection((address, 38400))
        plain.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    with context.wrap_socket(plain, server_side=is_server) as stream:
        for _, sender, size in messages:
            if sender == side:
                stream.sendall(bytes(int(size)))
                continue
            left = int(size)
            while left > 0:
                received = stream.recv(left)
                if not received:
                    sys.exit("the peer has closed")
                left -= len(received)
        stream.unwrap()
