from pathlib import Path

import pytest

from support.calls import write_json_rows
from support.decoder_outputs import write_file
from support.environment import EXAMPLE_AUDIO_DIRECTORY
from verifier import VerifierError
from verifier_tools.dataset.labelled import read_labelled_rows
from verifier_tools.dataset.pipeline import ImportConfig, build_manifest
from verifier_tools.formats.manifest import read_manifest

ROW = {"audio_filepath": str(EXAMPLE_AUDIO_DIRECTORY / "yes.wav"), "hypothesis": "yes"}


def import_rows(directory, rows, **options):
    manifest, output = write_json_rows(directory / "in.jsonl", rows), directory / "out.jsonl"
    assert build_manifest(ImportConfig([manifest], output=output, **options))
    return list(read_manifest(output))


def read_rows(directory, rows, grammar=None):
    manifest = write_json_rows(directory / "m.jsonl", rows)
    return list(read_labelled_rows([manifest], grammar, None, skip_unlabelled=True))


@pytest.mark.parametrize(("options", "outcome"), [({}, None), ({"blank": "noise"}, "noise")])
def test_blank_cell_is_unlabelled_by_default(tmp_path, options, outcome):
    table = write_file(tmp_path / "t.csv", "id,text\n1,\n2, \n3,?\n4,\n5,[noise]\n")
    rows = [ROW, ROW, ROW, ROW | {"text": "yes"}, ROW, ROW]
    outcomes = [row.outcome for row in import_rows(tmp_path, rows, transcripts=table, **options)]
    assert outcomes == [outcome, outcome, outcome, "correct", "noise", None]


def test_blank_manifest_text_is_unlabelled(tmp_path):
    rows = [ROW | {"text": text} for text in ("", " ", "-")] + [
        ROW | {"text": "", "outcome": "noise"}
    ]
    assert [(row.id, row.outcome) for row in read_rows(tmp_path, rows)] == [("4", "noise")]


def test_edited_text_overrides_stored_outcome(tmp_path, capsys):
    labels = [("no", "correct"), ("yes", "oov"), ("maybe", "noise"), ("maybe", "substitution")]
    rows = [ROW | {"text": text, "outcome": outcome} for text, outcome in labels]
    grammar = write_file(tmp_path / "menu.txt", "yes\nno\n")
    expected = ["substitution", "correct", "oov", "oov"]
    assert [row.outcome for row in read_rows(tmp_path, rows, grammar)] == expected
    assert "overrides a different 'outcome' in 4 rows" in capsys.readouterr().err
    assert [row.outcome for row in import_rows(tmp_path, rows, grammar=grammar)] == expected
    expected = ["wrong", "correct", "wrong", "substitution"]
    assert [row.outcome for row in read_rows(tmp_path, rows)] == expected


def test_recorded_grammar_name_requires_file(tmp_path):
    grammar = write_file(tmp_path / "menu.txt", "yes\nno\n")
    rows = [ROW | {"grammar_name": "menu", "outcome": "correct", "verdict": {}}] * 2
    with pytest.raises(VerifierError, match=r"grammar 'menu'.*--grammar FILE"):
        read_rows(tmp_path, rows)
    assert [row.grammar for row in read_rows(tmp_path, rows, grammar)] == [grammar] * 2


def test_recording_of_several_prompts_requires_each_grammar(tmp_path):
    grammars = {"menu": write_file(tmp_path / "menu.txt", "yes\n"), "#1f": Path("builtin:digits")}
    rows = [ROW | {"grammar_name": name, "caller_level": -21.5} for name in (*grammars, None)]
    with pytest.raises(VerifierError, match=r"grammar 'menu'.*--named-grammar NAME=FILE"):
        read_rows(tmp_path, rows, grammars["menu"])
    imported = import_rows(tmp_path, rows, named_grammars=grammars)
    assert [row.grammar for row in imported] == [*grammars.values(), None]
    assert imported[0].caller_level == -21.5


def test_only_recorded_row_falls_back_to_default_context(tmp_path):
    row = ROW | {"context": "pin", "outcome": "correct"}
    plain, recorded = read_rows(tmp_path, [row, row | {"verdict": {}}])
    assert (plain.resolve_context(["menu"]), recorded.resolve_context(["menu"])) == ("pin", None)
    assert recorded.resolve_context(["pin"]) == "pin"
