"""/metrics, /healthz and the alert rules."""

import re
import socket
import subprocess
import sys
from http.client import HTTPConnection

from prometheus_client.parser import text_string_to_metric_families

from firmware_bridge.client import Client
from firmware_bridge.daemon import exporter
from support.bridge import wait_until
from support.bridge_harness import DaemonProcess
from support.environment import REPOSITORY_ROOT, require_programs
from support.fake_client import SAMPLES, open_gateway, switch_model

ALERTS_PATH = REPOSITORY_ROOT / "deploy/verifier-alerts.yml"


def fetch_page(port, path):
    connection = HTTPConnection("127.0.0.1", port, timeout=30)
    connection.request("GET", path)
    with connection.getresponse() as response:
        return response.status, response.read().decode()


def test_endpoints_report_verdicts_with_bounded_labels():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    with (
        DaemonProcess("--metrics", f"127.0.0.1:{port}") as daemon,
        Client(daemon.address) as client,
    ):
        verdict = client.check(SAMPLES, "yes", 'me"nu\n')
        for index in range(100):
            client.check(SAMPLES[:0], "yes", str(index))
        with socket.create_connection(("127.0.0.1", port)):  # an idle connection blocks nothing
            assert fetch_page(port, "/healthz") == (200, "ok\n")
        assert fetch_page(port, "/")[0] == 404
        page = wait_until(lambda: fetch_page(port, "/metrics")[1])
    values = {
        (sample.name, *(value for _, value in sorted(sample.labels.items()))): sample.value
        for family in text_string_to_metric_families(page)
        for sample in family.samples
    }
    assert values["verifier_verdicts_total", 'me"nu\n', "accept", "match"] == 1
    assert values["verifier_verdicts_total", "(other)", "reject", "empty_audio"] == 100 - 63
    assert values["verifier_confidence_sum", 'me"nu\n'] == verdict.confidence
    assert values["verifier_verdict_latency_seconds_count",] == 101
    assert values["verifier_model_info", verdict.model] == 1
    alert_metrics = set(re.findall(r"verifier_\w+", ALERTS_PATH.read_text()))
    absent_metrics = alert_metrics - {name for name, *_ in values}
    assert absent_metrics == {"verifier_hook_errors_total", "verifier_line_open"}


def test_health_fails_for_stalled_loop_and_missing_model(monkeypatch):
    monkeypatch.setattr(exporter, "STATUS_TIMEOUT_SECONDS", 0.01)
    with open_gateway() as gateway:
        get_health_error = exporter.MetricsExporter(
            gateway.mailbox, gateway.get_status
        ).get_health_error
        assert "did not respond" in get_health_error()
        switch_model(gateway, None)
        monkeypatch.setattr(gateway.mailbox, "post_callback", lambda callback: callback())
        assert "no model" in get_health_error()


def test_daemon_imports_no_http_library_by_default():
    program = (
        "import sys, firmware_bridge.daemon.server, verifier_tools.cli.commands.serve;"
        "print(sys.modules.keys() & {'prometheus_client', 'http.server'})"
    )
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "set()\n"


def test_alert_rules_pass_promtool():
    require_programs("promtool")
    command = ["promtool", "test", "rules", REPOSITORY_ROOT / "tests/bridge/alerts_test.yml"]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
