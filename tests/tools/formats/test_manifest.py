import gzip
import json
from dataclasses import replace

import pytest

from verifier.hypothesis import Hypothesis, Word
from verifier_tools.formats import manifest
from verifier_tools.formats.manifest import InvalidRow, ManifestRow, Outcome, read_manifest

VALID_ROW = {"audio_filepath": "a.wav", "hypothesis": {"text": "yes"}}


@pytest.mark.parametrize("name", ["m.jsonl", "m.jsonl.gz"])
def test_manifest_round_trip_survives_directory_move(tmp_path, name):
    def make_row(directory):
        hypothesis = Hypothesis("sí", (Word("sí", 0.1, 0.3, 0.5),), decoder="vosk")
        audio, grammar = directory / "calls/a.wav", directory / "menu.gram"
        return ManifestRow(
            "a", audio, 1.5, 2.0, 2, hypothesis, "", Outcome.NOISE, "ann", "menu", grammar
        )

    (tmp_path / "old").mkdir()
    assert manifest.write_manifest(tmp_path / "old" / name, [make_row(tmp_path / "old")]) == 1
    (tmp_path / "old").rename(tmp_path / "new")
    assert list(read_manifest(tmp_path / "new" / name)) == [make_row(tmp_path / "new")]


def test_manifest_ignores_bom_crlf_and_blank_lines(tmp_path):
    line = json.dumps(VALID_ROW).encode()
    (tmp_path / "m.jsonl").write_bytes(b"\xef\xbb\xbf" + line + b"\r\n \r\n" + line)
    first = ManifestRow("1", tmp_path / "a.wav", hypothesis=Hypothesis("yes"))
    assert list(read_manifest(tmp_path / "m.jsonl")) == [first, replace(first, id="3")]


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        (b"{oops", "not JSON"),
        (b"[" * 100_000, "too deep"),
        (b"[]", "not a JSON object"),
        (b'{"text": "\xe9"}', "not UTF-8"),
        (b" " * (manifest.MAX_LINE_BYTES + 5) + b"{}", "longer than"),
        ({"audio_filepath": None}, "no 'audio_filepath'"),
        ({"hypothesis": None}, "no 'hypothesis'"),
        ({"hypothesis": {}}, "lacks a 'text'"),
        ({"offset": "1.5"}, "'offset' must be a number"),
        ({"duration": float("nan")}, "'duration' must be 0 to"),
        ({"grammar": "a\0"}, "invalid path character"),
        ({"channel": True}, "'channel' must be"),
        ({"outcome": "maybe"}, "not one of correct"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_invalid_row_reports_line_number_and_is_isolated(tmp_path, line, cause):
    valid = json.dumps(VALID_ROW).encode()
    invalid = line if isinstance(line, bytes) else json.dumps(VALID_ROW | line).encode()
    (tmp_path / "m.jsonl").write_bytes(b"\n".join([valid, invalid, valid]))
    rows = list(read_manifest(tmp_path / "m.jsonl"))
    assert [type(row) for row in rows] == [ManifestRow, InvalidRow, ManifestRow]
    assert "line 2" in rows[1].error and cause in rows[1].error


def test_truncated_gzip_yields_rows_then_error(tmp_path):
    lines = (json.dumps(VALID_ROW | {"id": n}) + "\n" for n in range(9999))
    archive = gzip.compress("".join(lines).encode())
    (tmp_path / "m.gz").write_bytes(archive[: len(archive) // 2])
    *rows, last = read_manifest(tmp_path / "m.gz")
    assert len(rows) > 1000 and [row.id for row in rows] == [str(n) for n in range(len(rows))]
    assert "the remainder cannot be read" in last.error


def test_failed_write_preserves_existing_manifest(tmp_path):
    def generate_rows():
        yield ManifestRow("a", tmp_path / "a.wav")
        raise KeyboardInterrupt

    (tmp_path / "m.jsonl").write_text("old")
    with pytest.raises(KeyboardInterrupt):
        manifest.write_manifest(tmp_path / "m.jsonl", generate_rows())
    assert [(p.name, p.read_text()) for p in tmp_path.iterdir()] == [("m.jsonl", "old")]
