import json

import pytest
import soundfile

pytest.importorskip("ctranslate2", reason="needs the 'recipe' extra")

from support.models import load_model
from support.recordings import NOISE, load_recording
from verifier_recipes import acoustic, transcription
from verifier_tools.dataset.speech import read_recordings, read_speech_rows

pytestmark = pytest.mark.slow


@pytest.mark.parametrize(
    ("text", "mean_log_probability", "expected"),
    [
        ("The lyrics are catchy.", -0.2, True),
        ("The lyrics are catchy.", -0.9, False),
        ("He has one sister. He has one sister.", -0.1, False),
        (" ", -0.1, False),
    ],
)
def test_transcript_filter_rejects_low_scores_and_repetition(text, mean_log_probability, expected):
    assert transcription.is_reliable_transcript(text, mean_log_probability) is expected


def test_transcribed_manifest_aligns_speech_and_omits_other_rows(tmp_path):
    speech = load_recording("digits", "four one five nine").samples
    clips = {"noise": NOISE.samples, "long": speech.repeat(12), "speech": speech}
    for name, samples in clips.items():
        soundfile.write(tmp_path / f"{name}.wav", samples, 8000)
    source, output = tmp_path / "source.jsonl", tmp_path / "output.jsonl"
    source.write_text("\n".join(json.dumps({"audio_filepath": f"{n}.wav"}) for n in clips))
    transcriber = transcription.Transcriber(acoustic.TRANSCRIPTION_MODEL)
    output.write_bytes(transcriber.build_manifest(read_speech_rows(source), "cv"))
    recordings = list(read_recordings([output], load_model().language, "en"))
    assert {recording.speaker for recording in recordings} == {"cv-3"}
    assert [w.text for r in recordings for w in r.words] == ["four", "one", "five", "nine"]
