import json

import numpy as np
import pytest

from support.environment import EXAMPLE_AUDIO_DIRECTORY
from support.models import load_model
from verifier import VerifierError
from verifier_tools.dataset import speech_store
from verifier_tools.dataset.recording import Recording, SpokenWord
from verifier_tools.dataset.speech import read_recordings

PHONES = [{"phone": "s", "start": 0.1, "end": 0.2}, {"phone": "EH1", "start": 0.2, "end": 0.3}]


def read_row(tmp_path, **changes):
    row = {"audio_filepath": str(EXAMPLE_AUDIO_DIRECTORY / "seven.wav"), "offset": 0.1}
    row |= {"duration": 0.5, "words": [{"word": "Se", "phones": PHONES}]}
    (tmp_path / "speech.jsonl").write_text("\n" + json.dumps(row | changes))
    return list(read_recordings([tmp_path / "speech.jsonl"], load_model().language))


def test_read_recordings_converts_times_and_phone_symbols(tmp_path):
    (recording,) = read_row(tmp_path)
    assert len(recording.samples) == 4000
    assert recording.words == (SpokenWord("se", ("S", "EH"), (800, 1600, 2400)),)


def test_stride_skips_rows_without_reading_audio(tmp_path):
    rows = [
        {"audio_filepath": str(EXAMPLE_AUDIO_DIRECTORY / f"{word}.wav"), "text": word}
        for word in ("seven", "absent", "yes")
    ]
    (tmp_path / "speech.jsonl").write_text("\n".join(map(json.dumps, rows)))
    recordings = read_recordings([tmp_path / "speech.jsonl"], load_model().language, "en", stride=2)
    assert [word.text for recording in recordings for word in recording.words] == ["seven", "yes"]


@pytest.mark.slow
def test_worker_processes_align_transcripts_as_one_process_does(tmp_path):
    rows = [
        {"audio_filepath": str(EXAMPLE_AUDIO_DIRECTORY / f"{word}.wav"), "text": word}
        for word in ("seven", "yes", "seven")
    ]
    (tmp_path / "speech.jsonl").write_text("\n".join(map(json.dumps, rows)))
    arguments = [tmp_path / "speech.jsonl"], load_model().language, "en"
    serial, parallel = ([r.words for r in read_recordings(*arguments, jobs)] for jobs in (1, 2))
    assert parallel == serial
    assert [word.text for (word,) in parallel] == ["seven", "yes", "seven"]


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"duration": float("inf")}, "'duration' must be"),
        ({"offset": "0.1"}, "'offset' must be"),
        ({"offset": 9}, ".*(no samples|offset|ends)"),
        ({"words": [{"word": "se", "phones": PHONES[::-1]}]}, "'se' has unordered"),
    ],
)
def test_invalid_row_error_names_line_number(tmp_path, changes, cause):
    with pytest.raises(VerifierError, match=f"line 2: {cause}"):
        read_row(tmp_path, **changes)


def align_digits(tmp_path, text):
    row = {"audio_filepath": str(EXAMPLE_AUDIO_DIRECTORY / "digits.wav"), "text": text}
    (tmp_path / "speech.jsonl").write_text(json.dumps(row))
    return list(read_recordings([tmp_path / "speech.jsonl"], load_model().language, "en"))


def test_transcript_without_times_is_force_aligned(tmp_path):
    recordings = align_digits(tmp_path, "4159.")
    words = [word for recording in recordings for word in recording.words]
    assert [word.text for word in words] == ["four", "one", "five", "nine"]
    assert words[2].phones == ("F", "AY", "V")
    for recording in recordings:
        boundaries = [boundary for word in recording.words for boundary in word.boundaries]
        assert boundaries == sorted(boundaries)
        assert 0 <= boundaries[0] < boundaries[-1] <= len(recording.samples) + 160


@pytest.mark.parametrize("text", ["four one speech nine", "four one fyve nine"])
def test_alignment_excludes_audio_of_incorrect_or_unlisted_word(tmp_path, text):
    runs = [[word.text for word in recording.words] for recording in align_digits(tmp_path, text)]
    assert [word for run in runs for word in run] == ["four", "one", "nine"]
    assert runs[-1] == ["nine"]


def test_store_shards_partition_recordings(tmp_path, monkeypatch):
    monkeypatch.setattr(speech_store, "SHARD_SAMPLES", 2000)
    words = (SpokenWord("a", ("EY",), (0, 50)),)
    recordings = [Recording(np.full(100 + i, i, np.int16), str(i), words, i / 2) for i in range(40)]
    store = speech_store.SpeechStore.write(tmp_path, iter(recordings))
    shards = list(map(store.read_shard, range(store.shard_count)))
    assert [len(shard) for shard in shards] == [16, 16, 8]
    for actual in (recording for shard in shards for recording in shard):
        expected = recordings[int(actual.speaker)]
        assert (actual.words, actual.weight) == (words, expected.weight)
        assert np.array_equal(actual.samples, expected.samples)
