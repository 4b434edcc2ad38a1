"""A package index, a git server and an echo, over TLS with an authority of its own and over plain HTTP.

Usage: hosts.py FOLDER KEY. It listens on 127.0.0.2, which a sandbox does not keep for itself, and on
localhost, prints the three ports, and logs each request in FOLDER/requests.
"""

import base64
import gzip
import io
import os
import ssl
import subprocess
import sys
import threading
import time
import zipfile
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

FOLDER, KEY = Path(sys.argv[1]), sys.argv[2]
WHEEL = "tea-1.0-py3-none-any.whl"


def run(*words):
    subprocess.run(words, cwd=FOLDER, check=True, capture_output=True)


def wheel():
    archive = io.BytesIO()
    with zipfile.ZipFile(archive, "w") as files:
        files.writestr("tea.py", "KIND = 'green'\n")
        files.writestr("tea-1.0.dist-info/METADATA", "Metadata-Version: 2.1\nName: tea\nVersion: 1.0\n")
        files.writestr("tea-1.0.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
        files.writestr("tea-1.0.dist-info/RECORD", "")
    return archive.getvalue()


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def log_message(self, *_):
        pass

    def reply(self, body, status=200, **headers):
        self.send_response(status)
        for name, value in {"Content_Length": len(body), "Content_Type": "text/html", **headers}.items():
            self.send_header(name.replace("_", "-"), str(value))
        self.end_headers()
        self.wfile.write(body)

    def has_key(self):
        scheme, _, rest = self.headers.get("Authorization", "").partition(" ")
        return (base64.b64decode(rest).decode().partition(":")[2] if scheme == "Basic" else rest) == KEY

    def do_GET(self):
        path, _, query = self.path.partition("?")
        with (FOLDER / "requests").open("a") as log:
            print(self.server.server_port, self.path, self.headers.get("Authorization"), file=log)
        if path == "/hello":
            self.reply(b"hello\n")
        elif path == "/redirect":
            self.reply(b"", 302, Location=query)
        elif path == "/slow":
            self.reply(b"first\n", Content_Length=13)
            while not (FOLDER / "go").exists():
                time.sleep(0.02)
            self.wfile.write(b"second\n")
        elif not self.has_key():
            self.reply(b"", 401, WWW_Authenticate='Basic realm="tea"')
        elif path == "/echo":
            said = self.headers["Authorization"]
            self.reply(f"welcome: {said} {KEY} {base64.b64encode(KEY.encode()).decode()}\n".encode(), X_Echo=said)
        elif path == "/zipped":
            self.reply(gzip.compress(KEY.encode()), Content_Encoding="gzip")
        elif path == "/simple/tea/":
            self.reply(f'<a href="/{WHEEL}">{WHEEL}</a>'.encode())
        elif path == f"/{WHEEL}":
            self.reply(wheel(), Content_Type="application/zip")
        else:
            self.git(path, query)

    do_POST = do_GET

    def body(self):
        if self.headers.get("Transfer-Encoding") != "chunked":
            return self.rfile.read(int(self.headers.get("Content-Length", 0)))
        whole = b""
        while size := int(self.rfile.readline(), 16):
            whole += self.rfile.read(size + 2)[:-2]
        self.rfile.readline()
        return whole

    def git(self, path, query):
        variables = {
            "PATH": os.environ["PATH"],
            "GIT_PROJECT_ROOT": str(FOLDER),
            "GIT_HTTP_EXPORT_ALL": "1",
            "REMOTE_USER": "agent",
            "REQUEST_METHOD": self.command,
            "PATH_INFO": path,
            "QUERY_STRING": query,
            "CONTENT_TYPE": self.headers.get("Content-Type", ""),
        }
        said = subprocess.run(
            ["git", "http-backend"], check=False, input=self.body(), env=variables, capture_output=True
        ).stdout
        head, _, body = said.partition(b"\r\n\r\n")
        headers = dict(line.split(": ", 1) for line in head.decode().splitlines())
        self.reply(body, int(headers.get("Status", "200")[:3]), Content_Type=headers.get("Content-Type", "text/plain"))


def serve(address, context=None):
    server = ThreadingHTTPServer((address, 0), Handler)
    if context:
        server.socket = context.wrap_socket(server.socket, server_side=True, do_handshake_on_connect=False)
    threading.Thread(target=server.serve_forever).start()
    return server.server_port


FOLDER.mkdir()
(FOLDER / "requests").touch()
new = ["openssl", "req", "-x509", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes"]
run(*new, "-keyout", "ca.key", "-out", "ca.pem", "-subj", "/CN=authority", "-addext", "keyUsage=keyCertSign")
run(
    *new,
    *("-keyout", "host.key", "-out", "host.pem", "-subj", "/CN=host", "-CA", "ca.pem", "-CAkey", "ca.key"),
    *("-addext", "subjectAltName=IP:127.0.0.2,DNS:localhost", "-addext", "basicConstraints=CA:FALSE"),
)
run("git", "init", "--bare", "tea.git")
tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
tls.load_cert_chain(FOLDER / "host.pem", FOLDER / "host.key")
print(serve("127.0.0.2", tls), serve("127.0.0.2"), serve("127.0.0.1", tls), flush=True)
