import json
import math
from pathlib import Path
from urllib.parse import quote

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from support import decoder_outputs as outputs
from support.decoder_outputs import WORDS, write_file
from verifier.errors import VerifierError
from verifier.hypothesis import Alternative, Hypothesis, Phone, Word
from verifier_tools.formats.hypotheses.nlsml import KeyPresses, parse_mrcp_result
from verifier_tools.formats.hypotheses.reader import read_hypothesis


@pytest.fixture
def read_output(tmp_path):
    def read_output(name, content, duration=2.0, channel=None):
        content = content if isinstance(content, str) else json.dumps(content)
        path = write_file(tmp_path / name, content)
        return read_hypothesis(path, Path("call.wav"), duration, channel)

    return read_output


def to_tuples(hypothesis):
    words = [word for word in hypothesis.words if word.word != "<sil>"]
    return [(w.word.lower().strip("."), w.start, w.end, w.confidence) for w in words]


@pytest.mark.parametrize(
    ("name", "decoder"),
    [
        ("pocketsphinx.json", "pocketsphinx"),
        ("vosk.json", "vosk"),
        ("whisper.json", "whisper"),
        ("whisper-cpp.json", "whisper.cpp"),
        ("words.ctm", "ctm"),
    ],
)
def test_timed_formats_preserve_words_times_and_confidences(read_output, name, decoder):
    hypothesis = read_output(name, outputs.TIMED_FORMATS[name](WORDS))
    assert hypothesis.text.lower().strip(".") == "four one five nine"
    assert (to_tuples(hypothesis), hypothesis.decoder) == (WORDS, decoder)


def test_decoder_name_is_empty_without_scores(read_output):
    assert read_output("a.json", {"text": "yes"}) == Hypothesis("yes")
    expected = Hypothesis("yes", (Word("yes", 0.5, 0.75),))
    assert read_output("a.ctm", "call 1 0.5 0.25 yes\n") == expected


def test_pocketsphinx_placeholder_probabilities_are_dropped(read_output):
    word = {"b": 0.1, "d": 0.2, "p": 1.0, "t": "a(2)"}
    plain = read_output("a.json", {"b": 0, "d": 1, "p": 1.0, "t": "a", "w": [word]})
    assert plain == Hypothesis("a", (Word("a(2)", 0.1, 0.3),))
    word |= {"p": 0.93, "w": [{"b": 0.1, "d": 0.2, "p": 0.9, "t": "EY"}]}
    aligned = read_output("a.json", {"b": 0, "d": 1, "p": 1.0, "t": "a", "w": [word]})
    assert aligned == Hypothesis("a", (Word("a(2)", 0.1, 0.3, None, (Phone("EY", 0.1, 0.3),)),))


def test_pocketsphinx_stream_times_are_rebased(read_output):
    line = outputs.format_pocketsphinx(WORDS, begin=12.0, duration=2.0)
    assert to_tuples(read_output("a.json", line)) == WORDS
    assert to_tuples(read_output("a.json", line, duration=14.0))[0] == ("four", 12.1, 12.4, 0.9)


def test_vosk_times_beyond_audio_are_dropped(read_output):
    hypothesis = read_output("a.json", outputs.format_vosk(WORDS, begin=12.0))
    assert to_tuples(hypothesis) == [(word, None, None, p) for word, _, _, p in WORDS]
    with pytest.raises(VerifierError, match=r"span 1\.20 s, but the audio is 0\.50 s"):
        read_output("a.json", outputs.format_vosk(WORDS, begin=12.0), duration=0.5)


def test_vosk_partial_and_empty_results_are_ignored(read_output):
    log = '{"partial": "for"}\n{"text": ""}\n'
    log += outputs.format_vosk(WORDS[:2]) + outputs.format_vosk(WORDS[2:])
    assert to_tuples(read_output("vosk.log", log)) == WORDS
    assert read_output("a.json", {"partial": "yes"}) == Hypothesis("")


def test_vosk_alternatives_have_scores_without_confidence(read_output):
    first = {"confidence": 231.5, "text": " yes", "result": [{"word": "yes", "start": 0, "end": 1}]}
    second = {"confidence": 228.0, "text": "[unk]"}
    hypothesis = read_output("a.json", {"alternatives": [first, second]})
    nbest = Alternative("yes", 231.5), Alternative("[unk]", 228.0)
    assert hypothesis == Hypothesis("yes", (Word("yes", 0, 1),), nbest, None, "vosk")


def test_sherpa_uses_log_probabilities_without_emission_times(read_output):
    updates = outputs.format_sherpa(WORDS[:1]) + "\n" + outputs.format_sherpa(WORDS)
    hypothesis = read_output("a.json", updates)
    assert to_tuples(hypothesis) == [(word, None, None, math.exp(-0.25)) for word, *_ in WORDS]
    assert hypothesis.decoder == "sherpa-onnx"
    offline = {"text": "NO", "tokens": ["\u2581N", "O"], "timestamps": [], "ys_log_probs": []}
    assert read_output("a.json", offline) == Hypothesis("NO")


def test_whisper_segments_without_words_are_merged(read_output):
    segments = [
        {"start": 0, "end": 1, "text": " Yes,", "avg_logprob": math.log(0.5), "words": None},
        {"start": 1, "end": 30, "text": " 25.", "avg_logprob": 0},
    ]
    expected = Hypothesis("Yes, 25.", confidence=0.5, decoder="whisper")
    assert read_output("a.json", {"segments": segments}) == expected
    assert read_output("a.json", segments) == expected


def test_whisper_times_beyond_audio_are_dropped(read_output):
    hypothesis = read_output("a.json", outputs.format_whisper(WORDS), duration=1.0)
    assert to_tuples(hypothesis)[0] == ("four", None, None, 0.9)


def test_ctm_selects_recording_and_channel(read_output):
    lines = ";; comment\n" + outputs.format_ctm(WORDS[:1], "other")
    lines += outputs.format_ctm(WORDS[::-1], "call", "B")
    assert to_tuples(read_output("a.ctm", lines)) == WORDS
    both = lines + outputs.format_ctm(WORDS[:1], "call", "A")
    assert to_tuples(read_output("a.ctm", both, channel=2)) == WORDS
    with pytest.raises(VerifierError, match="recording call has channels B and A"):
        read_output("a.ctm", both)


@pytest.mark.parametrize("form", ["text", "short text"])
def test_textgrid_saved_by_praat_is_parsed(tmp_path, form):
    from parselmouth.praat import call

    grid = call("Create TextGrid", 0, 1, "phones words", "")
    for tier, times in ((1, (0.25, 0.5, 0.75)), (2, (0.25, 0.75))):
        for time in times:
            call(grid, "Insert boundary", tier, time)
    for arguments in ((1, 1, "sil"), (1, 2, "s"), (1, 3, "i"), (2, 2, "sí")):
        call(grid, "Set interval text", *arguments)
    path = tmp_path / "a.TextGrid"
    call(grid, f"Save as {form} file", str(path))
    assert path.read_bytes()[:2] == b"\xfe\xff"
    phones = Phone("s", 0.25, 0.5), Phone("i", 0.5, 0.75)
    expected = Hypothesis("sí", (Word("sí", 0.25, 0.75, None, phones),))
    assert read_hypothesis(path, Path("a.wav"), 1.0) == expected


def test_textgrid_without_final_newline_keeps_last_word(read_output):
    content = outputs.format_textgrid(WORDS).rstrip()
    assert read_output("a.TextGrid", content).text == "four one five nine"


def build_nlsml(*pairs, namespace=""):
    body = "".join(
        f'<interpretation confidence="{confidence}"><input>{text}</input></interpretation>'
        for text, confidence in pairs
    )
    return f'<result xmlns="{namespace}">{body}</result>'


@pytest.mark.parametrize(
    ("attribute", "namespace", "confidence"),
    [
        ("87", "", 0.87),
        ("0.87", "", 0.87),
        ("163.2", "", None),
        ("63.2", "", None),
        ("-12", "", None),
        ("", "", None),
        ("1", "", None),
        ("1", "urn:ietf:params:xml:ns:mrcpv2", 1.0),
    ],
)
def test_nlsml_confidence_scale_follows_mrcp_version(read_output, attribute, namespace, confidence):
    hypothesis = read_output("a.xml", build_nlsml(("yes", attribute), namespace=namespace))
    assert (hypothesis.text, hypothesis.confidence) == ("yes", confidence)


def test_nlsml_parses_nbest_nested_input_and_nomatch(read_output):
    document = build_nlsml(("<input>go</input><input>up</input>", 60), ("no", 1))
    hypothesis = read_output("a.xml", document)
    assert hypothesis.nbest == (Alternative("go up", 0.6), Alternative("no", 0.01))
    for element in ("<nomatch>yes</nomatch>", "<noinput/>"):
        assert read_output("a.xml", build_nlsml((element, 0))) == Hypothesis("")


def test_nlsml_likelihoods_rank_alternatives(read_output):
    hypothesis = read_output("a.xml", build_nlsml(("yes", 163.2), ("no", 80)))
    assert hypothesis == Hypothesis("yes", nbest=(Alternative("yes", 163.2), Alternative("no", 80)))


@pytest.mark.parametrize("encode", [str, quote])
@pytest.mark.parametrize(
    ("body", "expected"),
    [
        (build_nlsml(("sí", "")), Hypothesis("sí")),
        (build_nlsml(('<input mode="dtmf">1 2 #</input>', 1)), KeyPresses("12#")),
        (build_nlsml(('<input mode="dtmf">dtmf-star dtmf-a</input>', 1)), KeyPresses("*A")),
        (build_nlsml(('<input mode="dtmf"><nomatch/></input>', 1)), Hypothesis("")),
        ('{\n  "text" : "yes"\n}', Hypothesis("yes")),
        (
            '{"result": [{"word": "no", "start": 31.2, "end": 31.5}], "text": "no"}',
            Hypothesis("no", (Word("no"),)),
        ),
    ],
)
def test_mrcp_result_formats(encode, body, expected):
    assert parse_mrcp_result(encode(body)) == expected


def test_mrcp_plain_text_is_not_decoded():
    assert parse_mrcp_result("<unk> 5%20") == Hypothesis("<unk> 5%20")


def test_whisper_cpp_server_tokens_without_times_are_joined(read_output):
    tokens = {" Op": 0.5, "erator": 1.0, " please": 0.9, ".": 0.1}
    words = [{"word": token, "probability": value} for token, value in tokens.items()]
    segment = {"text": " Operator please.", "words": words}
    hypothesis = read_output("a.json", json.dumps({"segments": [segment]}))
    assert hypothesis.words == (Word("Operator", confidence=0.75), Word("please.", confidence=0.9))


def test_kaldi_directory_resolves_recording_through_wav_scp(tmp_path):
    write_file(tmp_path / "wav.scp", f"u1 {tmp_path}/x.wav\nu2 {tmp_path}/y.wav\n")
    write_file(tmp_path / "text", "u1 no\nu2 yes please\n")
    assert read_hypothesis(tmp_path, tmp_path / "y.wav", 1.0) == Hypothesis("yes please")


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.json", "", "empty"),
        ("a.json", '{"text": "yes"', "not JSON"),
        ("a.json", "[" * 100_000, "not JSON"),
        ("a.json", '{"answer": "yes"}', "unknown JSON format"),
        ("a.json", '{"result": [{"word": "a"}], "text": "a"}', "Vosk output lacks the key 'start'"),
        ("a.json", '{"b": NaN, "d": 1, "t": "a"}', "malformed"),
        ("a.ctm", "call 1 0 0.5 yes\ncall 1 x 0.5 no\n", "line 2: begin time is 'x'"),
        ("a.ctm", "yes\n", "line 1: expected"),
        ("a.txt", "yes please\n", "no line for recording call"),
        ("a.TextGrid", "yes", "not a valid TextGrid"),
        ("a.xml", "<result>", "not well-formed"),
        ("a.xml", "<html/>", "not NLSML"),
        ("a.xml", '<!DOCTYPE r [<!ENTITY a "yes">]><result>&a;</result>', "DOCTYPE"),
        ("a.xml", outputs.format_nlsml(WORDS).replace('"speech"', '"dtmf"'), "'dtmf' input"),
        ("a.xml", build_nlsml(('<input mode="dtmf">1</input>', 1)), "key presses"),
    ],
    ids=lambda value: value[:20],
)
def test_invalid_output_error_names_file_and_cause(read_output, name, content, cause):
    with pytest.raises(VerifierError, match=f"{name}.*{cause}"):
        read_output(name, content)


def walk_json(value):
    if isinstance(value, dict | list):
        for key in value if isinstance(value, dict) else range(len(value)):
            yield value, key
            yield from walk_json(value[key])


@settings(max_examples=400, derandomize=True, deadline=None, database=None)
@given(st.data())
def test_mutated_json_is_parsed_or_raises_verifier_error(tmp_path_factory, data):
    all_formats = outputs.TIMED_FORMATS | outputs.UNTIMED_FORMATS
    writers = [writer for name, writer in all_formats.items() if name.endswith(".json")]
    fields = json.loads(data.draw(st.sampled_from(writers))(WORDS[:2]))
    container, key = data.draw(st.sampled_from(list(walk_json(fields))))
    invalid_values = [None, "x", [], [1], {}, True, 10**400, -1e308, math.nan]
    container[key] = data.draw(st.sampled_from(invalid_values))
    path = write_file(tmp_path_factory.getbasetemp() / "any.json", json.dumps(fields))
    try:
        hypothesis = read_hypothesis(path, Path("a.wav"), 2.0)
    except VerifierError as error:
        assert "any.json" in str(error) or "words span" in str(error)
    else:
        assert Hypothesis.from_dict(hypothesis.to_dict()) == hypothesis
