"""Print error rates on words that are never isolated in training, as Markdown.

    python benchmarks/new_words.py CORPUS [--model FILE]

The speech is Allison Smith's one-word Asterisk prompts (CC BY-SA 3.0), from Debian's
asterisk-core-sounds-en and asterisk-core-sounds-en-wav, through a simulated telephone channel.
"""

import os

os.environ["OPENBLAS_NUM_THREADS"] = "1"

import argparse
import gzip
import json
import re
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from rapidfuzz import process
from rapidfuzz.distance import Levenshtein

from accuracy import print_table
from verifier import Grammar, Hypothesis, Model, Verdict, Verifier
from verifier_tools.augmentation.telephone_line import simulate_telephone_line
from verifier_tools.dataset.decoding import PocketSphinxDecoder
from verifier_tools.dataset.speech import read_recordings
from verifier_tools.evaluation import metrics
from verifier_tools.formats.audio import read_recording

PROMPT_DIRECTORY = Path("/usr/share/asterisk/sounds/en_US_f_Allison")
TRANSCRIPT_PATH = Path("/usr/share/doc/asterisk-core-sounds-en/core-sounds-en.txt.gz")
CHANNELS_PER_PROMPT, NEIGHBOUR_COUNT, IN_GRAMMAR_FRACTION = 5, 8, 0.75


def read_prompts() -> Iterator[tuple[str, Path]]:
    with gzip.open(TRANSCRIPT_PATH, "rt") as lines:
        for line in lines:
            match = re.fullmatch(r"([\w/-]+): ([A-Za-z]+)\.?\s*", line)
            if match and (path := PROMPT_DIRECTORY / f"{match[1]}.wav").exists():
                yield match[2].lower(), path


def compute_metrics(results: list[tuple[Verdict, bool]]) -> list[float]:
    triples = [(verdict.confidence, verdict.accepted, label) for verdict, label in results]
    confidence, is_accepted, is_correct = map(np.array, zip(*triples, strict=True))
    frr, far = 1 - is_accepted[is_correct].mean(), is_accepted[~is_correct].mean()
    return [len(results), metrics.compute_eer(confidence, is_correct), frr, far]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus", type=Path)
    parser.add_argument("--model")
    options, rng = parser.parse_args(), np.random.default_rng(0)
    model = Model.load(options.model)
    with gzip.open(options.corpus / "speech/train/manifest.jsonl.gz") as lines:
        texts = {json.loads(line)["text"] for line in lines}
    noises = list(read_recordings([options.corpus / "noise/dev/manifest.jsonl.gz"]))
    lookup_entries = model.pronouncer.lookup_entries
    prompts = [
        (word, path) for word, path in read_prompts() if word not in texts and lookup_entries(word)
    ]
    words = sorted({word for word, _ in prompts})
    vocabulary = sorted(filter(lookup_entries, {*words, *" ".join(texts).split()}))
    pronunciations = {
        word: {variant.phones for variant in model.pronouncer.pronounce_word(word)}
        for word in vocabulary
    }
    grammar = Grammar.from_entries([word for word in words if rng.random() < IN_GRAMMAR_FRACTION])
    decoder = PocketSphinxDecoder(grammar)
    verifier, text_only_verifier = Verifier(model, grammar), Verifier(model)
    decoder_results, neighbour_results = [], []
    for word, path in prompts:
        non_homophones = {
            other: min(variants)
            for other, variants in pronunciations.items()
            if not variants & pronunciations[word]
        }
        nearest = process.extract(
            min(pronunciations[word]),
            non_homophones,
            scorer=Levenshtein.distance,
            limit=NEIGHBOUR_COUNT,
        )
        for _ in range(CHANNELS_PER_PROMPT):
            samples = simulate_telephone_line(read_recording(path), noises, rng)
            neighbour = Hypothesis(nearest[rng.integers(NEIGHBOUR_COUNT)][2])
            neighbour_results += [
                (text_only_verifier.check(samples, word), True),
                (text_only_verifier.check(samples, neighbour), False),
            ]
            if (hypothesis := decoder.decode(samples)).text:
                decoder_results.append(
                    (verifier.check(samples, hypothesis), hypothesis.text not in non_homophones)
                )
    print(f"{len(prompts)} prompts of {len(words)} words")
    rows = {
        "PocketSphinx's": compute_metrics(decoder_results),
        "The word and a neighbour": compute_metrics(neighbour_results),
    }
    print_table(["Hypotheses", "Trials", "EER", "FRR", "FAR"], rows, "0%%%")


if __name__ == "__main__":
    main()
