"""State shared by all links: the serving models, request queues, memory budget and metrics."""

import gc
import logging
import time
from collections import deque
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

from firmware_bridge.daemon.checks import Check, CheckRunner, to_refusal
from firmware_bridge.daemon.config import DaemonConfig
from firmware_bridge.daemon.grammar_cache import GrammarCallback
from firmware_bridge.daemon.levels import CallerLevels
from firmware_bridge.daemon.link import ByteSink, Link
from firmware_bridge.daemon.memory import release_free_memory
from firmware_bridge.daemon.metrics import DaemonMetrics
from firmware_bridge.daemon.models import ModelManager
from firmware_bridge.daemon.snapshot import ServingSnapshot
from firmware_bridge.daemon.stream import Stream
from firmware_bridge.daemon.worker import Mailbox
from firmware_bridge.protocol import encodings, messages, payloads
from firmware_bridge.protocol.messages import Failure, FieldReader, Refusal, VerifyRequest
from verifier import Verdict
from verifier.grammar.builtin import is_builtin
from verifier.units import MAX_SECONDS

log = logging.getLogger(__name__)

MAX_STREAMS = 8192
MAX_QUEUED_REQUESTS = messages.MAX_CHANNELS  # per link
MAX_UPLOAD_BYTES = 2 * messages.MAX_GRAMMAR_BYTES
STREAM_TIMEOUT_SECONDS = MAX_SECONDS + 5
# In a live call, a prompt BUSY is more useful than a late verdict. On a slow processor one check
# outlasts the timeout, so it applies only to a request that has also waited for several checks.
QUEUE_TIMEOUT_SECONDS, MIN_CHECKS_BEFORE_TIMEOUT = 0.25, 4
MAX_QUEUE_SECONDS = 4.0
# Fractions of the memory budget. The gap between the watermarks makes eviction infrequent.
HIGH_WATERMARK, LOW_WATERMARK = 0.9, 0.8
# Above this fraction, a stream drops the audio before its latest checked utterance.
MEMORY_PRESSURE_FRACTION = 0.2


class QueuedRequest(NamedTuple):
    stream: Stream
    number: int
    enqueue_time: float
    check_count: int  # the gateway's, at `enqueue_time`


class Gateway:
    """The LinkHost. It runs on the event loop's thread; workers post results to `mailbox`."""

    def __init__(self, config: DaemonConfig, clock: Callable[[], float] = time.monotonic) -> None:
        self.mailbox, self.metrics = Mailbox(), DaemonMetrics()
        self.response_flags = messages.SHADOW_FLAG if config.shadow else 0
        self.now = self._start_time = clock()
        self.stream_count = 0
        self.serial_states: dict[str, str] = {}
        self._clock = clock
        self._free_bytes = self._budget_bytes = config.buffer_bytes
        self._has_memory_pressure = False
        self._links: dict[Link, CallerLevels] = {}
        self._uploading_links: set[Link] = set()
        self._queues: dict[Link, deque[QueuedRequest]] = {}  # in round-robin order
        self._check_count = 0
        self.models = ModelManager(config, self.mailbox, self._serve_snapshot)
        self.grammar_cache = self.models.grammar_cache
        self.snapshot = self.grammar_cache.snapshot
        self._recorder = None
        if config.record_directory:
            from firmware_bridge.daemon.recorder import Recorder  # its imports take memory

            self._recorder = Recorder(config)
        self._check_runner = CheckRunner(self.mailbox)

    def close(self) -> None:
        self._check_runner.close()
        self.models.close()
        if self._recorder:
            self._recorder.close()
        self.mailbox.close()

    def open_link(self, write: ByteSink, allows_calls: bool = True) -> Link:
        link = Link(self, write, allows_calls)
        self._links[link] = CallerLevels()
        return link

    def close_link(self, link: Link) -> None:
        link.release_buffers()
        del self._links[link]
        self._queues.pop(link, None)
        self._uploading_links.discard(link)
        self.metrics.link_errors["damaged_frames"] += link.decoder.corrupt_frame_count

    def admit_stream(self, link: Link) -> None:
        if self.stream_count >= MAX_STREAMS or len(link.streams) >= messages.MAX_CHANNELS:
            raise Refusal(Failure.BUSY, f"gateway busy: {self.stream_count} channels are open")
        self.stream_count += 1

    def release_stream(self) -> None:
        self.stream_count -= 1

    def admit_upload(self, link: Link, byte_count: int) -> None:
        self._uploading_links = {other for other in self._uploading_links | {link} if other.upload}
        byte_count += sum(len(o.upload.source) for o in self._uploading_links if o.upload)
        if byte_count > MAX_UPLOAD_BYTES:
            link.upload = None
            raise Refusal(Failure.BUSY, f"gateway busy: grammar uploads total {byte_count} bytes")

    def load_grammar(self, source: bytes, on_loaded: GrammarCallback) -> None:
        self.grammar_cache.load(messages.compute_grammar_id(source), source, on_loaded)

    def submit_update(self, request: bytes, calls_active: bool, respond: ByteSink) -> None:
        self.models.submit_update(request, calls_active, respond)

    def _serve_snapshot(self, snapshot: ServingSnapshot) -> None:
        for stream in self._list_streams():
            stream.retain_snapshot(self.snapshot)
        self.snapshot = snapshot
        gc.collect()  # a model may hold reference cycles, but too few objects to trigger collection
        release_free_memory()
        log.info("serving %s", snapshot.describe_models())

    @property
    def has_queued_requests(self) -> bool:
        return bool(self._queues)

    def enqueue_request(self, link: Link, stream: Stream, request_number: int) -> None:
        queue = self._queues.setdefault(link, deque())
        if len(queue) >= MAX_QUEUED_REQUESTS:
            raise Refusal(Failure.BUSY, f"gateway busy: {len(queue)} requests are queued")
        # Only the stream references the request, so that `Link.measure_backlog` counts it.
        queue.append(QueuedRequest(stream, request_number, self.now, self._check_count))

    def process_next_request(self) -> None:
        """Serve one request. Links are served round-robin, so that none starves the others."""
        link = next(iter(self._queues))
        queue = self._queues.pop(link)
        stream, request_number, enqueue_time, check_count = queue.popleft()
        if queue:
            self._queues[link] = queue
        request = stream.request
        if not request or not stream.is_queued or request.number != request_number:
            return
        is_overloaded = self._check_count - check_count >= MIN_CHECKS_BEFORE_TIMEOUT
        timeout = QUEUE_TIMEOUT_SECONDS if is_overloaded else MAX_QUEUE_SECONDS
        if (delay := self._clock() - enqueue_time) > timeout:
            message = f"gateway busy: request was queued for {delay:.2f} s"
            link.complete_request(stream, Refusal(Failure.BUSY, message))
        elif is_builtin(request.grammar) and not self.snapshot.has_grammar(request.grammar):
            on_loaded = partial(self._resume_request, link, stream, request)
            self.grammar_cache.load(request.grammar, request.grammar.encode(), on_loaded)
        else:
            self._start_check(link, stream, request)

    def finish_requests(self) -> None:
        """Serve the queued requests before a shutdown."""
        while self.has_queued_requests:
            self.process_next_request()
        self._check_runner.close()
        self.mailbox.run_callbacks()

    def _resume_request(
        self, link: Link, stream: Stream, request: VerifyRequest, result: str | Refusal
    ) -> None:
        if stream.request is not request:
            return  # cancelled or superseded
        if isinstance(result, Refusal):
            link.complete_request(stream, result)
        else:
            queued = QueuedRequest(stream, request.number, self._clock(), self._check_count)
            self._queues.setdefault(link, deque()).append(queued)

    def _start_check(self, link: Link, stream: Stream, request: VerifyRequest) -> None:
        try:
            stream.find_missing_ranges(request)  # raises if the audio was evicted while queued
            snapshot = stream.select_snapshot(request.start)
            if snapshot is None or not snapshot.has_grammar(request.grammar):
                snapshot = self.snapshot
            stream.model_index = index = snapshot.select_model_index(
                request.grammar, request.language
            )
            source = snapshot.models[index].sources.get(request.grammar, b"")
            verifier = snapshot.models[index].get_verifier(request.grammar)
            hypothesis = payloads.read_hypothesis(FieldReader(request.hypothesis))
            samples = stream.read_samples(request.start, request.end)
            self.grammar_cache.mark_used(request.grammar)
        except Exception as error:
            link.complete_request(stream, to_refusal(error))
            return
        caller_level = self._links[link].get_level(stream, request)
        language = snapshot.languages[index] if len(snapshot.models) > 1 else ""
        check = Check(request, samples, hypothesis, verifier, source, caller_level, index, language)
        self._check_count += 1
        self._check_runner.submit(stream, check, partial(self._finish_check, link, stream, check))

    def _finish_check(
        self, link: Link, stream: Stream, check: Check, result: Verdict | Refusal
    ) -> None:
        if stream.request is not (request := check.request):
            return  # cancelled or superseded during a long check
        try:
            if isinstance(result, Refusal):
                raise result
            link.complete_request(stream, payloads.pack_verdict(result, request.flags))
        except Exception as error:
            link.complete_request(stream, to_refusal(error))
            return
        self.metrics.count_verdict(result, request.context, self._clock() - stream.request_time)
        traffic = self.models.updaters[check.model_index].traffic
        traffic.add_request(request.context, bool(request.grammar), check.hypothesis)
        self._links[link].add_turn(stream, request, result)
        if self._recorder:
            self._recorder.submit(check, result)
        stream.checked_offset = max(stream.checked_offset, request.end)
        if request.flags & messages.RELEASE_FLAG:
            stream.audio.drop_before(request.end)
        elif self._has_memory_pressure:
            stream.evict_before(request.start)

    def run_maintenance(self) -> None:
        """Expire idle streams, uploads and model trials. Call about once per second."""
        cutoff_time, audio_bytes = self.now - STREAM_TIMEOUT_SECONDS, 0
        for link in self._links:
            for stream in list(link.streams.values()):
                audio_bytes += stream.audio.byte_count
                stream.select_snapshot(stream.audio.floor)  # releases unreachable snapshots
                if stream.last_received_at < cutoff_time:
                    has_unchecked_audio = stream.checked_offset < stream.audio.end
                    self.metrics.link_errors["abandoned_streams"] += has_unchecked_audio
                    link.close_stream(stream)
            if link.upload and link.upload.last_received_at < cutoff_time:
                link.upload = None
        self._has_memory_pressure = audio_bytes > self._budget_bytes * MEMORY_PRESSURE_FRACTION
        self._check_runner.precompute_streams(self._list_streams(), self.snapshot)
        self.models.run_maintenance()

    def reserve_memory(self, byte_count: int) -> None:
        """Count received bytes as buffered. Usage is measured only when this bound is exceeded."""
        self._free_bytes -= byte_count
        if self._free_bytes >= 0:
            return
        streams = self._list_streams()
        backlogs = {link: link.measure_backlog() for link in self._links}
        backlog_bytes = sum(backlogs.values())
        while backlog_bytes > self._budget_bytes / 2:
            link = max(backlogs, key=backlogs.__getitem__)
            backlog_bytes -= backlogs.pop(link)
            link.release_buffers()
        audio_bytes = sum(stream.audio.byte_count for stream in streams)
        if backlog_bytes + audio_bytes > self._budget_bytes * HIGH_WATERMARK:
            self.metrics.link_errors["evictions"] += 1
            max_audio_bytes = int(self._budget_bytes * LOW_WATERMARK) - backlog_bytes
            audio_bytes = _evict_audio(streams, max_audio_bytes)
        self._free_bytes = self._budget_bytes - backlog_bytes - audio_bytes

    def get_model_identity(self) -> str | None:
        model = self.snapshot.models[0].model
        return model.identity if model else None

    def get_status(self, language: str = "") -> dict[str, Any]:
        """`model`, `backend` and `update` are those of `language`, or of the default model."""
        streams, snapshot = self._list_streams(), self.snapshot
        corrupt_frames = sum(link.decoder.corrupt_frame_count for link in self._links)
        statuses = [self.models.get_model_status(snapshot, i) for i in range(len(snapshot.models))]
        selected = statuses[snapshot.select_model_index("", language)]
        return {
            "model": selected["model"],  # first, where the C updater reads it
            "backend": selected["backend"],
            "protocol": messages.PROTOCOL_VERSION,
            "shadow": bool(self.response_flags & messages.SHADOW_FLAG),
            "uptime_seconds": int(self.now - self._start_time),
            "links": len(self._links),
            "streams": len(streams),
            "buffered_bytes": sum(stream.audio.byte_count for stream in streams),
            "lines": dict(self.serial_states),
            **self.grammar_cache.get_status(),
            **self.metrics.get_status(corrupt_frames),
            "recording": self._recorder.get_status() if self._recorder else None,
            "update": selected["update"],
            "languages": dict(zip(snapshot.languages, statuses, strict=True)),
        }

    def _list_streams(self) -> list[Stream]:
        return [stream for link in self._links for stream in link.streams.values()]


def _evict_audio(streams: list[Stream], max_bytes: int) -> int:
    """Evict checked audio, then the oldest of the longest streams. Return the bytes retained."""
    for stream in streams:
        stream.evict_before(stream.checked_offset)
    free_bytes = max_bytes
    for rank, stream in enumerate(sorted(streams, key=lambda stream: stream.audio.byte_count)):
        audio, quota = stream.audio, free_bytes // (len(streams) - rank)
        if audio.byte_count > quota:
            stream.evict_before(audio.end - quota // encodings.BYTES_PER_SAMPLE[audio.encoding])
        free_bytes -= audio.byte_count
    return max_bytes - free_bytes
