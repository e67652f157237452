import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from support import decoder_outputs as outputs
from support.decoder_outputs import WORDS, write_file
from support.environment import run_cli
from verifier import Hypothesis, Verifier, VerifierError, Word
from verifier_tools.dataset.labels import classify_outcome
from verifier_tools.dataset.names import RecordingIndex
from verifier_tools.dataset.pipeline import ImportConfig, build_manifest
from verifier_tools.formats.hypotheses.results import DecoderResult, segment_recording
from verifier_tools.formats.manifest import read_manifest


def make_silence(seconds):
    return np.zeros(8000 * seconds, np.int16)


def make_words(word, start=0.25):
    return [(word, start, start + 0.5, 0.9)]


@pytest.fixture
def run_import(tmp_path):
    def run_import(source, succeeds=True, **options):
        output = tmp_path / "out.jsonl"
        assert (
            build_manifest(ImportConfig([source], output=output, force=True, **options)) == succeeds
        )
        return {row.id: row for row in read_manifest(output)}

    return run_import


def test_import_command_labels_directory_of_calls(tmp_path):
    calls = tmp_path / "calls"
    for name in ("may/a.wav", "may/b.flac", "june/a.wav", "d.wav", "e.wav", "f.wav", "g.wav"):
        write_file(calls / name, make_silence(2))
    write_file(calls / "may/a.json", outputs.format_whisper(make_words("yes")))
    write_file(calls / "may/b.flac.json", outputs.format_whisper_cpp(make_words("yes")))
    write_file(calls / "june/a.XML", outputs.format_nlsml(make_words("yes")))
    write_file(calls / "d.ctm", outputs.format_ctm(make_words("yes")))
    write_file(calls / "e.TextGrid", outputs.format_textgrid(make_words("yes")))
    write_file(calls / "f.json", outputs.format_vosk(make_words("yes")))
    table = "file,text,correct,speaker\nC:\\calls\\may\\a.wav,YES!,,ann\nb,no\njune/a,maybe\n"
    table = write_file(tmp_path / "labels.csv", table + "d,\ne,,no\nother,yes\n")
    grammar, output = write_file(tmp_path / "menu.txt", "yes\nno\n"), tmp_path / "m.jsonl"
    result = run_cli(
        *("import", calls, "--transcripts", table, "--grammar", grammar, "-o", output),
        *("--context", "menu", "--decoder", "ours"),
    )
    rows = {row.id: row for row in read_manifest(output)}
    assert {name: row.outcome for name, row in rows.items()} == {
        "may/a": "correct",
        "may/b": "substitution",
        "june/a": "oov",
        "d": None,
        "e": "wrong",
        "f": None,
    }
    first = rows["may/a"]
    assert (first.audio, first.grammar) == (calls / "may/a.wav", grammar)
    assert (first.text, first.speaker, first.context) == ("YES!", "ann", "menu")
    assert (first.hypothesis.decoder, rows["e"].hypothesis.decoder) == ("ours", "")
    assert result.returncode == 0
    for message in ("6 utterances", "first is g\n", "first is other", "--blank); the first is d"):
        assert message in result.stderr


@pytest.mark.parametrize(
    ("text", "hypothesis_text", "outcome"),
    [
        ("Um, two five.", "25", "correct"),
        ("[cough]", "yes", "noise"),
        ("[unintelligible]", "yes", "oov"),
        ("(inaudible)", "yes", "oov"),
        ("(noise)", "yes", "noise"),
        ("yes (laughs)", "yes", "correct"),
        ("know", "no", "correct"),
        ("Mr. Gray", "mister grey", "correct"),
        ("-7", "seven", "oov"),
        ("No", "", "substitution"),
        ("yes no", "yes", "oov"),
    ],
)
def test_classify_outcome_compares_normalised_text(text, hypothesis_text, outcome):
    assert classify_outcome(text, hypothesis_text, Verifier(grammar=["yes", "no"])) == outcome


def test_endpointed_results_become_separate_rows(tmp_path, run_import):
    write_file(tmp_path / "call.wav", make_silence(10))
    results = make_words("yes", 2), make_words("no", 7)
    write_file(tmp_path / "call.json", "".join(map(outputs.format_vosk, results)))
    rows = run_import(tmp_path, transcripts=write_file(tmp_path / "text.txt", "call#2 go\n"))
    segments = [(row.id, row.offset, row.duration, row.outcome) for row in rows.values()]
    assert segments == [("call#1", 1.5, 1.5, None), ("call#2", 6.5, 1.5, "wrong")]
    assert rows["call#2"].hypothesis.words == (Word("no", 0.5, 1.0, 0.9),)
    transcripts = write_file(tmp_path / "text.txt", "call yes no\n")
    [row] = run_import(tmp_path, transcripts=transcripts).values()
    assert (row.id, row.hypothesis.text, row.outcome) == ("call", "yes no", "correct")
    with pytest.raises(VerifierError, match="no manifest was written"):
        run_import(tmp_path, transcripts=write_file(tmp_path / "text.txt", "call#3 yes\n"))


def test_long_recording_is_segmented_at_ctm_pauses(tmp_path, run_import):
    write_file(tmp_path / "calls/call.wav", make_silence(90))
    ctm = write_file(tmp_path / "all.ctm", outputs.format_ctm(WORDS + make_words("yes", 80)))
    rows = run_import(tmp_path / "calls", hypotheses=ctm).values()
    segments = [(row.offset, row.duration, row.hypothesis.text) for row in rows]
    assert segments == [(0, 1.8, "four one five nine"), (79.5, 1.5, "yes")]


@pytest.fixture
def data_path(tmp_path):
    write_file(tmp_path / "wav/r.wav", make_silence(6))
    directory = tmp_path / "data/test"
    write_file(directory / "wav.scp", f"r wav/r.wav\nq touch {tmp_path}/ran |\n")
    write_file(directory / "segments", "u1 r 1.0 2.5\nu2 r 4 -1\nu3 q 0 1\n")
    write_file(directory / "text", "u1 yes\nu2 no\nu3 no\n")
    write_file(directory / "utt2spk", "u1 ann\nu2 bob\n")
    return directory


def test_kaldi_text_is_hypothesis_and_commands_never_run(data_path, run_import, capsys):
    rows = run_import(data_path, succeeds=False).values()
    assert [(r.id, r.offset, r.duration, r.speaker, r.hypothesis.text, r.text) for r in rows] == [
        ("u1", 1.0, 1.5, "ann", "yes", None),
        ("u2", 4.0, None, "bob", "no", None),
    ]
    assert "shell command, which is never run" in capsys.readouterr().err
    assert not (data_path.parents[1] / "ran").exists()


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("by-segment.ctm", "u1 1 0.25 0.5 yes\nu2 1 0.5 0.5 go\n"),
        ("by-recording.ctm", "r 1 1.25 0.5 yes\nr 1 3 0.5 between\nr 1 4.5 0.5 go\n"),
        ("hyp.txt", "u1 yes\nu2 go\n"),
    ],
)
def test_kaldi_text_is_transcript_with_other_hypotheses(data_path, run_import, name, content):
    hypotheses = write_file(data_path.parent / name, content)
    rows = run_import(data_path, succeeds=False, hypotheses=hypotheses)
    labels = [(row.text, row.hypothesis.text, row.outcome) for row in rows.values()]
    assert labels == [("yes", "yes", "correct"), ("no", "go", "wrong")]
    assert rows["u2"].hypothesis.words == ((Word("go", 0.5, 1.0),) if "ctm" in name else ())


def test_table_hypotheses_import_and_manifest_relabels(tmp_path, run_import):
    write_file(tmp_path / "calls/a.wav", make_silence(1))
    log = write_file(tmp_path / "log.tsv", "file\thypothesis\tconfirmed\na.wav\tyes\tn\n")
    assert run_import(tmp_path / "calls", transcripts=log)["a"].outcome == "wrong"
    first = (tmp_path / "out.jsonl").rename(tmp_path / "first.jsonl")
    row = run_import(first, transcripts=write_file(tmp_path / "text", "a yes\n"))["a"]
    assert (row.hypothesis, row.outcome) == (Hypothesis("yes"), "correct")


def test_invalid_recordings_are_reported_and_skipped(tmp_path, run_import, capsys):
    for name in "abcd":
        write_file(tmp_path / f"{name}.wav", make_silence(2))
        write_file(tmp_path / f"{name}.json", outputs.format_vosk(WORDS))
    write_file(tmp_path / "a.json", "{")
    write_file(tmp_path / "b.ctm", "")
    write_file(tmp_path / "c.wav", np.column_stack([make_silence(2) - 99, make_silence(2) + 99]))
    assert list(run_import(tmp_path, succeeds=False)) == ["d"]
    errors = capsys.readouterr().err
    assert all(cause in errors for cause in ("not JSON", "b.ctm and b.json", "--channel"))
    assert run_import(tmp_path, succeeds=False, channel=2)["c"].channel == 2


@pytest.mark.parametrize(
    ("table", "cause"),
    [
        ("file,text\na,yes\na.wav,no\n", "two different rows for a.wav"),
        ("file,text\nz,yes\n", "matches a recording; the first is 'z'"),
        ("file,text\na,yes\n", "no manifest was written.*no decoder output"),
    ],
)
def test_failed_import_preserves_existing_manifest(tmp_path, run_import, table, cause):
    write_file(tmp_path / "a.wav", make_silence(1))
    old = write_file(tmp_path / "out.jsonl", "old")
    with pytest.raises(VerifierError, match=cause):
        run_import(tmp_path, transcripts=write_file(tmp_path / "t.csv", table))
    with pytest.raises(VerifierError, match="one of the inputs"):
        run_import(tmp_path, transcripts=old)
    assert old.read_text() == "old"


def test_recording_index_rejects_ambiguous_names():
    index = RecordingIndex(dict.fromkeys(["may/a", "june/a", "june/b"]))
    ids = [index.find(name) for name in ("b.WAV", "/srv/may/a.wav", "may/b")]
    assert ids == ["june/b", "may/a", None]
    with pytest.raises(VerifierError, match="matches may/a and june/a"):
        index.find("a.wav")
    assert RecordingIndex({"cafe\u0301": None}).find("caf\u00e9") == "cafe\u0301"


def test_name_in_another_directory_does_not_match(tmp_path):
    for name in ("2026/may", "2026/june", "2025/may"):
        write_file(tmp_path / name / "0002.wav", make_silence(1))
    index = RecordingIndex({"0002": tmp_path / "2026/may/0002.wav"})
    for name in ("0002.wav", "./0002", "may/0002.wav", "2026/May/0002", "C:\\Calls\\may\\0002.wav"):
        assert index.find(name) == "0002"
    for name in ("june/0002.wav", "july/0002.wav", "/srv/june/0002", "2025/may/0002.wav"):
        assert index.find(name) is None


def test_import_reads_or_reports_every_file(tmp_path, run_import, capsys):
    wav_path = write_file(tmp_path / "calls/a.wav", make_silence(1))
    write_file(tmp_path / "calls/b.aiff", make_silence(1)).rename(tmp_path / "calls/b.aif")
    (tmp_path / "calls/c.dat").write_bytes(wav_path.read_bytes())
    for name in ("a.g722", "d.m4a", "e.amr", "f.bin"):
        (tmp_path / "calls" / name).write_bytes(bytes(16000))
    text = write_file(tmp_path / "hyp.txt", "".join(f"{name} yes\n" for name in "abcdef"))
    assert list(run_import(tmp_path / "calls", succeeds=False, hypotheses=text)) == ["a", "b", "c"]
    errors = capsys.readouterr().err
    assert all(f"{suffix} is not supported" in errors for suffix in (".g722", ".m4a", ".amr"))
    assert "not in a known audio format; the first is f.bin" in errors
    rows = run_import(
        tmp_path / "calls", succeeds=False, hypotheses=text, audio_format="pcm16:16000"
    )
    assert (len(rows["a"].read_samples()), len(rows["f"].read_samples())) == (8000, 4000)


def test_kaldi_commands_alone_are_reported(data_path, run_import, capsys):
    write_file(data_path / "segments", "u3 q 0 1\n")
    with pytest.raises(VerifierError, match="1 skipped because of the errors"):
        run_import(data_path)
    assert "shell command" in capsys.readouterr().err


def test_kaldi_segment_channel_counts_from_zero(data_path, run_import):
    write_file(data_path.parents[1] / "wav/r.wav", np.column_stack([make_silence(6)] * 2))
    write_file(data_path / "segments", "u1 r 1 2 0\nu2 r 3 4 1\n")
    assert [row.channel for row in run_import(data_path).values()] == [1, 2]


def test_flat_output_directory_requires_unique_names(tmp_path, run_import, capsys):
    for name in ("may/a", "june/a", "june/b"):
        write_file(tmp_path / f"calls/{name}.wav", make_silence(2))
    for name in ("may/a", "a", "b"):
        write_file(tmp_path / f"decoded/{name}.json", outputs.format_vosk(make_words(name)))
    rows = run_import(tmp_path / "calls", succeeds=False, hypotheses=tmp_path / "decoded")
    texts = {name: row.hypothesis.text for name, row in rows.items()}
    assert texts == {"june/b": "b", "may/a": "may/a"}
    assert "june/a: a matches" in capsys.readouterr().err


@settings(max_examples=100, derandomize=True, deadline=None, database=None)
@given(st.sets(st.integers(0, 2000), min_size=2, max_size=12))
def test_segments_are_disjoint_and_preserve_word_times(centiseconds):
    times = [n / 100 for n in sorted(centiseconds)]
    spans = list(zip(times[::2], times[1::2], strict=False))
    results = [DecoderResult(Hypothesis("a", (Word("a", *span),)), *span) for span in spans]
    previous_end = 0
    segments = segment_recording(results, 20)
    for (offset, duration, hypothesis), span in zip(segments, spans, strict=True):
        [word] = hypothesis.words
        assert (offset + word.start, offset + word.end) == pytest.approx(span)
        assert offset >= previous_end - 1e-9 and 0 <= word.start < word.end <= duration
        previous_end = offset + duration
    assert previous_end <= 20 + 1e-9
