"""Selection of competitors from the grammar and the N-best list, and their acoustic scores."""

from collections.abc import Iterable, Iterator
from itertools import chain, pairwise
from typing import NamedTuple

from verifier.acoustic.posteriors import LOG_ZERO, PhonePosteriors
from verifier.alignment.segments import PhoneticStructure, get_phonetic_structure
from verifier.alignment.viterbi import ForcedAlignment
from verifier.competitors.compiled_grammar import CompiledGrammar
from verifier.competitors.entry_list import is_over_word_limit
from verifier.competitors.graph_search import GraphSearch, PronouncedText, to_words
from verifier.competitors.lexical_access import LexicalMatch
from verifier.competitors.path_scores import score_phone_strings
from verifier.errors import HypothesisError
from verifier.fixed_point import SCORE_UNITS_PER_NAT
from verifier.hypothesis import Hypothesis
from verifier.text.pronouncer import Pronouncer, PronunciationSequence, to_phone_string
from verifier.units import MAX_WORDS
from verifier.verdict import MAX_RANKED

# Preselection sizes. The larger applies unless every word scores above CONFIDENT_SCORE, so that
# the reference is likely to be included when the hypothesis is incorrect.
MIN_SHORTLIST_SIZE, MAX_SHORTLIST_SIZE = 16, 48
CONFIDENT_SCORE = 2 * SCORE_UNITS_PER_NAT
CANDIDATES_PER_WORD = 12
# Jones's top-i limit, counted in phones so that the cost per second of audio is bounded.
MAX_NBEST_PHONES = 500
MAX_NBEST_TOTAL_PHONES = 2000  # includes the entry that crosses MAX_NBEST_PHONES
MAX_NBEST_VARIANTS = 2


class Competitor(NamedTuple):
    text: str
    pronunciations: PronunciationSequence
    score: float  # nats, relative to phone-loop decoding


def find_competitors(
    grammar: CompiledGrammar,
    pronouncer: Pronouncer,
    hypothesis: Hypothesis,
    posteriors: PhonePosteriors,
    alignment: ForcedAlignment,
    word_scores: list[int],
    lexical_match: LexicalMatch | None,
) -> list[Competitor]:
    """Stage 6. Return the best variant of each alignable text, in descending order of score."""
    min_score = min(word_scores)
    candidates: Iterable[PronouncedText] = ()
    if lexical_match:
        size = MIN_SHORTLIST_SIZE if min_score > CONFIDENT_SCORE else MAX_SHORTLIST_SIZE
        candidates = entries = grammar.entries
        if len(entries) > size:
            candidates = [entries[index] for index in lexical_match.find_nearest(size)]
    elif grammar.graph:
        structure = get_phonetic_structure(pronouncer.language, alignment.pronunciations)
        word_index = word_scores.index(min_score)
        candidates = _search_graph(grammar, posteriors, alignment, structure, word_index)
    candidates = chain(candidates, _expand_nbest(grammar, pronouncer, hypothesis))
    parse = grammar.parse_text(hypothesis.text, pronouncer)
    # An out-of-grammar hypothesis competes with its homophones, since one of them can be offered.
    allows_homophones = parse is None and not grammar.is_unconstrained
    distinct = _index_candidates(
        candidates, hypothesis.text, alignment.pronunciations, allows_homophones
    )
    if not distinct:
        return []
    scores = score_phone_strings(tuple(distinct), posteriors, alignment)
    ranked = sorted(zip(scores, distinct.values(), strict=True), key=lambda pair: -pair[0])
    competitors: dict[str, Competitor] = {}
    for score, (text, variant) in ranked:
        if score < LOG_ZERO / 2 or text in competitors:
            continue
        # The lower ranks have a negligible effect on the verdict, so they are not parsed.
        if parse and len(competitors) < MAX_RANKED and grammar.is_synonym(text, parse, pronouncer):
            continue
        competitors[text] = Competitor(text, variant, score)
    return list(competitors.values())


def _search_graph(
    grammar: CompiledGrammar,
    posteriors: PhonePosteriors,
    alignment: ForcedAlignment,
    structure: PhoneticStructure,
    word_index: int,
) -> list[PronouncedText]:
    """Return the best path, and the best path without the hypothesis's word at `word_index`."""
    assert grammar.graph and grammar.graph_search
    search = grammar.graph_search
    if not search.is_complete:
        texts = _preselect_labels(grammar, posteriors, alignment, structure)
        search = GraphSearch(grammar.graph, texts)
    # The window starts mid-way through the previous word, or the word could extend into a pause.
    spans = zip(structure.word_starts.tolist(), structure.word_ends.tolist(), strict=True)
    midpoints = [0] + [(alignment.starts[a] + alignment.ends[b - 1] + 1) // 2 for a, b in spans]
    window = midpoints[word_index], midpoints[word_index + 1]
    paths = search.find_best_paths(posteriors, alignment.pronunciations[word_index].word, window)
    return [(" ".join(t for t, _ in path), tuple(chain(*(v for _, v in path)))) for path in paths]


def _preselect_labels(
    grammar: CompiledGrammar,
    posteriors: PhonePosteriors,
    alignment: ForcedAlignment,
    structure: PhoneticStructure,
) -> list[str]:
    """Return the arc labels of the hypothesis's words, and those nearest to each word's audio."""
    assert grammar.graph and grammar.lexical_access
    texts = []
    for pronunciation in alignment.pronunciations:
        texts += sorted(grammar.graph.get_labels_by_first_word(pronunciation.word))
    word_starts = [alignment.starts[index] for index in structure.word_starts[1:]]
    for start, end in pairwise([0, *word_starts, posteriors.frame_count]):
        match = LexicalMatch(grammar.lexical_access, posteriors.decode_phone_loop(start, end))
        texts += [grammar.entries[index][0] for index in match.find_nearest(CANDIDATES_PER_WORD)]
    return list(dict.fromkeys(texts))


def _expand_nbest(
    grammar: CompiledGrammar, pronouncer: Pronouncer, hypothesis: Hypothesis
) -> Iterator[PronouncedText]:
    # Every entry of a list this short is a candidate already.
    is_short_list = not grammar.graph and len(grammar.entries) <= MIN_SHORTLIST_SIZE
    skipped_texts = dict(grammar.entries) if is_short_list else {}
    phone_count = 0
    for alternative in hypothesis.nbest:
        if alternative.text in skipped_texts:
            continue
        if is_over_word_limit(pronouncer, alternative.text):
            raise HypothesisError(f"an N-best entry exceeds the limit of {MAX_WORDS} words")
        variants = pronouncer.pronounce_text(alternative.text)[:MAX_NBEST_VARIANTS]
        # An entry with no pronunciation also counts, because G2P was attempted on its words.
        phone_count += 0 if variants else len(alternative.text)
        for variant in variants:
            phone_count += sum([len(word.phones) for word in variant])
            if phone_count <= MAX_NBEST_TOTAL_PHONES:
                yield alternative.text, variant
        if phone_count > MAX_NBEST_PHONES:
            return


def _index_candidates(
    candidates: Iterable[PronouncedText],
    text: str,
    pronunciations: PronunciationSequence,
    allows_homophones: bool,
) -> dict[bytes, PronouncedText]:
    """Index candidates by phone string, omitting texts with the hypothesis's words or phones."""
    words, hypothesis_phones = to_words(pronunciations), to_phone_string(pronunciations)
    distinct: dict[bytes, PronouncedText] = {}
    homophones = {text}
    for candidate in candidates:
        variant = candidate[1]
        phones = variant[0].phones if len(variant) == 1 else to_phone_string(variant)
        if (phones == hypothesis_phones and not allows_homophones) or (
            variant[0].word == words[0] and to_words(variant) == words
        ):
            homophones.add(candidate[0])
        elif phones not in distinct:
            distinct[phones] = candidate
    return {phones: entry for phones, entry in distinct.items() if entry[0] not in homophones}
