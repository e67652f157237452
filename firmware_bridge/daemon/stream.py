"""The audio and latest request of one tag on one channel."""

from dataclasses import dataclass, field
from itertools import islice
from typing import Any

from numpy.typing import NDArray

from firmware_bridge.daemon.audio import AudioBuffer, SampleRange
from firmware_bridge.daemon.snapshot import ServingSnapshot
from firmware_bridge.protocol.encodings import Encoding, decode_samples
from firmware_bridge.protocol.messages import HISTORY_SAMPLES, Failure, Refusal, VerifyRequest
from verifier.units import MAX_SECONDS, SAMPLE_RATE

# A gap is reported immediately, again after this many samples, and then at doubling intervals.
INITIAL_RETRY_SAMPLES = 480
# Older gaps are reported only when a request needs them, so a restart does not saturate the link.
RETRY_WINDOW_SAMPLES = 2 * SAMPLE_RATE
MAX_REPORTED_GAPS = 16
MAX_RETAINED_SNAPSHOTS = 4


@dataclass(slots=True, eq=False)
class Stream:
    channel: int
    tag: int
    last_received_at: float
    audio: AudioBuffer = field(default_factory=AudioBuffer)
    request: VerifyRequest | None = None  # None once it has a response
    request_number: int | None = None
    request_time: float = 0.0
    is_queued: bool = False
    response: bytes = b""  # cached for retransmitted requests
    model_index: int = 0  # of the latest check
    checked_offset: int = 0  # in samples, as are the next three fields
    evicted_offset: int = 0
    retry_offset: int = 0  # 0 while there is no gap
    _retry_interval: int = 0
    _snapshots: list[tuple[int, ServingSnapshot]] = field(default_factory=list)  # by end offset

    def register_gap(self, start: int, end: int) -> SampleRange:
        """Restart the retry back-off, and return the range to request."""
        self._retry_interval = INITIAL_RETRY_SAMPLES
        self.retry_offset = self.audio.end + self._retry_interval
        return max(start, end - RETRY_WINDOW_SAMPLES), end

    def retry_gaps(self) -> list[SampleRange]:
        """Double the retry interval, and return the ranges to request again."""
        gaps = self._list_gaps(self.audio.end - RETRY_WINDOW_SAMPLES, self.audio.end)
        self._retry_interval *= 2
        self.retry_offset = self.audio.end + self._retry_interval if gaps else 0
        return gaps

    def find_missing_ranges(self, request: VerifyRequest) -> list[SampleRange]:
        """Return the gaps in the request's audio. Raise Refusal if they cannot be filled."""
        start, length = request.start, request.length
        if length > HISTORY_SAMPLES:
            raise Refusal(Failure.OUT_OF_RANGE, f"length {length} exceeds {MAX_SECONDS} s")
        if length and start < self.audio.floor:
            if start < self.evicted_offset:
                raise Refusal(Failure.BUSY, f"gateway busy: sample {start} was evicted")
            raise Refusal(Failure.OUT_OF_RANGE, f"sample {start} was released or has expired")
        gaps = self._list_gaps(start, request.end)
        if gaps and gaps[0][0] < request.oldest_resendable:
            raise Refusal(Failure.AUDIO_LOST, f"sample {gaps[0][0]} was lost and cannot be resent")
        return gaps

    def read_samples(self, start: int, end: int) -> NDArray[Any]:
        """Return a copy of a range that has no gaps."""
        return decode_samples(self.audio.read(start, end), self.audio.encoding or Encoding.PCM16)

    def evict_before(self, offset: int) -> None:
        if offset > self.audio.floor:
            self.audio.drop_before(offset)
            self.evicted_offset = self.audio.floor

    def retain_snapshot(self, snapshot: ServingSnapshot) -> None:
        """Keep the outgoing snapshot for utterances that start in the audio received so far."""
        start = self._snapshots[-1][0] if self._snapshots else self.audio.floor
        if self.audio.end > start and len(self._snapshots) < MAX_RETAINED_SNAPSHOTS:
            self._snapshots.append((self.audio.end, snapshot))

    def select_snapshot(self, offset: int) -> ServingSnapshot | None:
        """Return the retained snapshot that was active at `offset`, and release older ones."""
        while self._snapshots and self._snapshots[0][0] <= offset:
            del self._snapshots[0]
        return self._snapshots[0][1] if self._snapshots else None

    def _list_gaps(self, start: int, end: int) -> list[SampleRange]:
        return list(islice(self.audio.find_gaps(start, end), MAX_REPORTED_GAPS))
