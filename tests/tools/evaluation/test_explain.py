from dataclasses import replace

import numpy as np
import pytest
from matplotlib.image import imread

from support.calls import run_cli_json, write_json_rows
from support.environment import EXAMPLE_AUDIO_DIRECTORY, read_example_audio, run_cli
from verifier import Hypothesis, Model, Verifier, cues
from verifier.scoring.fusion import Fusion
from verifier.scoring.thresholds import Thresholds
from verifier.selftest import replace_thresholds
from verifier_tools.evaluation.attribution import compute_contributions, describe_cue
from verifier_tools.evaluation.explanation import explain_verdict
from verifier_tools.evaluation.picture import render_picture


def explain_linear_score(weights, values):
    size = len(weights)
    limits = {"shifts": [0] * size, "lows": [-9999] * size, "highs": [9999] * size}
    layers = {"weights": [[w * 4096] for w in weights], "biases": [0], "output": []}
    fusion = Fusion({"cues": list(cues.CUES)[:size], "typical": [10] * size} | limits | layers)
    return compute_contributions(fusion, np.array(values), 8).tolist()


def test_linear_contribution_is_weight_times_deviation():
    assert explain_linear_score([2, -3, 0], [15, 30, 99]) == [10, -60, 0]


def test_saturating_cues_contribute_equally():
    # The score rises from the baseline of 20 to the limit of 3072.
    assert explain_linear_score([1, 1], [5000, 5000]) == [1526, 1526]


def test_every_cue_has_description():
    assert all(map(describe_cue, cues.CUES))


@pytest.mark.parametrize("grammar", [None, ["four one five nine", "four one nine nine"]])
@pytest.mark.parametrize("text", ["4 1 5 9", "four one nine nine"])
def test_contributions_sum_to_calibrated_score(grammar, text):
    model = Model.load()
    settings = model.thresholds.default
    pin = replace(settings, slope=700, intercept=-90)
    verifier = Verifier(replace_thresholds(model, Thresholds(settings, {"pin": pin})), grammar)
    samples = read_example_audio("digits")
    explanation = explain_verdict(verifier, samples, Hypothesis(text), "pin")
    scores = [*(cue.score for cue in explanation.cues.values()), *explanation.adjustments.values()]
    assert explanation.baseline_score + sum(scores) == verifier.check(samples, text, "pin").score


@pytest.mark.slow
def test_explain_locates_substitution_in_json_text_and_picture(tmp_path):
    arguments = EXAMPLE_AUDIO_DIRECTORY / "digits.wav", "--text", "four one nine nine"
    [explanation] = run_cli_json("explain", *arguments)
    decision = run_cli("check", *arguments).stdout.split()[0]
    worst_phone = min(explanation["phones"], key=lambda phone: phone["probability"])
    assert (explanation["decision"], worst_phone["phone"]) == (decision, "N")
    assert 1.8 < worst_phone["start"] < 2.7
    row = {"id": "x", "audio_filepath": str(arguments[0]), "hypothesis": arguments[2]}
    manifest = write_json_rows(tmp_path / "m.jsonl", [{"id": "broken"}, row])
    process = run_cli("explain", "--manifest", manifest, "--id", "x", "-o", tmp_path / "x.png")
    table = [line.split() for line in process.stdout.splitlines() if line]
    assert ["Score", f"{explanation['score']:+}"] in table
    for name, cue in explanation["cues"].items():
        assert [name, f"{cue['value']:.2f}", f"{cue['points']:+}"] in [c[:3] for c in table]
    assert imread(tmp_path / "x.png").std() > 0.1
    missing = run_cli("explain", "--manifest", manifest, "--id", "y")
    assert missing.returncode == 2 and "no row with id 'y'" in missing.stderr


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("length", [0, 8000])
def test_explain_renders_early_rejection(length):
    samples = np.zeros(length, np.int16)
    explanation = explain_verdict(Verifier(), samples, Hypothesis("$\\yes$ 水\x1b"), None)
    text = "\n".join(explanation.format_lines())
    assert "No cue was measured" in text and "\x1b" not in text
    assert render_picture(explanation, samples, "png").startswith(b"\x89PNG")
