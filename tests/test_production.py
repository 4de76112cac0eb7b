"""Follows docs/guides/production.md in one shell, with real PostgreSQL, nginx and Prometheus on loopback."""

import os
import re
import shutil
import signal
import socket
import subprocess
import sys
import threading
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score

import streameval as se
from tests import postgres
from tests.checks import assert_close
from tests.examples import blocks_of, is_shown_as
from tests.golden import monitor as golden
from tests.monitoring.store.traffic import query

ROOT = Path(__file__).parents[1]
OLD_MONITOR = golden.FOLDER / "v1-files.db"
# Debian keeps PostgreSQL's programs and nginx off a user's path.
FOLDERS = Path(sys.executable).parent, postgres.programs(), os.environ["PATH"], "/usr/sbin"
PATH = os.pathsep.join(str(folder) for folder in FOLDERS if folder)
PATIENCE_SECONDS = 600
# What /etc/nginx/nginx.conf gives the guide's file, but within the test's folder.
NGINX_MAIN = """
daemon off; master_process off; pid nginx.pid; error_log nginx.log; events {}
http {
    client_body_temp_path body; proxy_temp_path proxy; fastcgi_temp_path fastcgi;
    uwsgi_temp_path uwsgi; scgi_temp_path scgi; access_log off;
    include streameval.conf;
}
"""
START_NGINX = """
nginx -p "$PWD" -c nginx.conf -e nginx.log &
until [ -s nginx.pid ]; do sleep 0.1; done
"""

pytestmark = pytest.mark.xdist_group("production")


@contextmanager
def shell(folder):
    """Yield a function that runs commands in one bash, and returns what they print. Its jobs end with it."""
    variables = {name: value for name, value in os.environ.items() if not name.startswith("STREAMEVAL_")}
    variables |= {"PATH": PATH, "PGPASSWORD": postgres.PASSWORD, "no_proxy": "127.0.0.1"}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(["bash", "-e"], cwd=folder, env=variables, start_new_session=True, **pipes) as bash:

        def end():
            with suppress(ProcessLookupError):
                os.killpg(bash.pid, signal.SIGKILL)

        def run(commands):
            print(f"{{ {commands}\n}} > printed 2>&1 < /dev/null; echo", file=bash.stdin, flush=True)
            has_succeeded, printed = bash.stdout.readline(), (folder / "printed").read_text()
            assert has_succeeded, commands + printed
            return printed

        (watchdog := threading.Timer(PATIENCE_SECONDS, end)).start()
        try:
            yield run
        finally:
            watchdog.cancel()
            end()


def free_ports(*names):
    with ExitStack() as stack:
        sockets = {name: stack.enter_context(socket.create_server(("127.0.0.1", 0))) for name in names}
        return {name: server.getsockname()[1] for name, server in sockets.items()}


def follow(language, code, folder, run):
    """Do with a block what the guide tells its reader to do, and return what that prints."""
    if language == "sh":
        return run(code)
    if language == "python":
        (folder / "script.py").write_text(code)
        return run("python script.py")
    if language == "nginx":
        (folder / "streameval.conf").write_text(code)
        (folder / "nginx.conf").write_text(NGINX_MAIN)
        return run(START_NGINX)
    name = code.splitlines()[0].removeprefix("# ")  # Any other block is a file to save.
    (folder / name).write_text(code.replace("interval: 1m", "interval: 1s"))
    return ""


def require_programs(*names):
    if missing := [name for name in names if not shutil.which(name, path=PATH)]:
        pytest.skip(f"install {' and '.join(missing)}")


def with_ports(text, ports):
    """Return the text with each port of the guide replaced by the one that this test may use."""
    return re.sub(rf"\b({'|'.join(ports)})\b", lambda match: str(ports[match[0]]), text)


class Installation(NamedTuple):
    folder: Path
    server: postgres.Server
    outputs: list[tuple[str, str]]  # What each step printed, and what the guide shows for it.

    def monitor(self, name):
        is_file = name.endswith(".db")
        return se.Monitor(self.folder / name if is_file else self.server.url.removesuffix("postgres") + name)

    def logs(self):
        return pd.read_csv(self.folder / "predictions.csv").merge(pd.read_csv(self.folder / "labels.csv"))


@pytest.fixture(scope="module")
def installation(needs_postgres, tmp_path_factory):
    """Follow the whole guide, with a monitor that 0.2.0 wrote as the one to upgrade."""
    pytest.importorskip("apprise")
    require_programs("nginx", "prometheus", "curl", "openssl")
    folder, outputs = tmp_path_factory.mktemp("production"), []
    shutil.copytree(ROOT / "examples", folder / "examples")
    shutil.copy(OLD_MONITOR, folder / "cards.db")
    with postgres.running_server(fsync="off") as server:
        ports = {"5432": server.port} | free_ports("8001", "8002", "8443", "9000", "9090")
        with shell(folder) as run:
            for block in blocks_of(ROOT / "docs" / "guides/production.md"):
                printed = follow(block.language, with_ports(block.code, ports), folder, run)
                outputs.append((printed, with_ports(block.output or "", ports)))
        yield Installation(folder, server, outputs)


def test_each_step_prints_what_the_guide_shows(installation):
    unexpected = [printed for printed, shown in installation.outputs if not is_shown_as(printed, shown)]
    assert not unexpected, "\n".join(unexpected)


def test_two_replicas_send_one_alert_to_the_webhook(installation):
    messages = (installation.folder / "messages.txt").read_text()
    headings = re.findall("^(?:Opened|Resolved|Slice): [^,\n]*", messages, re.MULTILINE)
    assert headings == ["Opened: Incident 1 in fraud", "Slice: country = NZ"]


@pytest.mark.parametrize("name", ["restored", "undumped", "restored.db"])
def test_a_restored_monitor_has_every_row_and_the_incident_and_takes_more(installation, name):
    logs = installation.logs()
    labels, scores = [*logs.y, 1, 0], [*logs.p, 0.9, 0.2]  # The last two came over HTTP.
    with installation.monitor(name) as monitor:
        report = monitor.between(None, None).compute().overall
        assert report["count"] == len(labels)
        assert report["roc_auc"] == pytest.approx(roc_auc_score(labels, scores), abs=1e-9)
        assert [(incident.id, incident.by) for incident in monitor.incidents()] == [(1, {"country": "NZ"})]
        assert monitor.add_labels(["c"], [1])["added"] == 1


@pytest.mark.parametrize("name", ["fraud", "backup.db"])
def test_the_query_for_grafana_gives_each_days_auc(installation, name):
    (sql,) = (
        block.code for block in blocks_of(ROOT / "docs/reference/service.md") if block.language == "sql"
    )
    days = (logs := installation.logs())[logs.country == "NZ"].groupby(logs.ts.str[:10])
    with installation.monitor(name) as monitor:
        monitor.check()
        values = query(monitor, sql).query("metric == 'country = NZ'").value.tolist()
    assert values == pytest.approx([roc_auc_score(day.y, day.p) for _, day in days])


def test_a_monitor_of_0_2_0_reaches_postgresql_with_its_results_and_its_backup_is_untouched(installation):
    assert (installation.folder / "before-upgrade" / "cards.db").read_bytes() == OLD_MONITOR.read_bytes()
    _, result_of, _ = golden.RECIPES["-files"]
    with installation.monitor("cards") as monitor:
        assert_close(result_of(monitor), golden.recorded(OLD_MONITOR), 1e-9)


def test_the_monitors_guide_sends_rows_over_http(tmp_path):
    pytest.importorskip("flask")
    require_programs("curl", "openssl")
    (block,) = (block for block in blocks_of(ROOT / "docs/guides/monitor.md") if "curl" in block.code)
    with se.Monitor.create(tmp_path / "cards.db", se.BinaryEvaluator(), by=["country"]) as monitor:
        with shell(tmp_path) as run:
            assert run(with_ports(block.code, free_ports("8000"))) == block.output
        assert monitor.between(None, None).compute()["country", "DE"]["tp"] == 1
