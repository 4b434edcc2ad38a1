"""An image registry with one image, `box:latest`, made of a folder: registry.py FOLDER

It prints its address.
"""

from __future__ import annotations

import gzip
import hashlib
import io
import json
import os
import platform
import sys
import tarfile
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

MANIFEST = "application/vnd.docker.distribution.manifest.v2+json"
PIECES = 8

blobs: dict[str, bytes] = {}


def digest(data: bytes) -> str:
    return f"sha256:{hashlib.sha256(data).hexdigest()}"


def store(kind: str, data: bytes) -> dict[str, object]:
    blobs[digest(data)] = data
    return {"mediaType": f"application/vnd.docker.{kind}", "size": len(data), "digest": digest(data)}


def build(folder: str) -> bytes:
    layer = io.BytesIO()
    with tarfile.open(fileobj=layer, mode="w") as archive:
        archive.add(folder, ".")
        # So that no engine has the layer already.
        text, entry = f"made for this test {os.urandom(8).hex()}\n".encode(), tarfile.TarInfo("unique")
        entry.size = len(text)
        archive.addfile(entry, io.BytesIO(text))
    architecture = {"x86_64": "amd64", "aarch64": "arm64"}[platform.machine()]
    files = {"type": "layers", "diff_ids": [digest(layer.getvalue())]}
    config = {"architecture": architecture, "os": "linux", "config": {}, "rootfs": files}
    parts = {
        "config": store("container.image.v1+json", json.dumps(config).encode()),
        "layers": [store("image.rootfs.diff.tar.gzip", gzip.compress(layer.getvalue(), 1))],
    }
    return json.dumps({"schemaVersion": 2, "mediaType": MANIFEST, **parts}).encode()


class Handler(BaseHTTPRequestHandler):
    def do_GET(self) -> None:
        name = self.path.rsplit("/", 1)[-1]
        data = manifest if name in ("", "latest", digest(manifest)) else blobs.get(name)
        body = data or b'{"errors": [{"code": "MANIFEST_UNKNOWN", "message": "manifest unknown"}]}'
        self.send_response(200 if data else 404)
        self.send_header("Content-Type", MANIFEST if data is manifest else "application/json")
        self.send_header("Docker-Content-Digest", digest(body))
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        size = max(len(body) // PIECES, 4096)
        for start in range(0, len(body) if self.command == "GET" else 0, size):
            self.wfile.write(body[start : start + size])
            # An engine reports progress only on a download that takes a while.
            time.sleep(0.05)

    do_HEAD = do_GET


manifest = build(sys.argv[1])
server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
print(f"127.0.0.1:{server.server_port}", flush=True)
server.serve_forever()
