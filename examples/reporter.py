"""Reports another compiler's messages to jitstatd: reporter.py [ADDRESS] [--gzip].

Needs `pip install grpcio grpcio-tools`.
"""

import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import grpc

sys.path.append(str(Path(__file__).resolve().parent.parent / "proto"))
api: Any = grpc.protos("jitstat/v1/jitstat.proto")
services: Any = grpc.services("jitstat/v1/jitstat.proto")


def batches() -> Iterator[Any]:
    """The header, and then one batch for each compilation. Your compiler's messages go here."""
    roles = {"CompileRequest": "ROLE_REQUEST", "Binary": "ROLE_CODE", "Error": "ROLE_FAILURE"}
    yield api.RecordRequest(header={"roles": roles})
    for number in range(100):
        messages = [
            api.Message(sender="SENDER_CLIENT", type_name="CompileRequest", declared_size=900)
        ]
        messages[0].method = f"Main.task{number % 10}()V"
        for file in (b"prelude.h", b"util.h", b"%d.h" % number):
            messages += [
                api.Message(
                    sender="SENDER_SERVER", type_name="FetchSource", declared_size=40, key=file
                ),
                api.Message(sender="SENDER_CLIENT", type_name="SourceBlob", declared_size=5000),
            ]
        end = "Error" if number % 20 == 0 else "Binary"
        messages.append(api.Message(sender="SENDER_SERVER", type_name=end, declared_size=2000))
        for step, message in enumerate(messages):
            message.client, message.connection, message.time_us = 1, 1, number * 10_000 + step * 250
        yield api.RecordRequest(messages=messages)


if __name__ == "__main__":
    address = next((word for word in sys.argv[1:] if word != "--gzip"), "127.0.0.1:38700")
    compression = grpc.Compression.Gzip if "--gzip" in sys.argv else None
    with grpc.insecure_channel(address, compression=compression) as channel:
        *_, last = services.StatisticsStub(channel).Record(batches())
    print(f"{last.messages} messages were counted")
