"""Compare `track_pitch` and Praat on narrowband µ-law speech, with Praat on clean audio as truth.

python benchmarks/pitch.py CORPUS
"""

import argparse
from collections import defaultdict
from pathlib import Path

import numpy as np

from support.pitch import compare_pitch_trackers
from verifier.units import SAMPLE_RATE
from verifier_tools.dataset.speech import read_recordings

RECORDINGS_PER_SOURCE, MAX_SECONDS = 300, 5
RESAMPLE_COUNT = 2000


def print_results(name: str, speakers: np.ndarray) -> None:
    """`speakers` is [speakers, trackers, outcomes]."""
    resampled = (
        np.random.default_rng(0).choice(speakers, (RESAMPLE_COUNT, len(speakers))).sum(axis=1)
    )
    gains = 100 * (resampled[:, 0, 0] - resampled[:, 1, 0]) / resampled[:, 0].sum(axis=1)
    low, high = np.percentile(gains, (2.5, 97.5))
    for tracker, counts in zip(("track_pitch", "Praat"), speakers.sum(axis=0), strict=True):
        fractions = " | ".join(f"{count / counts.sum():.1%}" for count in counts)
        gain = f"{low:+.1f} to {high:+.1f}" if tracker == "track_pitch" else ""
        print(f"| {name}, {len(speakers)} speakers | {tracker} | {fractions} | {gain} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus", type=Path)
    manifest = parser.parse_args().corpus / "speech" / "dev" / "manifest.jsonl.gz"
    sources = defaultdict(list)
    for recording in read_recordings([manifest]):
        sources[recording.speaker.split("-")[0]].append(recording)
    print("| Speech | Tracker | Agrees | Missed | False voicing | Gross error | Gain, 95% |")
    print("|---|---|---|---|---|---|---|")
    all_speakers = []
    for source, recordings in sources.items():
        speakers = defaultdict(int)
        for index in np.random.default_rng(0).permutation(len(recordings))[:RECORDINGS_PER_SOURCE]:
            recording = recordings[index]
            speakers[recording.speaker] += compare_pitch_trackers(
                recording.samples[: MAX_SECONDS * SAMPLE_RATE]
            )
        all_speakers += speakers.values()
        print_results(source, np.array([*speakers.values()]))
    print_results("all", np.array(all_speakers))


if __name__ == "__main__":
    main()
