"""Verify a correct hypothesis, a substitution and a hypothesis decoded from noise."""

from pathlib import Path

import soundfile

from verifier import Verifier

AUDIO_DIRECTORY = Path(__file__).parent / "audio"
TRIALS = (("seven.wav", "seven"), ("no.wav", "yes"), ("noise.wav", "yes"))

verifier = Verifier(grammar=["yes", "no", "seven", "operator"])
for file_name, hypothesis in TRIALS:
    samples, _ = soundfile.read(AUDIO_DIRECTORY / file_name, dtype="int16")
    verdict = verifier.check(samples, hypothesis)
    print(
        f"{file_name:10} decoded as {hypothesis!r:8} {verdict.decision:7}"
        f"confidence {verdict.confidence:.3f}  {verdict.reason}, best {verdict.best!r}"
    )
