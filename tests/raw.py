"""docs/protocol.md spoken by hand, for what the real clients would never send, or never so."""

import contextlib
import hmac
import json
import secrets
import socket
import struct
import threading
from pathlib import Path
from urllib.parse import unquote, urlsplit

from xxhash import xxh3_64_intdigest as digest

import harness

MESSAGE, PIECE, COMMIT, ACK, WRITE = 1, 2, 3, 4, 5
REPLACE, APPEND = 1, 2
HEADER = struct.Struct("<4sIQQIIQ")
MIB = 1 << 20
TOKEN = "0f3c-correct-horse"


def frame(kind, serial, body=b"", payload=b"", *, body_size=None, payload_hash=None):
    size = len(body) if body_size is None else body_size
    if payload_hash is None:
        payload_hash = digest(payload) if payload else 0
    checked = struct.pack("<QQIIQ", serial, payload_hash, size, len(payload), kind)
    return b"H5WD" + struct.pack("<I", digest(checked + body) % 2**32) + checked + body + payload


def message(serial, op, **arguments):
    return frame(MESSAGE, serial, json.dumps({"op": op, **arguments}).encode())


def pieces(upload, dataset, data):
    """The frames of one chunk of a uint8 dataset with two axes, from its description."""
    size = len(data) if dataset["shared"] else dataset["tile"][1]
    tiles = [data[at : at + size].ljust(size, b"\0") for at in range(0, len(data), size)]
    kind = 0 if dataset["shared"] else 1
    return b"".join(
        frame(PIECE, upload, struct.pack("<IIQ", dataset["id"], kind, digest(tile)), tile)
        for tile in tiles
    )


def commit(serial, upload, dataset, chunk, flags=0):
    body = struct.pack("<QQQIIIQ", upload, 0, chunk, flags, 1, dataset["id"], 1)
    return frame(COMMIT, serial, body)


def put(serial, dataset, chunk, data, flags=0):
    return pieces(serial, dataset, data) + commit(serial, serial, dataset, chunk, flags)


def peak_memory(daemon):
    """In bytes, or 0 for a sanitized build, whose memory is not the product's."""
    if b"san_init" in Path(f"/proc/{daemon.pid}/exe").read_bytes():
        return 0
    status = Path(f"/proc/{daemon.pid}/status").read_text()
    return int(status.split("VmHWM:")[1].split()[0]) << 10


class Wire:
    """One connection. Closes at the end of a `with`."""

    def __init__(self, address):
        url = urlsplit(address)
        if url.scheme == "unix":
            self.socket = socket.socket(socket.AF_UNIX)
            self.socket.connect(unquote(url.path))
        else:
            self.socket = socket.create_connection((url.hostname, url.port))
        self.socket.settimeout(harness.PATIENCE)
        self.send = self.socket.sendall
        self.close = self.socket.close
        self.serial = 0

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()

    def __del__(self):
        if hasattr(self, "socket"):
            self.socket.close()

    def next(self):
        self.serial += 1
        return self.serial

    def _exactly(self, size):
        data = bytearray()
        while len(data) < size:
            if not (more := self.socket.recv(size - len(data))):
                raise EOFError
            data += more
        return data

    def receive(self):
        """The id of the next frame, and its message, or the chunk that it acknowledges."""
        _, _, serial, _, body_size, payload_size, kind = HEADER.unpack(self._exactly(HEADER.size))
        body = self._exactly(body_size)
        self.payload = self._exactly(payload_size)
        return serial, int.from_bytes(body, "little") if kind == ACK else json.loads(body)

    def last_word(self):
        """The one message that comes before the daemon closes the connection."""
        _, reply = self.receive()
        assert self.socket.recv(1) == b""
        return reply

    def ask(self, op, **arguments):
        """Sends a request, and returns its id."""
        self.send(message(self.next(), op, **arguments))
        return self.serial

    def reply_to(self, serial):
        answered, reply = self.receive()
        assert answered == serial, reply
        return reply

    def call(self, op, **arguments):
        return self.reply_to(self.ask(op, **arguments))

    def put(self, dataset, chunk, data):
        self.send(put(self.next(), dataset, chunk, data))
        return self.reply_to(self.serial)

    def define(self, name, chunks, size):
        definition = {"name": name, "type": "|u1", "shape": [chunks, size], "rows": None}
        return self.call("define", datasets=[definition])["datasets"][0]

    def greet(self, token=TOKEN, **more):
        """Returns the welcome, or the error."""
        self.nonce = secrets.token_hex(32)
        hello = {"version": 1, "client": secrets.token_hex(8), "name": "raw", "nonce": self.nonce}
        reply = self.call("hello", **{**hello, **more})
        if "challenge" not in reply:
            return reply
        self.challenge = reply["challenge"]
        return self.call("auth", proof=self.proof(token, "client"))

    def proof(self, token, side):
        text = f"{side}:{self.nonce}:{self.challenge}"
        return hmac.new(token.encode(), text.encode(), "sha256").hexdigest()


def greeted(address, **more):
    wire = Wire(address)
    wire.welcome = wire.greet(**more)
    assert "error" not in wire.welcome, wire.welcome
    return wire


@contextlib.contextmanager
def relay(socket_path, on_reply):
    """Gives the address of a relay for one client, which holds each reply while `on_reply` runs."""

    def forward_requests(client, daemon):
        with contextlib.suppress(OSError):
            while data := client.recv(MIB):
                daemon.send(data)
            daemon.socket.shutdown(socket.SHUT_WR)

    def serve():
        with listener.accept()[0] as client, Wire(f"unix://{socket_path}") as daemon:
            threading.Thread(target=forward_requests, args=(client, daemon), daemon=True).start()
            with contextlib.suppress(EOFError, ConnectionError):
                while True:
                    serial, reply = daemon.receive()
                    on_reply(reply)
                    client.sendall(frame(MESSAGE, serial, json.dumps(reply).encode()))

    path = f"{socket_path}.relay"
    with socket.create_server(path, family=socket.AF_UNIX) as listener:
        threading.Thread(target=serve, daemon=True).start()
        yield f"unix://{path}"


def token_option(folder):
    (folder / "token").write_text(TOKEN + "\n")
    return "--token-file", folder / "token"


def certificate(folder, name, host="IP:127.0.0.1"):
    """Makes a self-signed certificate, and returns its path and that of its key."""
    cert, key = folder / f"{name}.pem", folder / f"{name}.key"
    harness.run(
        *("openssl", "req", "-x509", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256"),
        *("-nodes", "-subj", f"/CN={name}", "-addext", f"subjectAltName={host}"),
        *("-out", cert, "-keyout", key),
    )
    return cert, key
