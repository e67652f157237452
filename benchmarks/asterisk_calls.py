"""Play recorded turns through a real Asterisk to `verifier aeap`, in concurrent real-time calls.

    python benchmarks/asterisk_calls.py FIELD_SPLIT [--limit N] [--calls 30]

Agreement: each turn's decision against `verifier check` on the whole recorded turn, with the
engine's hypothesis (the manifest's, if the engine returned none). Latency: from the end of speech,
as the endpointer defines it, to the dialplan's return, less the pause. Exits 1 on a missed target.
"""

import argparse
import json
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

from support.asterisk import ENGINE_URL, Asterisk
from support.bridge_harness import DaemonProcess
from support.environment import run_cli
from support.pbx import run_hook
from verifier_tools.formats.audio import read_audio
from verifier_tools.pbx.endpointer import Endpointer

MIN_AGREEMENT, MAX_P99_MS = 0.97, 50
PAUSE_SECONDS, FRAME_SECONDS, FRAME_SAMPLES = 0.8, 0.02, 160
LEADING_SILENCE, TRAILING_SILENCE = np.zeros(8000, np.int16), np.zeros(12000, np.int16)
# The calls start at even intervals over the duration of a typical turn.
RAMP_SECONDS = 4


def find_endpoint_seconds(samples):
    """Return when, after the start of playback, the frame that completes the pause is sent."""
    endpointer = Endpointer(PAUSE_SECONDS)
    for index, start in enumerate(range(0, len(samples), FRAME_SAMPLES)):
        endpointer.append_samples(samples[start : start + FRAME_SAMPLES])
        if endpointer.is_final:
            return index * FRAME_SECONDS
    return np.nan


def prepare_turn(asterisk, row):
    speech = read_audio(row["audio_filepath"], row["offset"], row["duration"])
    samples = np.concatenate([LEADING_SILENCE, speech, TRAILING_SILENCE])
    return row, asterisk.write_sound(samples), find_endpoint_seconds(samples)


def run_call(asterisk, turns, delay):
    """Return the row with the engine's hypothesis, its decision and its latency, for each turn."""
    time.sleep(delay)
    results, prompt = [], asterisk.write_sound(LEADING_SILENCE)
    with asterisk.originate_call("ulaw") as (caller, ivr):
        for row, sound, endpoint_seconds in turns:
            ivr.start_subroutine("verifier-ask", prompt, "calls", "", row["duration"] + 5)
            start_time = time.monotonic()
            caller.start_playback(sound)
            ivr.wait()
            latency = time.monotonic() - start_time - endpoint_seconds
            text, decision = ivr.get_values("VERIFIER_TEXT", "SPEECH_ENGINE(decision)")
            hypothesis = {"text": text or row["hypothesis"]["text"]}
            results.append(
                (row | {"hypothesis": hypothesis}, decision, latency if text else np.nan)
            )
            caller.wait()
            # The next turn may be another speaker's, so the caller's level must not carry over.
            ivr.run_command(
                "EXEC SpeechDestroy" if ivr.get_values("SPEECH(status)") == ["1"] else "NOOP"
            )
    return results


def check_rows(rows, grammar):
    with tempfile.NamedTemporaryFile("w", suffix=".jsonl") as manifest:
        manifest.writelines(json.dumps(row) + "\n" for row in rows)
        manifest.flush()
        output = run_cli(
            "check", "--manifest", manifest.name, "--grammar", grammar, "--json"
        ).stdout
    return [json.loads(line)["decision"] for line in output.splitlines()]


def read_rows(directory, limit):
    lines = (directory / "calls.pocketsphinx.jsonl").read_text().splitlines()
    indices = np.linspace(0, len(lines), min(limit or len(lines), len(lines)), False, dtype=int)
    for fields in (json.loads(lines[index]) for index in indices):
        row = {key: fields[key] for key in ("offset", "duration", "hypothesis")}
        yield row | {"audio_filepath": str(directory.absolute() / fields["audio_filepath"])}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path)
    parser.add_argument("--limit", type=int, help="Play this many evenly spaced turns.")
    parser.add_argument("--calls", type=int, default=30)
    options = parser.parse_args()
    grammar, call_count = options.directory / "calls.gram", options.calls
    # In shadow mode the engine also returns the hypotheses that it rejects.
    with (
        DaemonProcess("--grammar", f"calls={grammar}", "--shadow") as daemon,
        run_hook("aeap", "--gateway", daemon.address, "--pause", PAUSE_SECONDS) as url,
        Asterisk({ENGINE_URL: url}) as asterisk,
        ThreadPoolExecutor(call_count) as executor,
    ):
        turns = [prepare_turn(asterisk, row) for row in read_rows(options.directory, options.limit)]
        run_call(asterisk, turns[:1], 0)  # Compile the grammar.
        calls = [
            executor.submit(run_call, asterisk, turns[i::call_count], RAMP_SECONDS * i / call_count)
            for i in range(call_count)
        ]
        rows, decisions, latencies = zip(*(turn for c in calls for turn in c.result()), strict=True)
    agreement = np.mean([a == b for a, b in zip(decisions, check_rows(rows, grammar), strict=True)])
    p50, p99 = 1000 * np.nanpercentile(latencies, [50, 99])
    print(
        f"{len(rows)} turns in {call_count} calls, {np.isnan(latencies).sum()} without a hypothesis"
    )
    print(f"agreement with `verifier check`: {agreement:.1%} (target {MIN_AGREEMENT:.0%})")
    print(f"latency after the pause: p50 {p50:.0f} ms, p99 {p99:.0f} ms (target {MAX_P99_MS} ms)")
    sys.exit(int(agreement < MIN_AGREEMENT or not p99 <= MAX_P99_MS))


if __name__ == "__main__":
    main()
