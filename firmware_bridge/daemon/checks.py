"""Runs checks: a short one on the event loop's thread, and a long one on a worker thread.

That thread also analyses long audio while it streams in, so that less remains for its check.
"""

import copy
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from numpy.typing import NDArray

from firmware_bridge.daemon.audio import SampleRange
from firmware_bridge.daemon.snapshot import ServingSnapshot
from firmware_bridge.daemon.stream import Stream
from firmware_bridge.daemon.worker import Mailbox, WorkerThread, log_exception
from firmware_bridge.protocol.messages import HISTORY_SAMPLES, Failure, Refusal, VerifyRequest
from verifier import Hypothesis, Verdict, Verifier, VerifierError
from verifier.acoustic.block_cache import BLOCK_FRAMES, MARGIN_FRAMES, BlockCache
from verifier.acoustic.interface import AcousticModel
from verifier.frontend.features import ROUNDED_LEVEL_SAMPLES, validate_samples
from verifier.units import FRAME_SAMPLES

LONG_CHECK_SAMPLES = ROUNDED_LEVEL_SAMPLES
MAX_QUEUED_LONG_CHECKS = 8
MAX_PRECOMPUTED_STREAMS = 2  # each holds up to 6.5 MB
BLOCK_SAMPLES, MARGIN_SAMPLES = BLOCK_FRAMES * FRAME_SAMPLES, MARGIN_FRAMES * FRAME_SAMPLES


@dataclass(frozen=True, slots=True)
class Check:
    """The inputs of one check. They do not refer to the stream, so any thread may read them."""

    request: VerifyRequest
    samples: NDArray[Any]
    hypothesis: Hypothesis
    verifier: Verifier
    grammar_source: bytes
    caller_level: float | None
    model_index: int
    language: str  # of the model; empty if the gateway has no other

    def run(self) -> Verdict | Refusal:
        # An unknown context gets the default settings, so that a new model cannot stop a prompt.
        context = self.request.context
        known_context = context if context in self.verifier.model.contexts else None
        try:
            return self.verifier.check(
                self.samples, self.hypothesis, known_context, caller_level=self.caller_level
            )
        except Exception as error:
            return to_refusal(error)


@dataclass
class _Precomputation:
    cache: BlockCache
    start: int
    end: int = 0

    def is_valid_for(self, network: AcousticModel | None, start: int) -> bool:
        return self.cache.network is network and self.start == start


class CheckRunner:
    def __init__(self, mailbox: Mailbox) -> None:
        self._mailbox, self._thread = mailbox, WorkerThread("long checks")
        self._precomputations: dict[Stream, _Precomputation] = {}

    def submit(
        self, stream: Stream, check: Check, on_result: Callable[[Verdict | Refusal], None]
    ) -> None:
        """Call `on_result` on the event loop's thread, at once if the check is short."""
        job = self._precomputations.pop(stream, None)
        if len(check.samples) <= LONG_CHECK_SAMPLES:
            on_result(check.run())
        elif (count := self._thread.queue_length) >= MAX_QUEUED_LONG_CHECKS:
            on_result(Refusal(Failure.BUSY, f"gateway busy: {count} long checks are queued"))
        else:
            if job and job.is_valid_for(check.verifier.acoustic_model, check.request.start):
                check = replace(check, verifier=copy.copy(check.verifier))
                check.verifier.acoustic_model = job.cache
            self._thread.submit(
                lambda: self._mailbox.post_callback(partial(on_result, check.run()))
            )

    def precompute_streams(self, streams: Iterable[Stream], snapshot: ServingSnapshot) -> None:
        """Analyse new blocks, assuming that a stream's next request starts where its last ended."""
        previous, self._precomputations = self._precomputations, {}
        for stream in sorted(streams, key=lambda stream: stream not in previous):
            if len(self._precomputations) == MAX_PRECOMPUTED_STREAMS:
                break
            network = snapshot.models[stream.model_index].acoustic_model
            if network is None or network.requires_phone_times:
                continue
            if not (audio_range := _find_unchecked_blocks(stream)):
                continue
            (start, end), job = audio_range, previous.get(stream)
            if job is None or not job.is_valid_for(network, start):
                job = _Precomputation(BlockCache(network), start)
            self._precomputations[stream] = job
            is_thread_free = self._thread.queue_length < MAX_PRECOMPUTED_STREAMS
            if job.end < end and is_thread_free and not stream.request:
                job.end, samples = end, stream.read_samples(start, end)
                self._thread.submit(partial(_precompute_blocks, job.cache, samples))

    def close(self) -> None:
        """Wait for the queued checks. Their results are then in the mailbox."""
        self._thread.close()


def _find_unchecked_blocks(stream: Stream) -> SampleRange | None:
    """Return the range of the stream's complete unchecked blocks, if it is long and has no gap."""
    start = max(stream.checked_offset, stream.audio.floor)
    sample_count = stream.audio.end - start
    # The margin is doubled, since the last frames of a prefix change when more audio follows.
    end = stream.audio.end - (sample_count - 2 * MARGIN_SAMPLES) % BLOCK_SAMPLES
    if end - start <= LONG_CHECK_SAMPLES or sample_count > HISTORY_SAMPLES:
        return None
    return None if any(stream.audio.find_gaps(start, end)) else (start, end)


def _precompute_blocks(cache: BlockCache, samples: NDArray[Any]) -> None:
    with suppress(VerifierError):  # the check reports invalid audio
        cache.precompute_blocks(validate_samples(samples))


def to_refusal(error: Exception) -> Refusal:
    if isinstance(error, Refusal):
        return error
    if isinstance(error, VerifierError):
        return Refusal(Failure.BAD_REQUEST, str(error))
    log_exception("check", error)
    return Refusal(Failure.INTERNAL, "see the gateway's error log")
