"""Drive the compiled C client through a simulated serial line, and count the outcomes."""

from collections import Counter
from typing import NamedTuple

from firmware_bridge.protocol.encodings import Encoding, encode_samples
from support.bridge_harness import format_c_verdict
from support.line_simulator import TICK_MS

CHUNK_BYTES = 160
TIMEOUT_MS = 500
GRAMMAR_NAME = "menu"


class SoakCase(NamedTuple):
    ulaw: bytes
    text: bytes
    expected_verdict: str


def build_soak_cases(trials, verifier):
    cases = []
    for samples, hypothesis, _ in trials:
        encoding, data = encode_samples(samples)
        if encoding is not Encoding.ULAW:
            raise ValueError(f"trial audio must be µ-law, got {encoding.name}")
        expected_verdict = format_c_verdict(verifier.check(samples, hypothesis.text))
        cases.append(SoakCase(data, hypothesis.text.encode(), expected_verdict))
    return cases


def simulate_channel(simulation, channel_number, resend_bytes, cases, rng, outcome_counts):
    """Advance one channel by a tick per iteration. Half the utterances continue the last stream."""
    ffi, library = simulation.ffi, simulation.library
    channel, buffer = ffi.new("vfy_channel *"), ffi.new("uint8_t[]", resend_bytes)
    verdict, grammar = ffi.new("vfy_verdict *"), ffi.new("char[]", GRAMMAR_NAME.encode())
    library.vfy_channel_open(channel, simulation.link, channel_number, buffer, resend_bytes)
    sample_count = 0
    while True:
        case = rng.choice(cases)
        if not sample_count or rng.random() < 0.5:
            library.vfy_begin(channel, library.VFY_ULAW)
            sample_count = 0
        text = ffi.new("char[]", case.text)
        fields = {"text": text, "grammar": grammar, "first_sample": sample_count, "release": 1}
        hypothesis = ffi.new("vfy_hypothesis *", fields)
        for offset in range(0, len(case.ulaw), CHUNK_BYTES):
            yield
            chunk = case.ulaw[offset : offset + CHUNK_BYTES]
            library.vfy_feed(channel, chunk, len(chunk))
        sample_count += len(case.ulaw)
        status, elapsed_ms = library.vfy_submit(channel, hypothesis, verdict, TIMEOUT_MS), 0
        while status == library.VFY_PENDING and elapsed_ms <= TIMEOUT_MS:
            yield
            status, elapsed_ms = library.vfy_poll(channel), elapsed_ms + TICK_MS
        if status == library.VFY_OK:
            is_same = simulation.format_verdict(verdict) == case.expected_verdict
            outcome = "same" if is_same else "WRONG"
        elif status == library.VFY_PENDING:
            outcome = "HANG"
        else:
            outcome = "WRONG" if verdict.accept else ffi.string(ffi.cast("vfy_status", status))
        outcome_counts[outcome] += 1


def run_soak(
    simulation,
    cases,
    rng,
    utterance_count,
    channel_count=1,
    resend_bytes=2048,
    reboot_probability=0.0,
):
    """Count utterances by outcome, except those that a client reboot interrupts."""
    outcome_counts, channels = Counter(), []
    while outcome_counts.total() < utterance_count:
        if not channels or rng.random() < reboot_probability:
            simulation.reboot_client()
            channels = [
                simulate_channel(simulation, number, resend_bytes, cases, rng, outcome_counts)
                for number in range(channel_count)
            ]
        if rng.random() < reboot_probability:
            simulation.reboot_daemon()
        for channel in channels:
            next(channel)
        simulation.advance_clock()
    return outcome_counts
