"""An object store on loopback: SeaweedFS, behind a relay that can drop connections."""

import json
import os
import re
import select
import socket
import socketserver
import subprocess
import threading
import time
from contextlib import ExitStack, contextmanager, suppress

import pytest

KEY, SECRET = "made-up-key", "made-up-secret"


@contextmanager
def serving(server):
    server.daemon_threads = True
    with server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()


@contextmanager
def seaweed(folder):
    """Yields the port of its S3 interface."""
    if not os.environ.get("SEAWEEDFS"):
        pytest.skip("SEAWEEDFS is not set; .ci/run sets it")
    names = [f"{part}.port{kind}" for part in ("master", "volume", "filer", "s3") for kind in ("", ".grpc")]
    with ExitStack() as stack:
        ports = {name: stack.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1] for name in names}
    user = {"name": "test", "credentials": [{"accessKey": KEY, "secretKey": SECRET}], "actions": ["Admin"]}
    anyone = {"name": "anonymous", "actions": ["Read:public", "List:public"]}
    (folder / "users.json").write_text(json.dumps({"identities": [user, anyone]}))
    flags = {"dir": folder, "ip": "127.0.0.1", "ip.bind": "127.0.0.1", "s3.config": folder / "users.json", **ports}
    flags |= {"master.telemetry": "false", "s3.port.iceberg": 0, "master.volumeSizeLimitMB": 64, "volume.max": 20}
    flags |= {"master.raftHashicorp": "true"}  # whose election is quick
    command = [os.environ["SEAWEEDFS"], "server", "-s3", *(f"-{name}={value}" for name, value in flags.items())]
    with (folder / "log").open("w") as log, subprocess.Popen(command, stdout=log, stderr=log, cwd=folder) as process:
        try:
            for _ in range(600):
                assert process.poll() is None, (folder / "log").read_text()[-2000:]
                with suppress(OSError), socket.create_connection(("127.0.0.1", ports["s3.port"])):
                    break
                time.sleep(0.1)
            yield ports["s3.port"]
        finally:
            process.kill()


class Relay(socketserver.ThreadingTCPServer):
    """Notes each range that is asked for. While `drops` is above 0, it cuts the answer to one after its first bytes."""

    def __init__(self, port):
        super().__init__(("127.0.0.1", 0), _Relaying)
        self.port, self.ranges, self.drops = port, [], 0


class _Relaying(socketserver.BaseRequestHandler):
    def handle(self):
        relay, left = self.server, None
        with suppress(OSError), socket.create_connection(("127.0.0.1", relay.port)) as upstream:
            for end in (self.request, upstream):
                end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            while data := (source := select.select([self.request, upstream], [], [])[0][0]).recv(1 << 16):
                if source is upstream:
                    self.request.sendall(data[:left])
                    if left is not None and (left := left - len(data)) <= 0:
                        return
                    continue
                if asked := re.search(rb"GET (\S+).*range: bytes=(\d+)-(\d+)", data, re.DOTALL | re.IGNORECASE):
                    relay.ranges.append((asked[1].decode(), size := int(asked[3]) + 1 - int(asked[2])))
                    if relay.drops > 0 and size > 4000:
                        relay.drops, left = relay.drops - 1, 3000
                upstream.sendall(data)
