"""`verifier model`: generate keys, and sign, describe, compare and pack model files."""

import json
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import click

from firmware_bridge.update import keys, signature
from verifier import Grammar, Model, Verifier
from verifier.errors import GrammarError, VerifierError
from verifier.selftest import add_pronunciations, restrict_lexicon
from verifier_tools.cli.options.inputs import FILE_PATH, json_option
from verifier_tools.cli.options.outputs import force_option
from verifier_tools.deployment import inspection
from verifier_tools.formats.input_files import list_input_files
from verifier_tools.runtime.outputs import FileKind, validate_outputs
from verifier_tools.runtime.terminal import escape_unprintable


@click.group()
def command() -> None:
    """Generate keys, and sign, describe, compare and pack model files.

    A MODEL is a file or a shipped model's name.
    """


@command.command()
@click.argument("key", type=FILE_PATH)
def keygen(key: Path) -> None:
    """Write a private KEY, and KEY.pub for gateways to trust."""
    public_path = keys.generate_key_pair(key)
    key_id = keys.compute_fingerprint(keys.load_public_key(public_path))
    click.echo(f"wrote {key} and {public_path} (key {key_id})")


@command.command()
@click.argument("model")
@click.option("--key", "key_path", type=FILE_PATH, required=True, help="The private key.")
@click.option("-o", "--output", "--out", type=FILE_PATH, help="Output file [default: MODEL].")
@click.option("--trial-only", is_flag=True, help="Require the key to confirm the model.")
@force_option
def sign(model: str, key_path: Path, output: Path | None, trial_only: bool, force: bool) -> None:
    """Sign MODEL, so that it can be flashed without the key."""
    loaded, key = Model.load(model), keys.SigningKey(key_path)
    if output is None and not Path(model).is_file():
        raise click.UsageError(f"{model} is a shipped model: pass --output FILE")
    output = output or Path(model).resolve()
    # Signing MODEL in place only adds a section, so MODEL is not protected as an input.
    validate_outputs([(output, FileKind.MODEL)], [key_path], force)
    sections = signature.sign_sections(loaded.sections, key, trial_only=trial_only)
    Model(sections).save(output)
    key_id = keys.compute_fingerprint(key.public_key)
    click.echo(f"wrote {output}: {loaded.identity}, signed by key {key_id}")


@command.command()
@click.argument("model", required=False)
@click.option(
    "--trust",
    type=FILE_PATH,
    multiple=True,
    help="Require a signature by any of these public keys.",
)
@json_option
def show(model: str | None, trust: tuple[Path, ...], as_json: bool) -> None:
    """Describe MODEL, after checking its hashes."""
    loaded = Model.load(model)
    if trust:
        signature.verify_sections(loaded.sections, [keys.load_public_key(path) for path in trust])
    metadata = inspection.describe_model(loaded)
    if as_json:
        click.echo(json.dumps(metadata))
        return
    sections, about = metadata.pop("sections"), metadata.pop("about")
    metadata["contexts"] = ", ".join(metadata["contexts"]) or "none"
    metadata["signature"] = _format_signature(metadata["signature"])
    _print_lines(f"{name:10} {value}" for name, value in metadata.items())
    _print_lines(["about", *(f"  {name:16} {value}" for name, value in about.items()), "sections"])
    for name, section in sections.items():
        _print_lines([f"  {name:16} {section['bytes']:>10,}  {section['sha256'][:16]}"])


@command.command()
@click.argument("old")
@click.argument("new")
@json_option
def diff(old: str, new: str, as_json: bool) -> None:
    """List the differences between models OLD and NEW."""
    difference = inspection.compare_models(Model.load(old), Model.load(new))
    if as_json:
        click.echo(json.dumps(difference))
    elif difference["same"]:
        _print_lines([f"both are {difference['new']}"])
    else:
        _print_lines([f"{difference['old']} -> {difference['new']}"])
        for name, section in difference["sections"].items():
            sizes = (section["old_bytes"], section["new_bytes"])
            heading = " -> ".join("absent" if n is None else f"{n:,} bytes" for n in sizes)
            _print_lines([f"{name}: {heading}", *(f"  {change}" for change in section["changes"])])
        _print_lines([f"a flash would send {difference['bytes_to_flash']:,} bytes of sections"])


@command.command("add")
@click.argument("model", required=False)
@click.option("--pronunciations", type=FILE_PATH, required=True, help="A CMUdict-style file.")
@click.option("-o", "--output", "--out", type=FILE_PATH, required=True, help="Output model file.")
@force_option
def add_entries(model: str | None, pronunciations: Path, output: Path, force: bool) -> None:
    """Store pronunciations in MODEL, and keep its lexicon. The result is unsigned."""
    validate_outputs([(output, FileKind.MODEL)], list_input_files([], model, pronunciations), force)
    extended = add_pronunciations(Model.load(model), pronunciations)
    extended.save(output)
    _print_lines([f"wrote {output}: {extended.identity}"])


@command.command()
@click.argument("model", required=False)
@click.option(
    "--grammar",
    "grammars",
    type=FILE_PATH,
    multiple=True,
    required=True,
    help="Keep this grammar's words. Repeatable.",
)
@click.option("--pronunciations", type=FILE_PATH, help="Add the words of this CMUdict-style file.")
@click.option("-o", "--output", "--out", type=FILE_PATH, required=True, help="Output model file.")
@force_option
def pack(
    model: str | None,
    grammars: tuple[Path, ...],
    pronunciations: Path | None,
    output: Path,
    force: bool,
) -> None:
    """Restrict MODEL's lexicon to the grammars' words. The result is unsigned.

    Other words are then guessed, and often rejected. `model add` keeps the lexicon.
    """
    input_files = list_input_files([], model, *grammars, pronunciations)
    validate_outputs([(output, FileKind.MODEL)], input_files, force)
    original = Model.load(model)
    loaded = {
        path: Grammar.load(path).apply_model_language(original.language.name) for path in grammars
    }
    words = {word for grammar in loaded.values() for word in grammar.words}
    packed = restrict_lexicon(original, words, pronunciations)
    for path, grammar in loaded.items():
        try:
            Verifier(packed, grammar)
        except VerifierError as error:
            raise GrammarError(f"{path}: {error}") from None
    packed.save(output)
    sizes = f"{len(packed.to_bytes()):,} bytes, from {len(original.to_bytes()):,}"
    click.echo(f"wrote {output}: {packed.identity}, {sizes}")
    click.echo(
        "It suits only these grammars: `model add` keeps the lexicon for free text", err=True
    )
    if unlisted := inspection.format_unlisted_words(packed, words):
        _print_lines([f"Warning: not in the lexicon, so pronounced by G2P: {unlisted}"], err=True)


def _format_signature(fields: dict[str, Any] | None) -> str:
    if fields is None:
        return "none"
    if not fields["valid"]:
        return f"NOT VALID: {fields['cause']}"
    return f"key {fields['key']}, {fields['signed']}" + ", trial only" * bool(fields["trial_only"])


def _print_lines(lines: Iterable[str], err: bool = False) -> None:
    click.echo("\n".join(map(escape_unprintable, lines)), err=err)
