"""Phone times for speech that has only a transcript, by forced alignment."""

from collections.abc import Iterator
from itertools import groupby

from verifier import Hypothesis, Reason, Verifier
from verifier.alignment.fit import MISMATCH_COST
from verifier.evidence import AlignedUtterance
from verifier.pipeline import align_utterance
from verifier.units import FRAME_SAMPLES, SUBSAMPLING_FACTOR
from verifier_tools.dataset.recording import Recording, SpokenWord
from verifier_tools.formats.audio import Pcm

OUTPUT_FRAME_SAMPLES = FRAME_SAMPLES * SUBSAMPLING_FACTOR
# Lenient limits in nats: accented speech that the aligner fits badly is the most valuable.
MAX_MISMATCH_PER_PHONE = 7.0
MAX_GAP_COST = 12.0
MAX_PHONE_OUTPUT_FRAMES = 40
MARGIN_SAMPLES = 2400


def align_transcript(samples: Pcm, text: str, speaker: str, aligner: Verifier) -> list[Recording]:
    """Return one recording for each run of words that the audio supports.

    A run ends at a word that fits badly or is not in the lexicon, at speech that the transcript
    omits, and at a long pause.
    """
    assert aligner.acoustic_model
    utterance = align_utterance(
        samples, Hypothesis(text), aligner.pronouncer, aligner.acoustic_model
    )
    if isinstance(utterance, Reason):
        return []
    recordings = []
    for run_index, items in groupby(_label_runs(utterance, aligner), lambda item: item[0]):
        _, words, starts, ends = zip(*items, strict=True)
        if run_index is not None:
            shifted = tuple(word.shift_boundaries(-starts[0]) for word in words)
            recordings.append(Recording(samples[starts[0] : ends[-1]], speaker, shifted))
    return recordings


def _label_runs(
    utterance: AlignedUtterance, aligner: Verifier
) -> Iterator[tuple[int | None, SpokenWord, int, int]]:
    """Yield each word with its run's index, or None, and its bounds with the adjacent silence."""
    alignment, fit, structure = utterance.alignment, utterance.fit, utterance.segmentation.structure
    starts = [frame * OUTPUT_FRAME_SAMPLES for frame in alignment.starts]
    ends = [frame * OUTPUT_FRAME_SAMPLES for frame in alignment.ends]
    # The silence before phone i, or after the last phone, spans gap_starts[i] to gap_ends[i].
    gap_starts = [0, *ends]
    gap_ends = [*starts, utterance.posteriors.frame_count * OUTPUT_FRAME_SAMPLES]
    margins = [
        min(end - start, MARGIN_SAMPLES) if cost <= MAX_GAP_COST else 0
        for start, end, cost in zip(gap_starts, gap_ends, fit.gap_costs.tolist(), strict=True)
    ]
    run_index = 0
    spans = zip(structure.word_starts.tolist(), structure.word_ends.tolist(), strict=True)
    for pronunciation, (first, last) in zip(alignment.pronunciations, spans, strict=True):
        run_index += margins[first] < gap_ends[first] - gap_starts[first]
        is_supported = (
            aligner.pronouncer.lookup_entries(pronunciation.word)
            and fit.phone_costs[MISMATCH_COST, first:last].mean() <= MAX_MISMATCH_PER_PHONE
            and fit.phone_durations[first:last].max() <= MAX_PHONE_OUTPUT_FRAMES
        )
        phones = tuple(utterance.language.phones[phone] for phone in pronunciation.phones)
        word = SpokenWord(pronunciation.word, phones, (*starts[first:last], ends[last - 1]))
        bounds = starts[first] - margins[first], ends[last - 1] + margins[last]
        yield run_index if is_supported else None, word, *bounds
