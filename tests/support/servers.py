"""Throwaway PostgreSQL, PgBouncer and Temporal servers on loopback, and the fixtures that share them."""

import os
import secrets
import shutil
import signal
import socket
import subprocess
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

import pytest

PASSWORD = "s3cret-of-the-tests"
MARKS = {"postgres_server": "postgres", "temporal_address": "temporal"}


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


class Server:
    """A program in a folder of its own. PostgreSQL and PgBouncer refuse to run as root."""

    user = "nobody" if os.geteuid() == 0 else None
    stop_signal = signal.SIGTERM

    def __init__(self):
        self.folder = Path(tempfile.mkdtemp(prefix="pigo-server-"))
        self.port = free_port()
        self.process = None
        if self.user:
            shutil.chown(self.folder, self.user)

    def spawn(self, program, *arguments):
        env = {"PATH": os.environ["PATH"], "HOME": str(self.folder), "TEMPORAL_VERSION_CHECK_DISABLED": "1"}
        command = [shutil.which(program), *map(str, arguments)]
        with open(self.folder / "log", "ab") as log:
            return subprocess.Popen(command, cwd=self.folder, env=env, user=self.user, stdout=log, stderr=log)

    def start(self):
        self.process = self.spawn(*self.command())
        deadline = time.monotonic() + 90
        while not self.ready():
            if self.process.poll() is not None or time.monotonic() > deadline:
                raise RuntimeError(f"{self.process.args[0]} did not start:\n{(self.folder / 'log').read_text()}")
            time.sleep(0.05)

    def ready(self):
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", self.port)) == 0

    def stop(self):
        if self.process:
            self.process.send_signal(self.stop_signal)
            self.process.wait(60)

    def restart(self):
        self.stop()
        self.start()

    def __enter__(self):
        try:
            self.start()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *error):
        self.stop()
        shutil.rmtree(self.folder)


class Postgres(Server):
    """`stop` is an immediate shutdown, so `restart` goes through crash recovery."""

    stop_signal = signal.SIGQUIT

    def __init__(self, *, fsync=False):
        super().__init__()
        self.fsync = fsync
        (self.folder / "password").write_text(PASSWORD)
        options = ["-U", "pigo", "--pwfile=password", "-A", "scram-sha-256", "-E", "UTF8", "--no-locale", "--no-sync"]
        if self.spawn("initdb", "-D", "data", *options).wait():
            raise RuntimeError(f"initdb failed:\n{(self.folder / 'log').read_text()}")

    def command(self):
        settings = ["--max_connections=200", f"--fsync={self.fsync}"]
        return "postgres", "-D", "data", "-h", "127.0.0.1", "-p", self.port, "-k", "", *settings

    def ready(self):
        import psycopg

        try:
            return bool(self.sql("SELECT 1"))
        except psycopg.OperationalError:
            return False

    @contextmanager
    def frozen(self):
        """During the block the server keeps its sockets and answers nothing, as with a stuck disk."""
        self.process.send_signal(signal.SIGSTOP)
        os.waitpid(self.process.pid, os.WUNTRACED)
        children = Path(f"/proc/{self.process.pid}/task/{self.process.pid}/children").read_text()
        backends = [int(pid) for pid in children.split()]
        try:
            for pid in backends:
                os.kill(pid, signal.SIGSTOP)
            yield
        finally:
            for pid in (*backends, self.process.pid):
                os.kill(pid, signal.SIGCONT)

    def url(self, database="postgres"):
        return f"postgresql://pigo:{PASSWORD}@127.0.0.1:{self.port}/{database}"

    def sql(self, statement):
        return sql(self.url(), statement)

    def new_database(self):
        name = f"test_{secrets.token_hex(6)}"
        self.sql(f"CREATE DATABASE {name}")
        return self.url(name)


class PgBouncer(Server):
    """Transaction mode, with few connections, handed out in turn, and no help with prepared statements."""

    stop_signal = signal.SIGKILL

    def __init__(self, postgres):
        super().__init__()
        (self.folder / "users").write_text(f'"pigo" "{PASSWORD}"\n')
        (self.folder / "pgbouncer.ini").write_text(
            f"[databases]\n* = host=127.0.0.1 port={postgres.port}\n"
            f"[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {self.port}\nunix_socket_dir =\n"
            "auth_type = scram-sha-256\nauth_file = users\npool_mode = transaction\ndefault_pool_size = 3\n"
            "server_round_robin = 1\nserver_reset_query_always = 1\n"
        )

    def command(self):
        return "pgbouncer", "pgbouncer.ini"


class Temporal(Server):
    user = None
    stop_signal = signal.SIGKILL

    @property
    def address(self):
        return f"127.0.0.1:{self.port}"

    def command(self):
        return "temporal", "server", "start-dev", "--headless", "--ip", "127.0.0.1", "--port", self.port

    def ready(self):
        probe = ("temporal", "workflow", "count", "--address", self.address)
        return super().ready() and self.spawn(*probe).wait() == 0


def sql(url, statement):
    """Run one statement, and return its rows if it has any."""
    import psycopg

    with psycopg.connect(url, autocommit=True) as connection:
        cursor = connection.execute(statement)
        return cursor.fetchall() if cursor.description else None


def require(*programs):
    missing = [program for program in programs if not shutil.which(program)]
    if not missing:
        return
    reason = f"needs {' and '.join(missing)} on PATH"
    if os.environ.get("REQUIRE_SERVERS"):
        pytest.fail(reason)
    pytest.skip(reason)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        for fixture in MARKS.keys() & getattr(item, "fixturenames", ()):
            item.add_marker(MARKS[fixture])


@pytest.fixture(scope="session")
def postgres_server():
    require("initdb", "postgres")
    with Postgres() as server:
        yield server


@pytest.fixture
def postgres_url(postgres_server):
    """A new, empty database."""
    url = postgres_server.new_database()
    yield url
    postgres_server.sql(f"DROP DATABASE {url.rpartition('/')[2]} WITH (FORCE)")


@pytest.fixture(scope="session")
def pgbouncer_server(postgres_server):
    require("pgbouncer")
    with PgBouncer(postgres_server) as server:
        yield server


@pytest.fixture
def pgbouncer_url(postgres_server, pgbouncer_server, postgres_url):
    """The database of `postgres_url`, through PgBouncer."""
    return postgres_url.replace(f":{postgres_server.port}/", f":{pgbouncer_server.port}/")


@pytest.fixture(scope="session")
def temporal_address():
    require("temporal")
    with Temporal() as server:
        yield server.address
