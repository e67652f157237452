"""Cached shipped models and synthetic phone posteriors."""

from dataclasses import replace
from functools import cache

import numpy as np

from support.environment import REPOSITORY_ROOT
from verifier import Hypothesis, Model, Phone, Verifier, Word
from verifier.acoustic.posteriors import PhonePosteriors
from verifier.scoring.thresholds import Thresholds
from verifier.selftest import replace_thresholds

CODEBOOK_MODEL_PATH = REPOSITORY_ROOT / "tests/fixtures/format-1/onsets.uvm"
DIGITS = "zero | oh | one | two | three | four | five | six | seven | eight | nine"
DIGIT_LOOP = f"#JSGF V1.0; grammar digits; public <digits> = ({DIGITS})+;"


@cache
def load_model(name="en"):
    return Model.load(name)


def shift_thresholds(model, offset):
    """Return a copy of `model` with every threshold raised by `offset` (1/256 nat)."""
    default, contexts = model.thresholds.default, model.thresholds.contexts
    contexts = {name: replace(s, offset=s.offset + offset) for name, s in contexts.items()}
    default = replace(default, offset=default.offset + offset)
    return replace_thresholds(model, Thresholds(default, contexts))


def parse_phones(symbols):
    return load_model().language.parse_phones(symbols.split())[0]


def make_random_posteriors(seed, frame_count, phone_count=40):
    logits = np.random.default_rng(seed).normal(size=(2, phone_count, frame_count)) * 3
    log_posteriors = logits - np.log(np.exp(logits).sum(axis=1, keepdims=True))
    return PhonePosteriors(*log_posteriors.astype(np.float32))


def make_ideal_posteriors(symbols, frames_per_phone=3):
    """Return near one-hot posteriors for `symbols`, in which SIL is a pause."""
    phones = list(map(load_model().language.find_phone_id, symbols.split()))
    path = np.repeat(phones, frames_per_phone)
    frame_scores, onset_scores = np.full((2, 40, len(path)), -12, np.float32)
    frames = np.arange(len(path))
    frame_scores[path, frames] = 0
    onset_scores[path * (frames % frames_per_phone == 0), frames] = 0
    return PhonePosteriors(frame_scores, onset_scores)


def build_timed_hypothesis(samples, text):
    """Return a hypothesis with the word and phone times of the forced alignment."""
    result = Verifier(load_model()).run_check(samples, text, skip_speech_detection=True)
    segmentation = result.evidence.segmentation
    spans = zip(segmentation.starts.tolist(), segmentation.ends.tolist(), strict=True)
    words = []
    for word in segmentation.structure.pronunciations:
        symbols = [load_model().language.phones[phone] for phone in word.phones]
        phones = tuple(Phone(s, *(frame / 100 for frame in next(spans))) for s in symbols)
        words.append(Word(word.word, phones[0].start, phones[-1].end, phones=phones))
    return Hypothesis(text, tuple(words))
