import csv
import json

import numpy as np
import pytest
from click.testing import CliRunner

from support.calls import make_trial_table, write_json_rows
from support.environment import EXAMPLE_AUDIO_DIRECTORY
from verifier import VerifierError
from verifier.scoring.thresholds import ThresholdSettings
from verifier_tools.cli.main import cli
from verifier_tools.evaluation.estimates import estimate_rate
from verifier_tools.evaluation.unlabelled import estimate_error_rates
from verifier_tools.formats.manifest import read_manifest
from verifier_tools.tuning.budget import FarBudget
from verifier_tools.tuning.sampling import sample_calls
from verifier_tools.tuning.settings import TuningGoal, compute_margins, fit_settings

IDS = ["0002", "=1+1", "'a\"", "call#2"]


def run_command(*arguments):
    result = CliRunner().invoke(cli, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.stdout


@pytest.fixture
def manifest(tmp_path):
    """The hypothesis is always "yes", and the audio alternates between "yes" and "no"."""
    (tmp_path / "menu.txt").write_text("yes\nno\n")
    rows = [
        {"id": name, "audio_filepath": str(EXAMPLE_AUDIO_DIRECTORY / f"{word}.wav")}
        | {"hypothesis": "yes", "grammar": "menu.txt", "context": word}
        for name, word in zip(IDS, ["yes", "no"] * 2, strict=True)
    ]
    return write_json_rows(tmp_path / "calls.jsonl", rows)


def test_weights_are_inverse_inclusion_probabilities():
    confidences, rng = np.array([0, 0.5, 0.9, 0.99, 0.999, 0.999, 1, 1]), np.random.default_rng(0)
    totals = np.zeros(8)
    for _ in range(2000):
        indices, weights = sample_calls(confidences, 4, rng)
        assert len(set(indices)) == 4 and weights[indices == 1] == 1
        totals[indices] += weights
    assert totals / 2000 == pytest.approx(np.ones(8), abs=0.15)
    assert sample_calls(confidences, 99, rng)[1] == pytest.approx(np.ones(8))


def test_budget_and_rates_are_corrected_for_selection():
    rng = np.random.default_rng(0)
    is_correct = rng.random(40_000) < 0.5
    nats = rng.normal(np.where(is_correct, 4, -4), 8**0.5)
    calls = make_trial_table(is_correct, raw_score=np.rint(nats * 256))
    indices, weights = sample_calls(calls["confidence"], 2000, rng)
    labelled = calls.select_rows(indices)
    labelled.records["weight"] = weights
    goal, prior = TuningGoal(budget=FarBudget(0.05)), ThresholdSettings(((0, 0, 0),) * 3)
    margins = compute_margins(fit_settings(labelled, goal, prior), calls)
    assert 0.025 < np.mean(margins[~is_correct] >= 0) <= 0.05
    incorrect = labelled.select_rows(~labelled.is_correct)
    assert incorrect.is_accepted.mean() > 0.13
    assert estimate_rate(incorrect.is_accepted, incorrect).value == pytest.approx(0.079, abs=0.015)


def test_sheet_is_text_and_imports_with_weights(tmp_path, manifest):
    sheet, output = tmp_path / "sheet.csv", tmp_path / "labelled.jsonl"
    run_command("select", manifest, "-o", sheet)
    run_command("select", manifest, "--count", 3, "-o", sheet)
    heading, *rows = csv.reader(sheet.read_text("utf-8-sig").splitlines())
    assert len(rows) == 3 and all(row[0][0] == "'" for row in rows)
    sheet.write_text(sheet.read_text().replace(',"",', ',"yes",', 2))
    with pytest.raises(VerifierError, match="not an unedited sheet"):
        run_command("select", manifest, "-o", sheet)
    run_command("import", manifest, "--transcripts", sheet, "-o", output)
    weights = {row.id: row.weight for row in read_manifest(output) if row.is_labelled}
    assert weights == {row[0][1:]: float(row[heading.index("sampling weight")]) for row in rows[:2]}


def test_error_rates_are_expectations_under_confidences():
    rates = estimate_error_rates(np.array([0.9, 0.9, 0.2]), np.array([True, True, False]))
    assert list(rates.values()) == pytest.approx([1 / 3, 0.1, 0.2])


def test_eval_without_labels_reports_each_context(manifest):
    summary = json.loads(run_command("eval", manifest, "--json"))
    contexts = summary["contexts"]
    assert [fields["accept_rate"] for fields in (summary, contexts["yes"])] == [0.5, 1]
    assert contexts["no"]["reasons"] == {"rival_better": 2}
    assert contexts["no"]["confusions"] == [{"hypothesis": "yes", "best": "no", "count": 2}]
    assert "no: yes -> no" in run_command("eval", manifest)
