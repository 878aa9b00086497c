"""A dedicated PostgreSQL cluster for the tests, in a temporary directory, listening only on a Unix socket there."""

import os
import shutil
import signal
import subprocess
import tempfile
import time
import uuid
from contextlib import contextmanager
from pathlib import Path

import psycopg
import pytest


class PostgresqlCluster:
    def __init__(self, directory):
        initdb_paths = sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb")) or [shutil.which("initdb")]
        if not initdb_paths[-1]:
            pytest.fail("these tests need PostgreSQL's server programs: apt-get install postgresql")
        self._bin_directory = Path(initdb_paths[-1]).parent
        self._directory = directory
        self._process_options = {"cwd": directory, "stdout": subprocess.DEVNULL}
        if os.geteuid() == 0:
            # PostgreSQL does not run as root.
            shutil.chown(directory, "nobody")
            self._process_options["user"] = "nobody"
        arguments = ["-D", "data", "-U", "tester", "-A", "trust", "-E", "UTF8", "--no-sync", "--no-locale"]
        subprocess.run([self._bin_directory / "initdb", *arguments], check=True, **self._process_options)

    def start(self):
        arguments = ["-D", "data", "-k", self._directory, "-c", "listen_addresses=", "-c", "log_min_messages=panic"]
        # No test cuts the power, and syncing every test's database makes a shutdown take half a minute.
        arguments += ["-c", "fsync=off"]
        self._server = subprocess.Popen([self._bin_directory / "postgres", *arguments], **self._process_options)
        while subprocess.run(
            [self._bin_directory / "pg_isready", "-q", "-h", self._directory, "-U", "tester"]
        ).returncode:
            assert self._server.poll() is None, "PostgreSQL did not start"
            time.sleep(0.05)

    def stop(self):
        self._server.send_signal(signal.SIGINT)
        self._server.wait()

    def create_database(self):
        name = f"test_{uuid.uuid4().hex}"
        with psycopg.connect(host=self._directory, user="tester", dbname="postgres", autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE {name}")
        return f"postgresql://tester@/{name}?host={self._directory}"


@contextmanager
def run_cluster():
    with tempfile.TemporaryDirectory(prefix="isobooth-pg-") as directory:
        cluster = PostgresqlCluster(directory)
        cluster.start()
        try:
            yield cluster
        finally:
            cluster.stop()
