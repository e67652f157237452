import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import log_softmax

from verifier.acoustic.codebook_backend import CodebookAcousticModel, stack_cepstra

CODEBOOKS, CODEWORDS, PHONES = 3, 5, 4


def make_random_fields(rng, offsets, outputs):
    directions = rng.integers(-9, 10, (182, 4))
    row_size = len(offsets) * outputs * PHONES
    return {
        "projection": directions[:, rng.integers(4, size=(CODEBOOKS, 2))].tolist(),
        "centroids": rng.integers(-90, 91, (CODEBOOKS, 2, CODEWORDS)).tolist(),
        "offsets": offsets,
        "onsets": outputs == 2,
        "points": rng.integers(-9, 10, (CODEBOOKS, CODEWORDS, row_size)).tolist(),
    }


@given(
    st.integers(0, 999),
    st.integers(2, 21),
    st.lists(st.integers(-4, 4), min_size=1, max_size=4),
    st.sampled_from([1, 2]),
)
def test_posteriors_sum_nearest_codeword_scores(seed, frames, offsets, outputs):
    rng, output_frames = np.random.default_rng(seed), frames // 2
    fields = make_random_fields(rng, offsets, outputs)
    log_mel = rng.normal(size=(frames, 32)).astype(np.float32)
    vectors = np.einsum("sc,cbd->sbd", stack_cepstra(log_mel), fields["projection"])
    codes = np.square(vectors[..., None] - fields["centroids"]).sum(axis=2).argmin(axis=2)
    table = np.reshape(fields["points"], (CODEBOOKS, CODEWORDS, len(offsets), outputs, PHONES))
    sums = np.zeros((outputs, PHONES, output_frames))
    for frame, codebook, index in np.ndindex(output_frames, CODEBOOKS, len(offsets)):
        code = codes[np.clip(frame + offsets[index], 0, output_frames - 1), codebook]
        sums[:, :, frame] += table[codebook, code, index]
    actual = CodebookAcousticModel.from_fields(fields, PHONES).compute_log_posteriors(log_mel)
    assert actual == pytest.approx(log_softmax(sums / 32, axis=1), abs=1e-5)


@pytest.mark.parametrize(("offsets", "message"), [([0] * 9, "8 offsets"), ([17], "16")])
def test_offset_limits_are_enforced(offsets, message):
    fields = make_random_fields(np.random.default_rng(0), offsets, 1)
    with pytest.raises(ValueError, match=message):
        CodebookAcousticModel.from_fields(fields, PHONES)
