import numpy as np
import pytest

pytest.importorskip("onnx", reason="needs the 'network' extra")

from support.models import load_model
from verifier_recipes.synthetic_text import generate_text, transcribe_text


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("a, u", "ˈA, jˈu"),  # noqa: RUF001
        ("judge. her", "ʤˈʌʤ. hˈɜɹ"),  # noqa: RUF001
        ("thirty sofa", "θˈɜɹdˌi sˈOfə"),  # noqa: RUF001
    ],
)
def test_text_is_transcribed_to_kokoro_symbols(text, expected):
    assert transcribe_text(text, np.random.default_rng(0)) == expected


def test_generated_words_are_in_aligner_lexicon():
    pronouncer, rng = load_model().pronouncer, np.random.default_rng(0)
    words = {word.rstrip(".,") for _ in range(200) for word in generate_text(rng).split()}
    assert len(words) > 400
    assert [word for word in words if not pronouncer.lookup_entries(word)] == []
