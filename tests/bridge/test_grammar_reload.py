"""Reloading, pronunciations, built-in grammars and the memory limit."""

import signal

import pytest

from firmware_bridge.client import Client, Refusal
from firmware_bridge.protocol.messages import Failure, compute_grammar_id
from support.bridge import GRAMMAR_PATH, wait_until
from support.bridge_harness import DaemonProcess, read_memory_megabytes
from support.fake_client import SAMPLES, ULAW, FakeClient, open_gateway
from verifier import Grammar, Verifier, VerifierError


def reload_files(gateway):
    previous = gateway.snapshot
    gateway.grammar_cache.reload_files()
    wait_until(lambda: gateway.mailbox.run_callbacks() or gateway.snapshot is not previous)


def test_reload_serves_changed_grammar_and_keeps_invalid_one(tmp_path, caplog):
    path = tmp_path / "menu"
    path.write_text("no\nseven\n")
    before, after = (Verifier(None, g).check(SAMPLES, "no") for g in (path, ["no", "yes"]))
    assert before != after
    with open_gateway(grammars=(("call", path),)) as gateway:
        client = FakeClient(gateway)
        client.send_audio(ULAW[:800])
        path.write_text("no\nyes\n")
        reload_files(gateway)
        client.send_audio(ULAW[800:], 800)
        client.send_verify("no")
        assert client.receive() == [before], "an utterance in progress keeps its grammar"
        assert client.check("no") == after
        for source, cause in (
            ("#JSGF V1.0; grammar g; public <a> = <b>;", "<b>"),
            ("日本", "日本"),
        ):
            path.write_text(source)
            reload_files(gateway)
            assert client.check("no") == after
            assert cause in caplog.messages[-1]
        status = gateway.get_status()
        assert status["grammar_files"]["call"]["id"] == compute_grammar_id(b"no\nyes\n")
        assert status["broken_grammars"] == []


def test_pronunciations_apply_to_every_grammar_and_reload(tmp_path, caplog):
    grammar_path, path = tmp_path / "menu", tmp_path / "names.dict"
    grammar_path.write_text("zork\nno\n")
    path.write_text("zork S EH1 V AH0 N\n")
    with open_gateway(grammars=(("call", grammar_path),), pronunciations=path) as gateway:
        client = FakeClient(gateway)
        names = {"call": grammar_path, "": None, client.upload_grammar(b"zork"): ["zork"]}
        assert not client.check("zork").accepted
        path.write_text("zork Y EH1 S\n")
        expected = {n: Verifier(None, g, path).check(SAMPLES, "zork") for n, g in names.items()}
        assert expected["call"].accepted
        for _ in range(2):
            reload_files(gateway)
            assert {name: client.check("zork", grammar=name) for name in names} == expected
            path.write_text("zork QQ\n")
        assert "line 1" in caplog.text
    with pytest.raises(VerifierError, match="line 1"), open_gateway(pronunciations=path):
        pass


def test_builtin_name_is_compiled_on_first_use():
    expected = Verifier(None, "builtin:boolean").check(SAMPLES, "no")
    with open_gateway() as gateway:
        client = FakeClient(gateway)
        for _ in range(2):
            verdict = client.check("no", grammar="builtin:boolean")
            assert (verdict.score, verdict.ranked) == (expected.score, expected.ranked)
        assert client.check(grammar="builtin:colour") is Failure.BAD_GRAMMAR
        assert client.check(grammar=str(GRAMMAR_PATH)) is Failure.UNKNOWN_GRAMMAR


def test_sighup_reloads_and_logs(tmp_path):
    (path := tmp_path / "menu").write_text("no\n")
    builtin = "builtin:digits?length=5"
    with DaemonProcess("--grammar", f"menu={path}", "--grammar", builtin) as daemon:
        assert daemon.get_status()["grammar_files"][builtin]["path"] == builtin
        path.write_text("no\nyes\n")
        expected = Verifier(None, path).check(SAMPLES, "no")
        with Client(daemon.address, "menu") as client:
            assert client.check(SAMPLES, "no") != expected
            daemon.process.send_signal(signal.SIGHUP)
            wait_until(lambda: client.check(SAMPLES, "no") == expected)
        assert "SIGHUP" in daemon.log_path.read_text()


@pytest.mark.slow
def test_memory_limit_refuses_only_large_grammar():
    entries = (f"{a:04} yes {a % 97} no {a % 89} seven" for a in range(100_000))
    with DaemonProcess() as daemon:
        limit = round(read_memory_megabytes(daemon.process.pid, "VmRSS")) + 55
    with DaemonProcess("--memory-limit", limit) as daemon:
        large, small = (Client(daemon.address, Grammar.from_entries(e)) for e in (entries, ["yes"]))
        with large, pytest.raises(Refusal, match=f"--memory-limit {limit}") as raised:
            large.check(SAMPLES, "yes")
        assert raised.value.failure is Failure.BAD_GRAMMAR
        with small:
            assert small.check(SAMPLES, "yes").accepted
        assert "Traceback" not in daemon.log_path.read_text()
