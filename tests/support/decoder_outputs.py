"""Serialisers of one utterance to each decoder output format."""

import json

import soundfile

# (word, start, end, confidence): the words of the example audio `digits`.
WORDS = [
    ("four", 0.1, 0.4, 0.9),
    ("one", 0.4, 0.7, 0.8),
    ("five", 0.7, 1.0, 0.7),
    ("nine", 1.0, 1.3, 0.6),
]


def join_words(words):
    return " ".join(word for word, *_ in words)


def format_pocketsphinx(words, begin=0.0, duration=None):
    entries = [{"b": begin, "d": words[0][1], "p": 1.0, "t": "<sil>"}]
    entries += [{"b": begin + s, "d": round(e - s, 3), "p": p, "t": w} for w, s, e, p in words]
    extent = {"b": begin, "d": duration or words[-1][2]}
    return json.dumps(extent | {"p": 0.5, "t": join_words(words), "w": entries}) + "\n"


def format_vosk(words, begin=0.0):
    result = [{"conf": p, "end": begin + e, "start": begin + s, "word": w} for w, s, e, p in words]
    return json.dumps({"result": result, "text": join_words(words)}, indent=2) + "\n"


def format_whisper(words):
    entries = [{"word": f" {w}", "start": s, "end": e, "probability": p} for w, s, e, p in words]
    entries[0]["word"] = entries[0]["word"].title()
    entries[-1]["word"] += "."
    text = "".join(entry["word"] for entry in entries)
    segment = {"id": 0, "start": 0.0, "end": words[-1][2], "text": text, "avg_logprob": -0.5}
    return json.dumps({"text": text, "segments": [segment | {"words": entries}], "language": "en"})


def format_whisper_cpp(words):
    def make_token(text, start, end, p):
        offsets = {"from": round(start * 1000), "to": round(end * 1000)}
        return {"text": text, "offsets": offsets, "p": p}

    tokens = [make_token("[_BEG_]", 0, 0, 0.1)]
    for word, start, end, p in words:
        midpoint = (start + end) / 2
        tokens += [
            make_token(f" {word[:2]}", start, midpoint, p),
            make_token(word[2:], midpoint, end, p),
        ]
    tokens += [make_token(".", words[-1][2], 30, 0.1), make_token("[_TT_1500]", 30, 30, 0.1)]
    segment = {
        "offsets": {"from": 0, "to": 30000},
        "text": f" {join_words(words)}.",
        "tokens": tokens,
    }
    return json.dumps({"result": {"language": "en"}, "transcription": [segment]}, indent="\t")


def format_sherpa(words):
    return json.dumps(
        {
            "text": f" {join_words(words).upper()}",
            "tokens": [t for w, *_ in words for t in (f" {w[:2].upper()}", w[2:].upper())],
            "timestamps": [t for _, start, end, _ in words for t in (start, (start + end) / 2)],
            "ys_probs": [-0.25] * 2 * len(words),
            "segment": 0,
            "words": [],
            "start_time": 0.0,
            "is_final": False,
        }
    )


def format_ctm(words, name="call", channel="A"):
    return "".join(f"{name} {channel} {s:.2f} {e - s:.2f} {w} {p}\n" for w, s, e, p in words)


def format_nlsml(words):
    return f"""<?xml version="1.0"?>
<result xmlns="urn:ietf:params:xml:ns:mrcpv2" grammar="session:digits">
  <interpretation confidence="0.87">
    <instance>4159</instance>

    <input mode="speech">{join_words(words)}</input>
  </interpretation>
</result>
"""


def format_textgrid(words):
    """Use Praat's short form."""
    intervals = [(0, words[0][1], "")] + [(s, e, w) for w, s, e, _ in words]
    header = ['File type = "ooTextFile"', 'Object class = "TextGrid"', "", 0, words[-1][2]]
    tier = ["<exists>", 1, '"IntervalTier"', '"words"', 0, words[-1][2], len(intervals)]
    body = [cell for start, end, word in intervals for cell in (start, end, f'"{word}"')]
    return "".join(f"{line}\n" for line in header + tier + body)


TIMED_FORMATS = {
    "pocketsphinx.json": format_pocketsphinx,
    "vosk.json": format_vosk,
    "whisper.json": format_whisper,
    "whisper-cpp.json": format_whisper_cpp,
    "words.ctm": format_ctm,
    "praat.TextGrid": format_textgrid,
}
UNTIMED_FORMATS = {
    "sherpa.json": format_sherpa,
    "result.xml": format_nlsml,
    "text": lambda words: f"other no\ncall {join_words(words)}\n",
}


def write_file(path, content):
    """Write `content`, which is a string or 8 kHz samples."""
    path.parent.mkdir(parents=True, exist_ok=True)
    if isinstance(content, str):
        path.write_text(content, encoding="utf-8")
    else:
        soundfile.write(path, content, 8000)
    return path
