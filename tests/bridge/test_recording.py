"""`serve --record`: replay to the live verdict, and what is left out."""

import json

from support.bridge import wait_until
from support.environment import run_cli
from support.fake_client import FakeClient, open_gateway


def read_rows(directory):
    return list(map(json.loads, (directory / "manifest.jsonl").read_text().splitlines()))


def test_recording_of_several_prompts_replays_to_live_verdicts(tmp_path):
    (path := tmp_path / "menu").write_text("no\nseven\n")
    directory = tmp_path / "calls"
    with open_gateway(grammars=(("call", path),), record_directory=directory) as gateway:
        client = FakeClient(gateway)
        names = "call", client.upload_grammar(b"no\nyes\n"), "", "call", "builtin:boolean"
        verdicts = [client.check("no", grammar=name, context="menu") for name in names]
        wait_until(lambda: gateway.get_status()["recording"]["utterances"] == len(names))
    path.unlink()
    directory = directory.rename(tmp_path / "moved")
    output = run_cli("check", "--manifest", directory / "manifest.jsonl", "--json").stdout
    assert verdicts[0] != verdicts[1]
    for line, row, live in zip(output.splitlines(), read_rows(directory), verdicts, strict=True):
        assert {key: json.loads(line)[key] for key in row["verdict"]} == row["verdict"]
        assert (row["verdict"]["score"], row["verdict"]["best"]) == (live.score, live.best)
    assert len(list(directory.glob("grammar-*"))) == 2


def test_excepted_context_is_not_recorded(tmp_path):
    directory = tmp_path / "calls"
    with open_gateway(record_directory=directory, unrecorded_contexts={"pin"}) as gateway:
        for context in ("pin", "PIN", "menu"):
            assert FakeClient(gateway).check(grammar="", context=context).accepted
        wait_until(lambda: gateway.get_status()["recording"]["utterances"])
    assert [row["context"] for row in read_rows(directory)] == ["menu"]
    assert len(list(directory.glob("*.wav"))) == 1


def test_speaker_hash_is_keyed_and_survives_restart(tmp_path):
    directory = tmp_path / "calls"
    for state in ("first", "first", "second"):
        with open_gateway(record_directory=directory, state_directory=tmp_path / state) as gateway:
            for caller_id in ("4155550100", "4155550101"):
                call = {"call_id": "1700.42", "caller_id": caller_id, "caller_level": -23.45}
                FakeClient(gateway).check(grammar="", **call)
            wait_until(lambda: gateway.get_status()["recording"]["utterances"] == 2)
    rows = read_rows(directory)
    speakers = [row["speaker"] for row in rows]
    assert (speakers[:2], len(set(speakers))) == (speakers[2:4], 4)
    assert {(row["call_id"], row["caller_level"]) for row in rows} == {("1700.42", -23.45)}
    assert "415555010" not in json.dumps(rows)
    assert (tmp_path / "first/caller-id.key").stat().st_mode & 0o077 == 0
