"""Networks of the tests' own: a relay that loses what it is told to, and namespaces."""

import contextlib
import select
import socket
import subprocess
import threading

import pytest

ACK = (4).to_bytes(8, "little")


class Relay:
    """Passes one connection at a time to a daemon, and cuts it when told to."""

    def __init__(self, daemon, path):
        self.address = f"unix://{path}"
        self.acks_to_drop = 0
        self.silences = 0  # connections that pass nothing on from their next acknowledgement
        self.cut_after = None  # bytes from the client
        self._daemon = daemon.socket_path
        self._listener = socket.create_server(str(path), family=socket.AF_UNIX)
        self._thread = threading.Thread(target=self._serve, daemon=True)
        self._thread.start()

    def close(self):
        self._listener.shutdown(socket.SHUT_RDWR)
        self._thread.join()
        self._listener.close()

    def _serve(self):
        with contextlib.suppress(OSError):
            while True:
                client, _ = self._listener.accept()
                with client, socket.socket(socket.AF_UNIX) as daemon, contextlib.suppress(OSError):
                    daemon.connect(self._daemon)
                    self._pass(client, daemon)

    def _pass(self, client, daemon):
        while True:
            source = select.select([daemon, client], [], [])[0][0]
            if not (data := source.recv(1 << 16)):
                return
            if source is daemon and self.acks_to_drop and data[32:40] == ACK:
                self.acks_to_drop -= 1
                return
            if source is daemon and self.silences and data[32:40] == ACK:
                self.silences -= 1
                while client.recv(1 << 16):
                    pass
                return
            if source is client and self.cut_after is not None:
                self.cut_after -= len(data)
                if self.cut_after < 0:
                    self.cut_after = None
                    return
            (client if source is daemon else daemon).sendall(data)


@contextlib.contextmanager
def namespace():
    """A network namespace: the pid that holds it, and the prefix that runs a command in it."""
    command = ["unshare", "--net", "sh", "-c", "echo; exec cat"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        if not holder.stdout.readline():
            pytest.skip("network namespaces need root")
        yield holder.pid, ["nsenter", f"--net=/proc/{holder.pid}/ns/net"]
