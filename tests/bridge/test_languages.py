"""One daemon with several models. Each further language is a copy of `en` under another name."""

import json

import pytest

from firmware_bridge.client import Client, Failure, Refusal
from support.bridge import wait_until
from support.bridge_harness import C_POSIX_SOURCE, DaemonProcess
from support.c_client import CClient
from support.environment import (
    EXAMPLE_AUDIO_DIRECTORY,
    read_example_audio,
    require_programs,
    run_cli,
)
from support.fake_client import FakeClient, open_gateway
from support.languages import rename_language
from support.line_simulator import load_c_client
from support.models import load_model
from verifier import Grammar, Verifier, VerifierError

YES, YES_PATH = read_example_audio("yes"), EXAMPLE_AUDIO_DIRECTORY / "yes.wav"
TEMPLATES = [
    '<grammar xmlns="http://www.w3.org/2001/06/grammar" version="1.0" xml:lang="{}" root="r">'
    '<rule id="r"><one-of><item>yes</item><item>no</item></one-of></rule></grammar>',
    "#ABNF 1.0;\nlanguage {};\nroot $r;\n$r = yes | no;",
    "#JSGF V1.0 UTF-8 {};\ngrammar reply;\npublic <r> = yes | no;",
]
JSGF = TEMPLATES[2]


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("languages")
    rename_language(load_model(), "nl").save(directory / "nl.uvm")
    (directory / "nl.gram").write_text(JSGF.format("nl_BE"))
    (directory / "any.txt").write_text("yes\nno\n")
    (directory / "nl.dict").write_text("zzz Y EH1 S\n")
    return directory


@pytest.fixture(scope="module")
def daemon(directory):
    options = ["--model", "en", "--model", directory / "nl.uvm", "--record", directory / "calls"]
    options += [f"--grammar=nl={directory}/nl.gram", f"--grammar=any={directory}/any.txt"]
    with DaemonProcess(*options, f"--pronunciations=NL={directory}/nl.dict") as process:
        yield process


def check_audio(daemon, grammar=None, language=None, text="yes"):
    with Client(daemon.address, grammar, timeout=120) as client:
        return client.check(YES, text, language=language)


def get_model_name(identity):
    return identity.partition("@")[0]


@pytest.mark.parametrize(
    ("grammar", "language", "expected"),
    [
        (None, None, "en"),
        (None, "NL-be", "nl"),
        (None, "en_US", "en"),
        ("any", None, "en"),
        ("any", "nl", "nl"),
        ("nl", None, "nl"),
        ("nl", "nl-NL", "nl"),
        ("builtin:boolean", "en", "en"),
        (Grammar.from_entries(["yes", "seven"]), "nl", "nl"),
        *((Grammar.parse(template.format("NL-BE")), None, "nl") for template in TEMPLATES),
    ],
)
def test_request_or_grammar_selects_model(daemon, grammar, language, expected):
    verdict = check_audio(daemon, grammar, language)
    assert (get_model_name(verdict.model), verdict.accepted) == (expected, True)


@pytest.mark.parametrize(
    ("grammar", "language", "failure", "message"),
    [
        (None, "fr-CA", Failure.UNKNOWN_LANGUAGE, "is 'fr-CA', the models' 'en' and 'nl'"),
        ("any", "Dutch", Failure.UNKNOWN_LANGUAGE, "is 'Dutch', the models' 'en' and 'nl'"),
        (Grammar.parse(JSGF.format("fr")), None, Failure.BAD_GRAMMAR, "'fr', the models' 'en' and"),
        ("builtin:boolean?language=es", None, Failure.BAD_GRAMMAR, "'es', the models' 'en' and"),
        (
            "builtin:boolean",
            "nl",
            Failure.BAD_GRAMMAR,
            "no built-in grammar data for language 'nl'",
        ),
        ("nl", "en", Failure.BAD_REQUEST, "language is 'nl_BE', the request's 'en'"),
    ],
)
def test_missing_or_conflicting_language_is_named(daemon, grammar, language, failure, message):
    with pytest.raises(Refusal, match=message) as caught:
        check_audio(daemon, grammar, language)
    assert caught.value.failure is failure
    assert daemon.get_status()["broken_grammars"] == []


def test_pronunciations_apply_per_language(daemon):
    assert [check_audio(daemon, None, tag, "zzz").accepted for tag in ("nl", "en")] == [True, False]


def test_c_client_selects_model(daemon, tmp_path):
    require_programs("cc")
    ffi, c = library = load_c_client(tmp_path, C_POSIX_SOURCE)
    client = CClient(library, daemon.address)
    for tag, expected in (("nl-BE", "nl"), ("", "en"), ("fr", "")):
        fields = {"language": client.create_string(tag), "call_id": client.create_string("1")}
        status = client.verify_audio(YES, "yes", **fields)
        assert status == (c.VFY_OK if expected else c.VFY_UNKNOWN_LANGUAGE)
        assert get_model_name(ffi.string(client.verdict.model).decode()) == expected
        assert client.verdict.accept == bool(expected)


def test_manifest_language_selects_model_or_fails(daemon, tmp_path):
    row = {"audio_filepath": str(YES_PATH), "hypothesis": "yes"}
    rows = [json.dumps(row | {"language": value}) for value in ("en-GB", "nl", "English", 7)]
    (manifest := tmp_path / "calls.jsonl").write_text("\n".join(rows))

    def list_outcomes(*options):
        output = run_cli("check", "--manifest", manifest, "--json", "--jobs=1", *options).stdout
        results = map(json.loads, output.splitlines())
        return [result.get("error") or get_model_name(result["model"]) for result in results]

    assert list_outcomes("--gateway", daemon.address) == ["en", "nl", "en", "en"]
    error = "the request's language is 'nl', the model's 'en'"
    assert list_outcomes() == ["en", error, "en", "en"]
    assert list_outcomes("--language=nl") == ["en", error, error, error]


def test_recording_and_status_name_each_language(daemon, directory):
    check_audio(daemon, "nl", text="no no")
    manifest = directory / "calls/manifest.jsonl"
    wait_until(lambda: manifest.exists() and "no no" in manifest.read_text())
    assert json.loads(manifest.read_text().splitlines()[-1])["language"] == "nl"
    identity = daemon.get_status()["languages"]["nl"]["model"]
    assert get_model_name(identity) == "nl"
    for options in ((), ("--prometheus",)):
        assert identity in run_cli("status", "--gateway", daemon.address, *options).stdout


@pytest.mark.parametrize("template", TEMPLATES)
def test_library_rejects_grammar_of_other_language(template):
    assert Verifier(load_model(), Grammar.parse(template.format("EN-us"))).is_in_grammar("yes")
    with pytest.raises(VerifierError, match="language is 'es-MX', the model's 'en'"):
        Verifier(load_model(), Grammar.parse(template.format("es-MX")))


def test_sole_model_rejects_other_language():
    with open_gateway() as gateway:
        client = FakeClient(gateway)
        assert client.check(grammar="", language="en-US").accepted
        assert client.check(grammar="", language="es") is Failure.UNKNOWN_LANGUAGE


def test_reload_moves_grammar_to_loaded_language_only(directory, tmp_path):
    (path := tmp_path / "call.gram").write_text(JSGF.format("en"))
    options = {"additional_models": (directory / "nl.uvm",), "grammars": (("call", path),)}
    with open_gateway(**options) as gateway:
        client = FakeClient(gateway)
        for tag in ("nl", "fr"):
            path.write_text(JSGF.format(tag))
            previous = gateway.snapshot
            gateway.grammar_cache.reload_files()
            wait_until(lambda p=previous: gateway.mailbox.run_callbacks() or gateway.snapshot != p)
            assert get_model_name(client.check().model) == "nl"


def test_start_up_rejects_duplicate_or_missing_language(directory):
    cases = {
        "several with language 'en'": {"additional_models": ("en-lite",)},
        "'nl_BE', the model's 'en'": {"grammars": (("nl", directory / "nl.gram"),)},
        "'nl', the model's 'en'": {"pronunciations_by_language": (("nl", directory / "nl.dict"),)},
    }
    for message, options in cases.items():
        with pytest.raises(VerifierError, match=message), open_gateway(**options):
            pass
