import base64
import os
import re
import shlex
import socket
import threading
from contextlib import closing
from http.client import HTTPConnection
from urllib.parse import quote

import numpy as np
import pytest

from support.bridge_harness import DaemonProcess
from support.decoder_outputs import format_nlsml, write_file
from support.environment import read_example_audio
from support.pbx import YES_NO_GRAMMAR, run_hook
from verifier import Grammar, Verifier
from verifier_tools.dataset.decoding import PocketSphinxDecoder
from verifier_tools.pbx.fastagi import FastAgiConfig, FastAgiServer
from verifier_tools.pbx.hook import DaemonClient, TurnConfig


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    root = tmp_path_factory.mktemp("agi")
    for name in ("yes", "seven"):
        write_file(root / "calls" / f"{name}.wav", read_example_audio(name))
    write_file(root / "private.wav", read_example_audio("yes"))
    (root / "calls/link.wav").symlink_to(root / "private.wav")
    return root / "calls"


@pytest.fixture(scope="module")
def url(gateway, directory):
    with run_hook("fastagi", "--gateway", gateway, "--recordings", directory) as url:
        yield url


def open_connection(url):
    return socket.create_connection(("127.0.0.1", int(url.rpartition(":")[2])), timeout=30)


def run_agi(url, *arguments, query="", **variables):
    """Emulate Asterisk for one AGI request, and return the channel variables."""
    header = ["agi_network: yes", f"agi_request: {url}/verify{query}", "agi_callerid: unknown"]
    header += [f"agi_arg_{index}: {value}" for index, value in enumerate(arguments, 1)]
    with open_connection(url) as connection, connection.makefile("rw", 1) as stream:
        stream.write("\n".join(header) + "\n\n")
        for command in stream:
            assert len(command.encode()) < 2048
            *verb, argument = shlex.split(command)
            if verb[:2] == ["SET", "VARIABLE"]:
                variables[verb[2]] = argument
                stream.write("200 result=1\n")
            elif verb == ["GET", "VARIABLE"]:
                stream.write(f"200 result=1 ({variables.get(argument, '')})\n")
            else:
                assert verb == ["GET", "FULL", "VARIABLE"]
                name = re.fullmatch(r"\${BASE64_ENCODE\(\${(\w+)}\)}", argument)[1]
                value = variables.get(name, "")
                stream.write(f"200 result=1 ({base64.b64encode(value.encode()).decode()})\n")
            stream.flush()
    return variables


@pytest.mark.parametrize(("name", "decision"), [("yes", "accept"), ("seven", "reject")])
def test_fastagi_verdict_matches_library(url, name, decision):
    samples, grammar = read_example_audio(name), Grammar.parse(YES_NO_GRAMMAR)
    text = PocketSphinxDecoder(grammar).decode_text(samples)
    verdict = Verifier(grammar=grammar).check(samples, text)
    expected = {
        "VERIFIER_DECISION": decision,
        "VERIFIER_CONFIDENCE": f"{verdict.confidence:.4f}",
        "VERIFIER_REASON": verdict.reason,
        "VERIFIER_SHADOW": "0",
        "VERIFIER_BEST": verdict.best,
        "VERIFIER_INTERPRETATION": text[0].upper(),
        "VERIFIER_WORDS": text,
    }
    variables = run_agi(url, f"{name}.wav", text, query="?grammar=yes_no")
    assert {name: variables[name] for name in expected} == expected
    confidence = float(variables["VERIFIER_WORD_CONFIDENCES"])
    assert confidence == pytest.approx(verdict.words[0].confidence, abs=1e-4)


def test_offsets_select_turn_in_call_recording(url, directory):
    yes, seven = map(read_example_audio, ("yes", "seven"))
    write_file(directory / "call.wav", np.concatenate([yes, seven, yes]))
    query = f"?start={len(yes) / 8000}&end={(len(yes) + len(seven)) / 8000}"
    variables = run_agi(url, "call.wav", "seven", query=query)
    assert (variables["VERIFIER_DECISION"], variables["VERIFIER_NUMBER"]) == ("accept", "7")
    assert run_agi(url, "call.wav", "yes", query=query)["VERIFIER_DECISION"] == "reject"


@pytest.mark.parametrize(
    "uri",
    [
        "<http://mrcp.invalid/var/yes.wav>;size=16000;duration=1000",
        "<file://{}/yes.wav>",
        "<file://mrcp.invalid/usr/local/unimrcp/var/yes.wav>",
        "<file://localhost{}/yes.wav>",
        "{}/yes.wav",
    ],
)
def test_fastagi_reads_mrcprecog_variables(url, directory, uri):
    uri, nlsml = uri.format(directory), format_nlsml([("yes",)])
    assert run_agi(url, RECOG_WAVEFORM_URI=uri, RECOG_RESULT=nlsml)["VERIFIER_DECISION"] == "accept"


@pytest.mark.parametrize("result", [quote(format_nlsml([("yes",)])), '{\n "text" : "yes"\n}'])
def test_fastagi_reads_encoded_and_json_results(url, result):
    variables = run_agi(url, RECOG_WAVEFORM_URI="yes.wav", RECOG_RESULT=result)
    assert (variables["VERIFIER_DECISION"], variables["VERIFIER_WORDS"]) == ("accept", "yes")


def test_key_presses_pass_without_recording(url):
    result = '<result><interpretation><input mode="dtmf">1 2 #</input></interpretation></result>'
    variables = run_agi(url, RECOG_RESULT=result)
    values = [variables[f"VERIFIER_{name}"] for name in ("DECISION", "REASON", "BEST", "NUMBER")]
    assert values == ["accept", "dtmf", "12#", "12"]


@pytest.mark.parametrize("arguments", [(), ("yes.wav",), ("yes.wav", "yes")])
def test_previous_turn_is_not_verified_again(url, arguments):
    turn = {"RECOG_WAVEFORM_URI": "yes.wav", "RECOG_RESULT": "yes"}
    variables = run_agi(url, *arguments, RECOGSTATUS="OK", **turn)
    assert variables["VERIFIER_DECISION"] == "accept"
    stale_channels = (
        variables,
        turn | {"RECOGSTATUS": "ERROR"},
        turn | {"RECOG_STATUS": "INTERRUPTED"},
    )
    for channel in stale_channels:
        stale = run_agi(url, *arguments, **channel)
        values = [stale[f"VERIFIER_{name}"] for name in ("DECISION", "REASON", "BEST")]
        assert values == ["reject", "error", ""]


def test_recording_is_verified_again_when_rewritten_or_with_other_text(url, directory):
    write_file(path := directory / "reused.wav", read_example_audio("yes"))
    variables = run_agi(url, path, "no")
    variables = run_agi(url, path, "yes", **variables)
    assert variables["VERIFIER_DECISION"] == "accept"
    os.utime(path, (1, 1))
    assert run_agi(url, path, "yes", **variables)["VERIFIER_DECISION"] == "accept"


def test_call_limit_overwrites_stale_verdict(gateway, directory):
    config = FastAgiConfig(directory, TurnConfig(), None, None)
    with FastAgiServer(config, DaemonClient(gateway), "127.0.0.1", 0) as server:
        server.call_semaphore = threading.Semaphore(0)
        threading.Thread(target=server.handle_request).start()
        url = f"agi://127.0.0.1:{server.server_address[1]}"
        variables = run_agi(url, "yes.wav", "yes", VERIFIER_DECISION="accept", VERIFIER_SHADOW="1")
    values = [variables[f"VERIFIER_{name}"] for name in ("DECISION", "REASON", "SHADOW")]
    assert values == ["reject", "error", "0"]


def test_metrics_count_hook_errors_and_report_stopped_daemon(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        address = f"127.0.0.1:{probe.getsockname()[1]}"
    options = "--gateway", f"unix:{tmp_path}/none", "--recordings", tmp_path, "--metrics", address
    with run_hook("fastagi", *options) as url, closing(HTTPConnection(address, timeout=30)) as http:
        assert run_agi(url, "gone.wav", "yes")["VERIFIER_REASON"] == "error"
        http.request("GET", "/metrics")
        assert b'verifier_hook_errors_total{hook="fastagi"} 1.0' in http.getresponse().read()
        http.request("GET", "/healthz")
        assert http.getresponse().status == 503


def test_fastagi_rejoins_text_split_at_comma(url):
    assert run_agi(url, "yes.wav", "yes", " seven of them")["VERIFIER_DECISION"] == "reject"


@pytest.mark.parametrize(
    ("arguments", "query"),
    [
        (("../private.wav", "yes"), ""),
        (("{}/../private.wav", "yes"), ""),
        (("link.wav", "yes"), ""),
        (("http://mrcp.invalid/..%2Fprivate.wav", "yes"), ""),
        (("gone.wav", "yes"), ""),
        (("yes\0.wav", "yes"), ""),
        (("yes.wav", "<result>yes"), ""),
        (("yes.wav", "yes"), "?grammar=missing"),
        (("yes.wav", "yes"), "?gramar=yes_no"),
        (("yes.wav", "yes"), "?start=soon"),
        (("yes.wav", "yes"), "?start=0.5&end=0.2"),
        (("", "yes"), ""),
    ],
)
def test_invalid_request_overwrites_stale_accept(url, directory, arguments, query):
    arguments = [argument.format(directory) for argument in arguments]
    variables = run_agi(url, *arguments, query=query, VERIFIER_DECISION="accept")
    assert (variables["VERIFIER_DECISION"], variables["VERIFIER_REASON"]) == ("reject", "error")


def test_hypothesis_text_cannot_inject_commands(url):
    variables = run_agi(url, "yes.wav", 'no"\nSET VARIABLE OWNED "1')
    assert variables["VERIFIER_DECISION"] == "reject" and "OWNED" not in variables


def test_non_agi_client_is_disconnected(url):
    with open_connection(url) as connection:
        connection.sendall(b"GET / HTTP/1.1\r\n\r\n")
        assert connection.recv(100) == b""
    assert run_agi(url, "yes.wav", "yes")["VERIFIER_DECISION"] == "accept"


@pytest.mark.slow
def test_shadow_flag_does_not_outlive_daemon(directory):
    with (
        DaemonProcess("--shadow") as daemon,
        run_hook("fastagi", "--gateway", daemon.address, "--recordings", directory) as url,
    ):
        variables = run_agi(url, "seven.wav", "yes")
        assert (variables["VERIFIER_DECISION"], variables["VERIFIER_SHADOW"]) == ("reject", "1")
        daemon.stop()
        variables = run_agi(url, "yes.wav", "yes", **variables)
        assert (variables["VERIFIER_REASON"], variables["VERIFIER_SHADOW"]) == ("error", "0")


@pytest.mark.parametrize(
    ("variable", "query", "expected"),
    [("nl_BE", "", "reject"), ("nl", "?language=en", "accept"), ("fr", "", "error")],
)
def test_fastagi_language_selects_model(url, variable, query, expected):
    variables = run_agi(url, "yes.wav", "yes", query=query, VERIFIER_LANGUAGE=variable)
    is_error = variables["VERIFIER_REASON"] == "error"
    assert ("error" if is_error else variables["VERIFIER_DECISION"]) == expected
