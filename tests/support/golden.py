"""Collect the machine-readable outputs that tests/golden holds, through the CLI alone.

It imports nothing from the product, so it runs against any release: see tests/golden/README.md.
"""

import json
import re
import subprocess
import sys
import tempfile
import threading
from contextlib import contextmanager
from pathlib import Path

from websockets.sync.client import connect
from websockets.sync.server import serve

from support.environment import (
    EXAMPLE_AUDIO_DIRECTORY,
    REPOSITORY_ROOT,
    read_example_audio,
    run_cli,
)

FIXTURE_DIRECTORY = REPOSITORY_ROOT / "tests/fixtures/format-1"
NETWORK_MODEL, LITE_MODEL = FIXTURE_DIRECTORY / "network.uvm", FIXTURE_DIRECTORY / "onsets.uvm"
GRAMMAR_OPTION = "--grammar", REPOSITORY_ROOT / "examples/call.gram"
MODEL_OPTIONS = "--model", NETWORK_MODEL, *GRAMMAR_OPTION
# (audio name, reference, hypothesis)
TRIALS = (
    ("yes", "yes", "yes"),
    ("no", "no", "no"),
    ("seven", "seven", "seven"),
    ("digits", "four one five nine", "four one five nine"),
    ("no", "no", "yes"),
    ("seven", "seven", "six"),
    ("digits", "four one five nine", "four one nine nine"),
    ("noise", "", "yes"),
)

# Key paths whose values are message wording, or differ between runs. Only their type is recorded.
VOLATILE_KEY_PATH = re.compile(
    r"/flash/(gateway|message)|/model-diff/.*/changes|/tune-\w+/model|/slot-record/newest"
    r"|/status/(uptime_seconds|links|latency_ms/.*|update/trusted_keys)"
    r"|/status-prometheus/verifier_(uptime_seconds|links|latency_seconds.*)"
)


def run_command(*args):
    result = run_cli(*args)
    assert result.returncode == 0, result.stderr
    return result.stdout


def run_json_command(*args):
    return [json.loads(line) for line in run_command(*args, "--json").splitlines()]


def write_trial_manifest(directory, speaker_count=1):
    """Write TRIALS once per speaker, each speaker's audio starting 1 ms later."""
    rows = (
        {
            "id": f"{speaker}-{index}",
            "audio_filepath": str(EXAMPLE_AUDIO_DIRECTORY / f"{name}.wav"),
            "offset": speaker / 1000,
            "text": reference,
            "outcome": None if reference else "noise",
            "hypothesis": {"text": hypothesis},
            "speaker": f"speaker-{speaker}",
            "context": "menu",
        }
        for speaker in range(speaker_count)
        for index, (name, reference, hypothesis) in enumerate(TRIALS)
    )
    path = directory / "trials.jsonl"
    path.write_text("".join(f"{json.dumps(row)}\n" for row in rows))
    return path


@contextmanager
def start_server(ready_text, *args):
    """Run a command, and yield the last word of the log line that contains `ready_text`."""
    command = [sys.executable, "-m", "verifier_tools", *map(str, args)]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        try:
            yield next(line for line in process.stderr if ready_text in line).split()[-1]
        finally:
            process.terminate()
            process.communicate(timeout=30)


@contextmanager
def start_daemon(directory, *options):
    path = directory / "socket"
    with start_server("ready", "serve", "--socket", path, "--model", NETWORK_MODEL, *options):
        yield f"unix:{path}"


def collect_check_outputs(directory):
    manifest_option = "--manifest", write_trial_manifest(directory)
    return {
        "check": run_json_command("check", *manifest_option, *MODEL_OPTIONS),
        "explain": run_json_command("explain", *manifest_option, "--id", "0-6", *MODEL_OPTIONS),
    }


def collect_model_outputs(directory):
    return {
        "model-show": run_json_command("model", "show", NETWORK_MODEL),
        "model-diff": run_json_command("model", "diff", LITE_MODEL, NETWORK_MODEL),
    }


def collect_evaluation_outputs(directory):
    arguments = write_trial_manifest(directory, speaker_count=30), *MODEL_OPTIONS, "--jobs", 1
    tune_arguments = "tune", *arguments, "-o", directory / "tuned.uvm"
    return {
        "eval": run_json_command("eval", *arguments),
        "tune-cost": run_json_command(*tune_arguments, "--reject-at-most", "5%"),
        "tune-budget": run_json_command(*tune_arguments, "--budget", "20%"),
    }


def collect_gateway_outputs(directory):
    key_path, state_directory = directory / "key", directory / "state"
    run_command("model", "keygen", key_path)
    options = "--state", state_directory, "--trust", f"{key_path}.pub"
    with start_daemon(directory, *options) as address:
        gateway_option = "--gateway", address
        outputs = {"flash": []}
        for model_path in (LITE_MODEL, NETWORK_MODEL):
            outputs["flash"] += run_json_command(
                "flash", model_path, *gateway_option, "--key", key_path, "--force"
            )
        manifest_path = write_trial_manifest(directory)
        run_command("check", "--manifest", manifest_path, *GRAMMAR_OPTION, *gateway_option)
        outputs["status"] = run_json_command("status", *gateway_option)
        outputs["status-prometheus"] = parse_prometheus_text(
            run_command("status", *gateway_option, "--prometheus")
        )
    outputs["slot-record"] = json.loads((state_directory / "record-1").read_text().splitlines()[1])
    return outputs


def parse_prometheus_text(text):
    """Map each series to its value, and each TYPE line to its type. Omit the HELP wording."""
    lines = (line for line in text.splitlines() if not line.startswith("# HELP"))
    return dict(line.rsplit(" ", 1) for line in lines)


def collect_vosk_outputs(directory):
    def respond_with_yes(connection):
        for message in connection:
            if isinstance(message, bytes):
                connection.send(json.dumps({"partial": ""}))
            elif "eof" in message:
                words = [{"word": "yes", "start": 0.1, "end": 0.5, "conf": 0.9}]
                connection.send(json.dumps({"result": words, "text": "yes"}))
                return

    replies = []
    with start_daemon(directory) as address, serve(respond_with_yes, "127.0.0.1", 0) as upstream:
        threading.Thread(target=upstream.serve_forever).start()
        upstream_url = f"ws://127.0.0.1:{upstream.socket.getsockname()[1]}"
        options = "--gateway", address, "--upstream", upstream_url, "--port", 0, *GRAMMAR_OPTION
        with start_server("listening", "vosk-proxy", *options) as proxy_url:
            for name in ("yes", "no"):
                with connect(proxy_url, proxy=None) as connection:
                    connection.send(read_example_audio(name).tobytes())
                    connection.send('{"eof" : 1}')
                    replies += map(json.loads, connection)
    return {"vosk-reply": replies}


COLLECTORS = {
    "check": collect_check_outputs,
    "model": collect_model_outputs,
    "evaluation": collect_evaluation_outputs,
    "gateway": collect_gateway_outputs,
    "vosk": collect_vosk_outputs,
}


def mask_volatile_values(value, key_path=""):
    if VOLATILE_KEY_PATH.fullmatch(key_path):
        return f"<{type(value).__name__}>"
    if isinstance(value, dict):
        return {key: mask_volatile_values(item, f"{key_path}/{key}") for key, item in value.items()}
    if isinstance(value, list):
        return [mask_volatile_values(item, key_path) for item in value]
    return value


def collect_outputs(group):
    with tempfile.TemporaryDirectory() as directory:
        return mask_volatile_values(COLLECTORS[group](Path(directory)))


if __name__ == "__main__":
    for group in COLLECTORS:
        text = json.dumps(collect_outputs(group), indent=1)
        Path(sys.argv[1], f"{group}.json").write_text(f"{text}\n")
