"""A throwaway OpenSSH server on loopback, for the user who runs the tests, and a link to it that can be cut."""

import os
import socket
import subprocess
import threading
from contextlib import suppress
from pathlib import Path

from tests.support.servers import Server


class Sshd(Server):
    user = None

    def start(self):
        if os.geteuid() == 0:
            Path("/run/sshd").mkdir(exist_ok=True)  # As root, it confines its own children there.
        for key in ("host", "client"):
            subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", self.folder / key], check=True)
        (self.folder / "known").write_text("box " + (self.folder / "host.pub").read_text())
        super().start()

    def command(self):
        settings = {
            "ListenAddress": f"127.0.0.1:{self.port}",
            "HostKey": self.folder / "host",
            "AuthorizedKeysFile": self.folder / "client.pub",
            "AuthenticationMethods": "publickey",
            "PidFile": "none",
            "StrictModes": "no",
            "UsePAM": "no",
            "SetEnv": f"HOME={self.folder}",
        }
        return "sshd", "-D", "-e", "-f", os.devnull, *(f"-o{name}={value}" for name, value in settings.items())

    def ssh(self, port=None):
        """The command that runs its further arguments there."""
        settings = {
            "IdentityFile": self.folder / "client",
            "IdentitiesOnly": "yes",
            "IdentityAgent": "none",
            "UserKnownHostsFile": self.folder / "known",
            "HostKeyAlias": "box",
            "KexAlgorithms": "curve25519-sha256",
            "Port": port or self.port,
        }
        return ["ssh", "-F", os.devnull, *(f"-o{name}={value}" for name, value in settings.items()), "127.0.0.1"]


class Wire:
    """Passes connections on to a port of this machine, until `cut` drops those that are open."""

    def __init__(self, port):
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.port = self._listener.getsockname()[1]
        self._sockets = []
        threading.Thread(target=self._accept, args=(port,), daemon=True).start()

    def _accept(self, port):
        with suppress(OSError):
            while True:
                near, _ = self._listener.accept()
                far = socket.create_connection(("127.0.0.1", port))
                self._sockets += [near, far]
                for ends in ((near, far), (far, near)):
                    threading.Thread(target=self._relay, args=ends, daemon=True).start()

    def _relay(self, source, sink):
        with suppress(OSError):
            while data := source.recv(65536):
                sink.sendall(data)
            sink.shutdown(socket.SHUT_WR)

    def cut(self):
        while self._sockets:
            with self._sockets.pop() as end, suppress(OSError):
                end.shutdown(socket.SHUT_RDWR)

    def close(self):
        self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()
        self.cut()
