import json

from click.testing import CliRunner

from verifier_tools.cli.commands.grammar import command


def run_grammar_command(*arguments):
    return CliRunner().invoke(command, list(map(str, arguments)), catch_exceptions=False)


def test_show_lists_size_guessed_words_and_confusable_pairs(tmp_path):
    rule = "for {A} | four {B} | fore {B} | sixty {C} | sixteen {D} | zorblat {E} | operator {F}"
    (path := tmp_path / "menu.gram").write_text(f"public <a> = {rule};")
    report = json.loads(run_grammar_command("show", path, "--json").stdout)
    assert (report["entries"], list(report["guessed"])) == (7, ["zorblat"])
    pairs = [(pair["first"], pair["second"]) for pair in report["confusable"]]
    assert pairs[:3] == [("for", "fore"), ("for", "four"), ("sixteen", "sixty")]
    assert ("fore", "four") not in pairs
    assert "size: 7 entries, 7 distinct words" in run_grammar_command("show", path).stdout


def test_test_prints_parse_and_interpretation():
    result = run_grammar_command("test", "builtin:digits?length=2", "40")
    assert result.stdout.splitlines() == [
        'parse: $digits[$digit[$unit["four"]], $digit[$zero["zero"]]]',
        'interpretation: "40"',
    ]
    result = run_grammar_command("test", "builtin:boolean", "maybe")
    assert (result.exit_code, result.stdout) == (1, "out of grammar\n")
