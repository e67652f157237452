import pytest

from support.decoder_outputs import write_file
from verifier.errors import VerifierError
from verifier.hypothesis import Hypothesis
from verifier_tools.formats.manifest import Outcome
from verifier_tools.formats.transcripts import Annotation, read_transcripts


def read_table(path, content):
    return list(read_transcripts(write_file(path, content), {"a", "b"}.__contains__))


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("t.csv", 'file,text\na,"yes, please"\nb,no\n'),
        (
            "t.csv",
            "\ufeffsep=;\r\nMay;\r\n\r\n Transcript ;File Name\r\nyes, please;a\r\n;\r\nno ;b",
        ),
        ("t.csv", 'id, notes, file, text,\n1, loud, a, "yes, please",\n2, , b, no,\n'),
        ("t.tsv", "path\tsentence\na\tyes, please\nb\tno\n"),
        ("t.tsv", "a\tyes, please\nb\tno\n"),
        ("t.txt", "ID|TEXT\na|yes, please\nb|no\n"),
        ("text", "a  yes, please \n\nb\tno\n"),
    ],
)
def test_table_layouts_give_equal_annotations(tmp_path, name, content):
    expected = [("a", Annotation("yes, please")), ("b", Annotation("no"))]
    assert read_table(tmp_path / name, content) == expected


def test_call_log_provides_hypotheses_and_outcomes(tmp_path):
    log = "File;Hyp;Confidence;Correct?;Caller;Prompt;Text\na;go;0,5;TRUE;ann;menu;#N/A\nb;up;;No"
    hypothesis = Hypothesis("go", confidence=0.5, decoder="table")
    assert read_table(tmp_path / "t.csv", log) == [
        ("a", Annotation(None, Outcome.CORRECT, hypothesis, "ann", "menu")),
        ("b", Annotation(None, Outcome.INCORRECT, Hypothesis("up"))),
    ]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("file,text\na,yes, please\n", "line 2: more than 2 cells"),
        ('file,text\na,"yes\nb,no\n', "line 3: unexpected end"),
        ("file,text\n,yes\n", "line 2: the row has no recording name"),
        ("file,hypothesis\n,yes\n", "line 2: the row has no recording name"),
        ("file,correct\na,yes\nb,perhaps\n", "line 3: outcome 'perhaps' is not yes, no"),
        ("id,text,sampling weight\na,yes,\n", "line 2: sampling weight is ''"),
        ("file,text,transcript\na,yes,no\n", "both match field 'text'"),
        ("read_example_audio,agreed\na,yes\n", "requires a header row"),
        ("f\0i\0l\0e\0", "not UTF-8"),
    ],
)
def test_ambiguous_table_error_names_cause(tmp_path, content, cause):
    with pytest.raises(VerifierError, match=cause):
        read_table(tmp_path / "t.csv", content)
