import json
import os
import secrets
import shutil
import socket
import subprocess
import sys
import tempfile
from pathlib import Path
from unittest.mock import Mock

import pytest

from colonnade.errors import UsageError
from colonnade.network.cluster import check_cluster, run_tasks

# Ray looks for outside addresses when it starts. Here it finds none, and dies with the drill.
ISOLATED = ["unshare", "--map-root-user", "--net", "--pid", "--mount-proc", "--kill-child"]
ISOLATED += ["sh", "-c", 'ip link set lo up && "$@"', "sh"]


def test_without_a_cluster_tasks_run_here_in_order():
    assert list(run_tasks(abs, [-3, 2, -1], cluster=None)) == [3, 2, 1]


@pytest.mark.parametrize(
    ("address", "tls", "mode", "complaint"),
    [
        ("127.0.0.1:6379", "0", "token", "RAY_USE_TLS=1"),
        ("127.0.0.1:6379", "1", "disabled", "RAY_AUTH_MODE=token"),
        ("ray://127.0.0.1:10001", "1", "token", "HOST:PORT"),
        ("local", "1", "token", "HOST:PORT"),
    ],
)
def test_an_unprotected_cluster_is_refused(monkeypatch, address, tls, mode, complaint):
    monkeypatch.setenv("RAY_USE_TLS", tls)
    monkeypatch.setenv("RAY_AUTH_MODE", mode)
    with pytest.raises(UsageError, match=complaint):
        check_cluster(address)


def test_a_cluster_that_is_not_there_is_refused_at_once(monkeypatch):
    monkeypatch.setenv("RAY_USE_TLS", "1")
    monkeypatch.setenv("RAY_AUTH_MODE", "token")
    with socket.socket() as closed, pytest.raises(UsageError, match="cannot be joined"):
        closed.bind(("127.0.0.1", 0))
        check_cluster(f"127.0.0.1:{closed.getsockname()[1]}")


def test_a_connection_that_the_caller_made_is_not_trusted(monkeypatch):
    monkeypatch.setenv("RAY_USE_TLS", "1")
    monkeypatch.setenv("RAY_AUTH_MODE", "token")
    monkeypatch.setitem(sys.modules, "ray", Mock())
    with pytest.raises(UsageError, match="using Ray already"):
        check_cluster("127.0.0.1:6379")


@pytest.fixture
def ray_environment(tmp_path):
    if not shutil.which("unshare") or subprocess.run([*ISOLATED, "openssl", "version"]).returncode:
        pytest.skip("needs network namespaces and openssl")
    key, certificate = tmp_path / "ray.key", tmp_path / "ray.crt"
    request = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=ray -addext"
    names = "subjectAltName=IP:127.0.0.1,DNS:localhost"
    subprocess.run([*request.split(), names, "-keyout", key, "-out", certificate], check=True)
    # Ray's socket paths must be short.
    with tempfile.TemporaryDirectory() as scratch:
        yield os.environ | {
            "PYTHONPATH": str(Path(__file__).parents[1]),
            "RAY_TMPDIR": scratch,
            "RAY_USE_TLS": "1",
            "RAY_TLS_SERVER_KEY": str(key),
            "RAY_TLS_SERVER_CERT": str(certificate),
            "RAY_TLS_CA_CERT": str(certificate),
            "RAY_AUTH_MODE": "token",
            "RAY_AUTH_TOKEN": secrets.token_hex(),
            "RAY_USAGE_STATS_ENABLED": "0",
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
        }


def test_two_nodes_with_killed_workers_give_the_one_machine_result(tmp_path, ray_environment):
    drill = [*ISOLATED, sys.executable, Path(__file__).with_name("ray_drill.py"), tmp_path]
    subprocess.run(drill, env=ray_environment, check=True, timeout=400)
    outcome = json.loads((tmp_path / "outcome.json").read_text())
    # Equal traffic shows that a retry sent the other party nothing twice.
    assert outcome["cluster"] == outcome["here"]
    assert len(outcome["here"]["rows"][0]) == 4000
    assert outcome["grids"][0] == outcome["grids"][1]
    assert len(outcome["grids"][0]) == 6
    assert (len(list(tmp_path.glob("killed*"))), len(list(tmp_path.glob("node-*")))) == (3, 2)
    assert (outcome["tasks"], outcome["error"]) == ([3, 2, 1], "a task's own error")
