"""Random words that follow Spanish phonotactics, so that synthetic speech has no vocabulary."""

import re

import numpy as np

# A repeated item is proportionally more frequent. "_" is an empty onset or coda.
ONSETS = "p t k b d g m n l s f ch j y p t k b d g m n l s f ch j ll z v " * 2
INITIAL_ONSETS = ONSETS + "pr tr cr br dr gr fr pl cl bl gl fl r r r ñ _ _ _ _ _ _ _"
MEDIAL_ONSETS = ONSETS + "pr tr cr br dr gr r r r r r rr rr rr ñ ñ ñ ñ"
NUCLEI = "a a a a e e e e o o o i i i u u " * 3 + "ia ie ie io ua ue ue ui ai ei au oi"
FINAL_NUCLEI = "a a a a o o o o e e e i " * 2 + "ia io ie ua ía ío ea eo u"
MEDIAL_CODAS = "_ " * 14 + "n n r s l"
FINAL_CODAS = "_ " * 16 + "s s s n n r r l z d"
SYLLABLE_COUNTS = (1, 2, 2, 2, 2, 2, 2, 3, 3)
SPELLING_RULES = {
    "_": "",
    "g(?=[eií])": "gu",
    "k(?=[eií])": "qu",
    "k": "c",
    "z(?=[eií])": "c",
    "n(?=[pb])": "m",
    r"([nsl])r+": r"\1r",
    "[nrsl](ñ|ll|rr)": r"\1",
    r"([ns])\1": r"\1",
}


def generate_pseudo_word(rng: np.random.Generator) -> str:
    inner_count = rng.choice(SYLLABLE_COUNTS) - 1
    last_nuclei = FINAL_NUCLEI if inner_count else NUCLEI
    parts = [INITIAL_ONSETS, *[NUCLEI, MEDIAL_CODAS, MEDIAL_ONSETS] * inner_count, last_nuclei]
    word = "".join(rng.choice(choices.split()) for choices in [*parts, FINAL_CODAS])
    for pattern, replacement in SPELLING_RULES.items():
        word = re.sub(pattern, replacement, word)
    return word
