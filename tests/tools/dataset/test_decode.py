import json

import numpy as np
import pytest

from support.decoder_outputs import write_file
from support.environment import read_example_audio, run_cli
from verifier import Grammar, Hypothesis, Verifier
from verifier.errors import GrammarError
from verifier_tools.dataset.decoding import PocketSphinxDecoder
from verifier_tools.formats.manifest import read_manifest

MENU = ["yes", "no", "seven"]


def test_decoder_returns_phones_and_nbest_without_carrying_state():
    decoder, samples = PocketSphinxDecoder(Grammar.from_entries(MENU)), read_example_audio("yes")
    hypothesis = decoder.decode(samples)
    [word] = hypothesis.words
    assert (hypothesis.text, hypothesis.decoder) == ("yes", "pocketsphinx")
    assert decoder.decode_text(read_example_audio("no")) == "no"
    assert [phone.phone for phone in word.phones] == ["Y", "EH", "S"]
    assert 0 <= word.start < word.phones[1].start < word.end <= len(samples) / 8000
    assert 0 < hypothesis.confidence <= 1 and "yes" in [entry.text for entry in hypothesis.nbest]
    decoder.decode(read_example_audio("noise"))
    assert decoder.decode(samples) == hypothesis
    assert decoder.decode(np.zeros(0, np.int16)) == decoder.decode(np.zeros(9, np.int16))
    assert decoder.decode(np.zeros(9, np.int16)) == Hypothesis("")


@pytest.mark.parametrize(
    "source",
    [
        "4 1 5 9\nDr. Zyxwell\n",
        "#JSGF V1.0; grammar g; <d> = 1 | 4; public <n> = [[please]] <d>+ 5 Nine [thanks];",
    ],
)
def test_decoder_handles_numerals_capitals_names_and_loops(source):
    hypothesis = PocketSphinxDecoder(Grammar.parse(source)).decode(read_example_audio("digits"))
    assert hypothesis.text == "four one five nine"
    assert [len(word.phones) for word in hypothesis.words] == [3, 3, 3, 3]


def test_unpronounceable_word_raises_grammar_error():
    with pytest.raises(GrammarError, match="'да' has no pronunciation"):
        PocketSphinxDecoder(Grammar.from_entries(["yes", "да"]))


@pytest.mark.slow
def test_decode_command_writes_checkable_manifest(tmp_path):
    for name in ("yes", "seven"):
        write_file(tmp_path / "calls" / f"{name}.wav", read_example_audio(name))
    grammar, output = write_file(tmp_path / "menu.txt", "yes\nno\n"), tmp_path / "m.jsonl"
    transcripts = write_file(tmp_path / "text", "yes yes\nseven seven\n")
    arguments = "--grammar", grammar, "--transcripts", transcripts, "-o", output
    assert run_cli("decode", tmp_path / "calls", *arguments).returncode == 0
    outcomes = [(row.id, row.outcome) for row in read_manifest(output)]
    assert outcomes == [("seven", "oov"), ("yes", "correct")]
    verdicts = run_cli("check", "--manifest", output, "--json").stdout.splitlines()
    assert [json.loads(line)["decision"] for line in verdicts] == ["reject", "accept"]


@pytest.mark.slow
def test_long_recording_is_decoded_per_utterance(tmp_path):
    pause = np.zeros(8000 * 31, np.int16)
    samples = np.concatenate([pause, read_example_audio("yes"), pause, read_example_audio("no")])
    grammar = write_file(tmp_path / "menu.txt", "\n".join(MENU))
    result = run_cli("decode", write_file(tmp_path / "call.wav", samples), "--grammar", grammar)
    rows = list(read_manifest(write_file(tmp_path / "m.jsonl", result.stdout)))
    assert [(row.id, row.hypothesis.text) for row in rows] == [("call#1", "yes"), ("call#2", "no")]
    assert all(Verifier().check(row.read_samples(), row.hypothesis).accepted for row in rows)
