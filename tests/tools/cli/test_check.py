import json

import numpy as np
import pytest
import soundfile

from support import decoder_outputs as outputs
from support.bridge_harness import DaemonProcess
from support.decoder_outputs import write_file
from support.environment import read_example_audio, run_cli
from verifier import Grammar, Hypothesis, Verifier, Word
from verifier_tools.dataset.decoding import PocketSphinxDecoder
from verifier_tools.formats.audio import read_audio
from verifier_tools.formats.hypotheses.reader import read_hypothesis


def parse_lines(result):
    return [json.loads(line) for line in result.stdout.splitlines()]


@pytest.fixture
def yes_path(tmp_path):
    return write_file(tmp_path / "yes.wav", read_example_audio("yes"))


def write_rows(directory, rows):
    return write_file(directory / "m.jsonl", "".join(json.dumps(row) + "\n" for row in rows))


def test_check_exit_code_and_output_follow_verdict(yes_path):
    accepted = run_cli("check", yes_path, "--text", "yes", "--json")
    expected = {"id": str(yes_path)} | Verifier().check(read_example_audio("yes"), "yes").to_dict()
    assert (accepted.returncode, parse_lines(accepted)) == (0, [expected])
    rejected = run_cli("check", yes_path, "--text", "seven\x1b[2J")
    assert rejected.returncode == 1
    assert rejected.stdout.startswith("reject") and "\x1b" not in rejected.stdout
    assert run_cli("check", yes_path, "--text", "").returncode == 1


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ([], "one of --text and --hypothesis"),
        (["--text", "yes", "--channel", "0"], "counted from 1"),
        (["--text", "yes", "--grammar", "missing.gram"], "missing.gram"),
        (["--hypothesis", "missing.json"], "no such hypothesis file"),
        (["--text", "yes", "--gateway", "unix:missing.sock"], "missing.sock"),
        (["--text", "yes", "--gateway", "unix:missing.sock", "--model", "en"], "be combined"),
    ],
)
def test_invalid_input_exits_2_with_cause(yes_path, arguments, cause):
    result = run_cli("check", yes_path, *arguments)
    assert (result.returncode, result.stdout) == (2, "")
    assert cause in result.stderr and "Traceback" not in result.stderr


def test_containers_give_equal_verdicts(tmp_path):
    soundfile.write(tmp_path / "ulaw.wav", read_example_audio("yes"), 8000, "ULAW")
    samples = soundfile.read(tmp_path / "ulaw.wav", dtype="int16")[0]
    for name in ("a.wav", "a.flac", "a.au"):
        write_file(tmp_path / name, samples)
    soundfile.write(tmp_path / "float.wav", samples / 32768, 8000, "FLOAT")
    soundfile.write(tmp_path / "a.ulaw", samples, 8000, "ULAW", format="RAW")
    samples.tofile(tmp_path / "a.sln")
    write_file(tmp_path / "stereo.wav", np.column_stack([samples[::-1], samples]))
    rows = [
        {"id": "x", "audio_filepath": p.name, "channel": 2 if "stereo" in p.name else 1}
        | {"hypothesis": {"text": "yes"}}
        for p in tmp_path.iterdir()
    ]
    result = run_cli("check", "--manifest", write_rows(tmp_path, rows), "--json")
    assert parse_lines(result) == [{"id": "x"} | Verifier().check(samples, "yes").to_dict()] * 8


@pytest.mark.slow
def test_decoder_formats_give_equal_verdicts(tmp_path):
    samples, text = read_example_audio("digits"), "four one five nine"
    audio, verifier = write_file(tmp_path / "call.wav", samples), Verifier()
    decoded = PocketSphinxDecoder(Grammar.from_entries([text])).decode(samples).words
    words = [(word.word, word.start, word.end, 0.9) for word in decoded]

    def check_hypothesis(hypothesis):
        verdict = verifier.check(read_audio(audio), hypothesis)
        return verdict.decision, verdict.score, verdict.threshold, verdict.reason, verdict.words

    timed = Hypothesis(text, tuple(Word(*word) for word in words))
    cases = (outputs.TIMED_FORMATS, timed), (outputs.UNTIMED_FORMATS, text)
    for writers, expected in cases:
        assert check_hypothesis(expected)[0] == "accept"
        for name, writer in writers.items():
            path = write_file(tmp_path / name, writer(words))
            parsed = read_hypothesis(path, audio, len(samples) / 8000)
            assert check_hypothesis(parsed) == check_hypothesis(expected), name
    stream_output = write_file(tmp_path / "stream.json", outputs.format_vosk(words, begin=31.5))
    [verdict] = parse_lines(run_cli("check", audio, "--hypothesis", stream_output, "--json"))
    assert verdict["score"] == check_hypothesis(text)[1]


def test_invalid_manifest_rows_do_not_affect_others(yes_path):
    valid = {"audio_filepath": "yes.wav", "hypothesis": {"text": "yes"}}
    out_of_range = {"text": "yes", "words": [{"word": "yes", "start": 9, "end": 10}]}
    errors = {"audio_filepath": "missing.wav"}, {"hypothesis": out_of_range}, {"offset": "x"}
    changes = [{}, *errors, {}]
    path = write_rows(yes_path.parent, [valid | change for change in changes])
    result = run_cli("check", "--manifest", path, "--json")
    assert [(v["id"], v.get("decision"), "error" in v) for v in parse_lines(result)] == [
        ("1", "accept", False),
        ("2", None, True),
        ("3", None, True),
        ("4", None, True),
        ("5", "accept", False),
    ]
    assert result.returncode == 2 and "3 of 5 rows" in result.stderr


@pytest.mark.slow
def test_workers_and_gateway_match_library(yes_path):
    directory, menu = yes_path.parent, write_file(yes_path.parent / "menu.txt", "yes\nno\n")
    write_file(directory / "row.txt", "guess\nyes\n")
    cases = [("yes", None), ("no", None), ("guess", "row.txt")] * 25
    rows = [{"audio_filepath": "yes.wav", "hypothesis": t, "grammar": g} for t, g in cases]
    samples = read_example_audio("yes")
    verifiers = {g: Verifier(grammar=directory / (g or menu)) for g in (None, "row.txt")}
    expected = [
        {"id": str(n)} | verifiers[g].check(samples, t).to_dict()
        for n, (t, g) in enumerate(cases, 1)
    ]
    arguments = "check", "--manifest", write_rows(directory, rows), "--json", "--grammar"
    result = run_cli(*arguments, menu, "--jobs", "2")
    assert (result.returncode, parse_lines(result)) == (0, expected)
    with DaemonProcess("--grammar", f"menu={menu}") as daemon:
        for grammar in (menu, "menu"):
            result = run_cli(*arguments, grammar, "--gateway", daemon.address)
            assert parse_lines(result) == expected
