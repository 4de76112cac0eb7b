"""A real PostgreSQL server on loopback, in a temporary folder, that a test may kill and restart."""

import os
import shutil
import signal
import socket
import subprocess
import tempfile
import time
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path

PASSWORD = "hunter2-secret"


def programs():
    """Return the folder of PostgreSQL's programs, which Debian keeps off the path, or None."""
    found = shutil.which("initdb") or max(Path("/usr/lib/postgresql").glob("*/bin/initdb"), default=None)
    return found and Path(found).resolve().parent


class Server:
    def __init__(self, folder, settings):
        self.folder, self.settings, self.process, self._numbers = folder, settings, None, count()
        self._user = {"user": "nobody"} if os.geteuid() == 0 else {}  # PostgreSQL refuses to run as root.
        (folder / "password").write_text(PASSWORD)
        if self._user:
            shutil.chown(folder, "nobody")
        options = "--username=monitor --pwfile=password --auth=password --encoding=UTF8 --locale=C --no-sync"
        command = [programs() / "initdb", "data", *options.split()]
        subprocess.run(command, cwd=folder, check=True, capture_output=True, **self._user)
        with socket.create_server(("127.0.0.1", 0)) as free:
            self.port = free.getsockname()[1]
        self.url = f"postgresql://monitor:{PASSWORD}@127.0.0.1:{self.port}/postgres"

    def start(self):
        """Start the server, and wait until it has recovered from any crash."""
        import psycopg

        settings = {"port": self.port, "listen_addresses": "127.0.0.1", "unix_socket_directories": ""}
        flags = [f"--{name}={value}" for name, value in (settings | self.settings).items()]
        deadline, self.process = time.monotonic() + 120, None
        while time.monotonic() < deadline:
            # It exits at once for as long as a process of the killed server remains.
            if self.process is None or self.process.poll() is not None:
                with (self.folder / "log").open("a") as log:
                    command = [programs() / "postgres", "-D", "data", *flags]
                    self.process = subprocess.Popen(command, cwd=self.folder, stderr=log, **self._user)
            with suppress(psycopg.OperationalError):
                return psycopg.connect(self.url).close()
            time.sleep(0.05)
        raise TimeoutError((self.folder / "log").read_text()[-2000:])

    def kill(self):
        """End the server and all its processes at once, as a crash would."""
        self.process.send_signal(signal.SIGSTOP)
        children = subprocess.run(["pgrep", "-P", str(self.process.pid)], capture_output=True).stdout.split()
        for pid in map(int, children):
            with suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)
        self.process.kill()
        self.process.wait()

    def new_url(self):
        """Return the URL of an empty schema, which is quicker to make than a database."""
        import psycopg

        name = f"monitor_{next(self._numbers)}"
        with psycopg.connect(self.url) as connection:
            connection.execute(f"CREATE SCHEMA {name}")
        return f"{self.url}?options=-csearch_path%3D{name}"


@contextmanager
def running_server(**settings):
    with tempfile.TemporaryDirectory() as folder:
        server = Server(Path(folder), settings)
        try:
            server.start()
            yield server
        finally:
            if server.process is not None and server.process.poll() is None:
                server.process.send_signal(signal.SIGQUIT)
                server.process.wait()
