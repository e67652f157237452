"""Number grouping against pauses alone, cue by cue, and the rules for each language.

python benchmarks/grouping.py CORPUS
"""

import argparse
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import accumulate, groupby, pairwise
from pathlib import Path

import numpy as np

from support import spanish_numbers as spanish
from support.pitch import apply_telephone_band
from verifier import Model, Verifier
from verifier.storage.sections import encode_json
from verifier.units import FRAME_RATE, SAMPLE_RATE
from verifier_tools.augmentation.telephone_line import simulate_telephone_line
from verifier_tools.dataset.recording import Recording
from verifier_tools.dataset.speech import read_recordings
from verifier_tools.formats.manifest import ManifestRow, read_manifest
from verifier_tools.training import grouping

RULES = grouping.load_language_data("en-numbers")
PITCH = ("pitch_before", "pitch_after")
VARIANTS = {
    "Pitch, delay and energy (shipped)": grouping.DEFAULT_BOUNDARY_CUES,
    "The pause withheld": (*PITCH, "lengthening", "energy"),
    "Pitch alone (the paper's)": PITCH,
    "Lengthening alone": ("lengthening",),
    "Delay alone": ("delay",),
    "Pause and lengthening weighted apart": (*PITCH, "pause", "lengthening", "energy"),
    "Shipped, with the pitch jump": (*grouping.DEFAULT_BOUNDARY_CUES, "pitch_jump"),
}
THRESHOLDS = range(-512, 257, 64)  # 1/256 nat
PAUSES = range(2, 31, 2)  # frames
RESAMPLE_COUNT = 5000
SPLICED_SECONDS = (0, 0.15, 0.3, 0.5)
BoundaryFinder = Callable[[ManifestRow], list[bool]]


def read_telephone_numbers(trials: Path) -> list[ManifestRow]:
    rows = read_manifest(trials / "numbers.pocketsphinx.jsonl")
    return [row for row in rows if grouping.find_conventional_boundaries(row.text.split(), RULES)]


def find_verdict_boundaries(verifier: Verifier, row: ManifestRow) -> list[bool]:
    groups = verifier.check(row.read_samples(), row.text).groups
    ends = {*accumulate(len(group.split()) for group in groups)}
    return [count in ends for count in range(1, len(row.text.split()))]


def find_pause_boundaries(verifier: Verifier, frames: int, row: ManifestRow) -> list[bool]:
    """Threshold the pauses of the verifier's own forced alignment at `frames`."""
    evidence = verifier.run_check(row.read_samples(), row.text, skip_speech_detection=True).evidence
    word_starts = evidence.segmentation.structure.word_starts[1:]
    starts, ends = evidence.segmentation.starts, evidence.segmentation.ends
    return (starts[word_starts] - ends[word_starts - 1] >= frames).tolist()


def count_boundaries(find: BoundaryFinder, rows: Sequence[ManifestRow]) -> np.ndarray:
    """Return the true positive, detected and expected boundary counts of each speaker."""
    speakers = defaultdict(int)
    for row in rows:
        detected = find(row)
        expected = grouping.find_conventional_boundaries(row.text.split(), RULES)
        true_positives = np.logical_and(detected, expected)
        speakers[row.speaker] += np.sum([true_positives, detected, expected], axis=1)
    return np.array([*speakers.values()])


def compute_f1(speakers: np.ndarray) -> np.ndarray:
    true_positives, detected, expected = speakers.sum(axis=-2).T
    return 2 * true_positives / (detected + expected)


def bootstrap_f1(speakers: np.ndarray) -> np.ndarray:
    """Resample speakers with a fixed seed, so that differences are paired."""
    return compute_f1(np.random.default_rng(0).choice(speakers, (RESAMPLE_COUNT, len(speakers))))


def compare_cues(corpus: Path, build_verifier: Callable[..., Verifier]) -> None:
    dev, test = (read_telephone_numbers(corpus / "trials" / split) for split in ("dev", "test"))

    def select_on_dev(finders: dict[int, BoundaryFinder]) -> tuple[int, BoundaryFinder]:
        return max(finders.items(), key=lambda pair: compute_f1(count_boundaries(pair[1], dev)))

    shipped = build_verifier(grouping.DEFAULT_BOUNDARY_CUES)
    frames, pauses = select_on_dev({n: partial(find_pause_boundaries, shipped, n) for n in PAUSES})
    finders = {f"Pauses alone, from {1000 * frames // FRAME_RATE} ms": pauses}
    for name, cues in VARIANTS.items():
        finders[name] = partial(find_verdict_boundaries, shipped)
        if cues != grouping.DEFAULT_BOUNDARY_CUES:
            options = {
                t: partial(find_verdict_boundaries, build_verifier(cues, t)) for t in THRESHOLDS
            }
            finders[name] = select_on_dev(options)[1]
    baseline = count_boundaries(pauses, test)
    print(
        f"Test: {len(test)} trials of {len({(r.speaker, r.text) for r in test})} telephone numbers "
        f"by {len(baseline)} speakers, with {baseline[:, 2].sum()} boundaries\n\n"
        "| Cues | Dev F1 | Test F1 | 95% interval | Gain over pauses | Precision | Recall |\n"
        "|---|---|---|---|---|---|---|"
    )
    for name, find in finders.items():
        counts = count_boundaries(find, test)
        true_positives, detected, expected = counts.sum(axis=0)
        low, high = np.percentile(bootstrap_f1(counts), (2.5, 97.5))
        min_gain, max_gain = np.percentile(
            bootstrap_f1(counts) - bootstrap_f1(baseline), (2.5, 97.5)
        )
        gain = "" if find is pauses else f"{min_gain:+.2f} to {max_gain:+.2f}"
        print(
            f"| {name} | {compute_f1(count_boundaries(find, dev)):.2f} | {compute_f1(counts):.2f} "
            f"| {low:.2f} to {high:.2f} | {gain} "
            f"| {true_positives / max(detected, 1):.2f} | {true_positives / expected:.2f} |"
        )


def find_ambiguous_numbers(
    recordings: Sequence[Recording],
) -> Iterator[tuple[np.ndarray, int, list]]:
    """Yield the samples, boundary position and words of each number like twenty|five."""
    number_words = {*RULES["values"], *RULES["scales"]}
    for recording in recordings:
        for is_number, run in groupby(recording.words, lambda word: word.text in number_words):
            words = list(run)
            for index, (before, after) in enumerate(pairwise(words) if is_number else ()):
                is_ambiguous = before.text in RULES["ambiguous_after"].split()
                if is_ambiguous and RULES["values"].get(after.text) in range(1, 10):
                    start = words[0].boundaries[0]
                    samples = recording.samples[start : words[-1].boundaries[-1]]
                    texts = [word.text for word in words]
                    groups = [texts[: index + 1], texts[index + 1 :]]
                    yield samples, after.boundaries[0] - start, groups


def print_english_results(
    verifier: Verifier, speech: Sequence[Recording], simulate_channel: Callable
) -> None:
    numbers = list(find_ambiguous_numbers(speech))
    print(f"\n| Silence in {len(numbers)} boundaries like twenty five | Grouped as 20-5 |")
    print("|---|---|")
    for seconds in SPLICED_SECONDS:
        split_count = 0
        for samples, boundary, (before, after) in numbers:
            audio = np.insert(samples, boundary, np.zeros(round(seconds * SAMPLE_RATE)))
            groups = verifier.check(simulate_channel(audio), " ".join(before + after)).groups
            split_count += len(before) in accumulate(len(group.split()) for group in groups)
        print(f"| {seconds * 1000:.0f} ms | {split_count / len(numbers):.0%} |")


def print_spanish_results() -> None:
    verifier = Verifier("es-numbers")
    sources = {
        "synthetic": [
            partial(spanish.synthesise_speech, voice=voice, words_per_minute=rate)
            for voice in spanish.VOICES
            for rate in spanish.WORDS_PER_MINUTE
        ],
        "spliced": [
            partial(spanish.splice_prompts, pause_seconds=pause) for pause in spanish.PAUSE_SECONDS
        ],
    }
    print("\n| Spanish | Rule | Text-only errors repaired | Regressions |")
    print("|---|---|---|---|")
    for source, speakers in sources.items():
        counts = defaultdict(lambda: np.zeros((2, 2), int))
        for case in spanish.generate_cases():
            for synthesise in speakers:
                speech = synthesise(case.reference)
                samples = apply_telephone_band(speech.samples)
                hypothesis = spanish.build_hypothesis(case, speech)
                was_correct, is_correct = (
                    verifier.check(samples, candidate).digits == case.digits
                    for candidate in (hypothesis.text, hypothesis)
                )
                counts[case.rule][int(was_correct), int(is_correct)] += 1
        for rule, (incorrect, correct) in counts.items():
            repairs = f"{incorrect[1]} of {incorrect.sum()}"
            regressions = f"{correct[0]} of {correct.sum()}"
            print(f"| {source} | {rule} | {repairs} | {regressions} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus", type=Path)
    corpus, english = parser.parse_args().corpus, Model.load("en")

    def read_split(split: str) -> list[Recording]:
        return list(read_recordings([corpus / split / "manifest.jsonl.gz"]))

    fitted = grouping.build_boundary_trials(read_split("speech/train"), english.pronouncer, RULES)

    def build_verifier(cues: Sequence[str], threshold: int | None = None) -> Verifier:
        fields = grouping.fit_grouping_fields(*fitted, RULES, cues)
        if threshold is not None:
            fields |= {"two_from": threshold, "one_up_to": min(fields["one_up_to"], threshold - 1)}
        return Verifier(english.replace_sections({"grouping": encode_json(fields)}))

    compare_cues(corpus, build_verifier)
    simulate_channel = partial(
        simulate_telephone_line, noises=read_split("noise/dev"), rng=np.random.default_rng(0)
    )
    print_english_results(
        build_verifier(grouping.DEFAULT_BOUNDARY_CUES), read_split("speech/dev"), simulate_channel
    )
    print_spanish_results()


if __name__ == "__main__":
    main()
