"""Measure acceptance under the conditions of a live turn: a clipped start, echo and near misses.

    python benchmarks/live_turns.py MANIFEST... [--model NAME] [--count 100]

A manifest needs only audio and `text`, so speech manifests and trials both serve. The callers are
its real speakers. The prompts are Debian's asterisk-core-sounds-en-wav, and their echo path (delay,
dispersion, loss, noise and mu-law) is simulated. Near misses are edits of the transcript. Checks
have text only, and no grammar.
"""

import argparse
import re
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
from scipy import signal

from verifier import Reason, Verdict, Verifier
from verifier.frontend.features import extract_features, validate_samples
from verifier.units import FRAME_SAMPLES, SAMPLE_RATE
from verifier_tools.augmentation.codecs import apply_codec
from verifier_tools.formats.audio import Pcm, read_audio
from verifier_tools.formats.manifest import ManifestRow, read_manifest

PROMPT_DIRECTORY = Path("/usr/share/asterisk/sounds/en_US_f_Allison")
DIGITS = ("zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine")
RHYMING_LETTERS = ("bcdegptvz", "ajk", "fsx", "mn", "iy", "qu")
TENS = re.compile(r"(thir|for|fif|six|seven|eigh|nine)ty")
CLIPPED_SAMPLES = SAMPLE_RATE * 80 // 1000
CALLER_DBFS, NOISE_DBFS = -18, -68
ECHO_LOSS_DECIBELS, ECHO_DELAY_SECONDS = (18, 35), (0.01, 0.5)
MAX_NEAR_MISS_WORDS = 12
Words = list[str]
Edit = Callable[[Words, np.random.Generator], Words | None]


def replace_letter(words: Words, rng: np.random.Generator) -> Words | None:
    groups = {i: g for i, w in enumerate(words) for g in RHYMING_LETTERS if w in set(g)}
    if len(words) < 3 or max(map(len, words)) > 1 or not groups:
        return None
    index = rng.choice(list(groups))
    letter = rng.choice(list(groups[index].replace(words[index], "")))
    return [*words[:index], str(letter), *words[index + 1 :]]


def replace_tens(words: Words, _: np.random.Generator) -> Words | None:
    for index, word in enumerate(words):
        if match := TENS.fullmatch(word):
            return [*words[:index], match[1].replace("for", "four") + "teen", *words[index + 1 :]]
    return None


def duplicate_digit(words: Words, rng: np.random.Generator) -> Words | None:
    index = rng.integers(len(words))
    return words[: index + 1] + words[index:] if is_digit_string(words) else None


def drop_repeated_digit(words: Words, _: np.random.Generator) -> Words | None:
    for index in range(1, len(words) if is_digit_string(words) else 0):
        if words[index] == words[index - 1]:
            return words[:index] + words[index + 1 :]
    return None


def is_digit_string(words: Words) -> bool:
    return len(words) > 2 and {*DIGITS, "oh"}.issuperset(words)


NEAR_MISSES: dict[str, Edit] = {
    "One rhyming letter wrong in a spelled name": replace_letter,
    "-teen for -ty": replace_tens,
    "A digit doubled": duplicate_digit,
    "A repeated digit dropped": drop_repeated_digit,
}


def find_speech_start(samples: Pcm) -> int:
    """Return the first sample within 30 dB of the level and 6 dB above the noise, by no model."""
    features = extract_features(validate_samples(samples))
    floor = max(features.speech_level / 1000, 4 * np.quantile(features.energy, 0.15))
    # Three frames in succession exclude a click.
    is_speech = np.convolve(features.energy > floor, np.ones(3), "valid") == 3
    return int(is_speech.argmax()) * FRAME_SAMPLES


def scale_to_level(samples: np.ndarray, dbfs: float) -> np.ndarray:
    normalised = samples / np.abs(samples.astype(float)).max()
    level = extract_features(normalised.astype(np.float32)).speech_level
    return normalised * np.sqrt(10 ** (dbfs / 10) / level)


def simulate_echo(prompt: Pcm, rng: np.random.Generator) -> np.ndarray:
    response = rng.normal(size=48) * np.exp(-np.arange(48) / 7)
    delay = round(rng.uniform(*ECHO_DELAY_SECONDS) * SAMPLE_RATE)
    echo = np.pad(signal.fftconvolve(prompt.astype(float), response), (delay, 0))
    return scale_to_level(echo, CALLER_DBFS - rng.uniform(*ECHO_LOSS_DECIBELS))


def mix_signals(rng: np.random.Generator, *signals: np.ndarray) -> Pcm:
    mixture = rng.normal(size=max(map(len, signals))) * 10 ** (NOISE_DBFS / 20)
    for samples in signals:
        mixture[: len(samples)] += samples
    return apply_codec(mixture.clip(-1, 1).astype(np.float32), "ULAW")


def check_clipped_words(verifier: Verifier, rows: list[ManifestRow]) -> Iterator[dict]:
    for row in rows:
        samples = row.read_samples()
        clipped = samples[find_speech_start(samples) + CLIPPED_SAMPLES :]
        yield {
            "A word, whole": verifier.check(samples, row.text),
            "A word without its first 80 ms": verifier.check(clipped, row.text),
        }


def check_echo_turns(verifier: Verifier, rows: list[ManifestRow]) -> Iterator[dict]:
    rng, lead_in = np.random.default_rng(0), read_audio(PROMPT_DIRECTORY / "vm-press.wav")
    for row in rows:
        word = read_audio(PROMPT_DIRECTORY / "digits" / f"{DIGITS.index(row.text)}.wav")
        prompt = np.concatenate([lead_in, word])
        alone = mix_signals(rng, simulate_echo(word, rng))
        caller = scale_to_level(row.read_samples(), CALLER_DBFS)
        caller = np.pad(caller, (rng.integers(len(prompt)), 0))
        barge_in = mix_signals(rng, caller, simulate_echo(prompt, rng))
        cases = {"": {}, ", with `prompt`": {"prompt": prompt}}
        cases[", with `caller_level`"] = {"caller_level": CALLER_DBFS}
        turns = {"Echo alone": alone, "Barge-in with the prompt's word": barge_in}
        yield {
            name + suffix: verifier.check(samples, row.text, **arguments)
            for name, samples in turns.items()
            for suffix, arguments in cases.items()
        }


def check_near_misses(
    verifier: Verifier, rows: list[ManifestRow], name: str, count: int
) -> Iterator[dict]:
    rng = np.random.default_rng(0)
    edits = [(row, NEAR_MISSES[name](row.text.split(), rng)) for row in rows]
    for row, words in [(r, w) for r, w in edits if w and len(w) <= MAX_NEAR_MISS_WORDS][:count]:
        samples = row.read_samples()
        yield {
            name: verifier.check(samples, " ".join(words)),
            "The same audio, with its transcript": verifier.check(samples, row.text),
        }


def print_rows(results: Iterator[dict[str, Verdict]]) -> None:
    trials = list(results)
    for name in trials[0] if trials else ():
        accepted_count = sum(trial[name].accepted for trial in trials)
        echo_count = sum(trial[name].reason is Reason.ECHO for trial in trials)
        rate = accepted_count / len(trials)
        print(f"| {name} | {len(trials)} | {rate:.0%} | {echo_count} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("manifests", type=Path, nargs="+")
    parser.add_argument("--model")
    parser.add_argument("--count", type=int, default=100, help="the maximum trials per condition")
    options = parser.parse_args()
    segments = {
        (row.audio, row.offset): row
        for manifest in options.manifests
        for row in read_manifest(manifest, require_hypothesis=False)
        if isinstance(row, ManifestRow) and row.text
    }
    rows, verifier = list(segments.values()), Verifier(options.model)

    def sample_rows(is_eligible: Callable[[str], bool]) -> list[ManifestRow]:
        eligible = [row for row in rows if is_eligible(row.text)]
        return eligible[:: max(1, len(eligible) // options.count)][: options.count]

    print(f"{verifier.model.identity}\n\n| Condition | Trials | Accepted | `echo` |")
    print("|---" * 4 + "|")
    print_rows(check_clipped_words(verifier, sample_rows(str.isalpha)))
    print_rows(check_echo_turns(verifier, sample_rows(DIGITS.__contains__)))
    for name in NEAR_MISSES:
        print_rows(check_near_misses(verifier, rows, name, options.count))


if __name__ == "__main__":
    main()
