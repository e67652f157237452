"""Chunk size and timeout, adapted to the round-trip time: a TCP address may front a serial port."""

from firmware_bridge.update.messages import MAX_CHUNK_BYTES
from verifier.units import Seconds

# 11 ms at 115200 baud: the maximum delay that a chunk adds to call audio.
MIN_CHUNK_BYTES = 128
INITIAL_CHUNK_BYTES = 1024
# The chunk size doubles while the round trip is shorter, so one loss costs about a second.
TARGET_ROUND_TRIP: Seconds = 0.5
# Deliveries required after a loss before the chunk size increases again.
BACKOFF_CHUNK_COUNT = 16
# A G.711 call leaves 24% of 115200 baud free; with this pause, an update uses 17%.
PAUSE_PER_ROUND_TRIP = 5
MAX_PAUSE: Seconds = 0.5
TIMEOUT_PER_ROUND_TRIP = 3
MIN_TIMEOUT: Seconds = 0.5
# Doubles after each loss, since the gateway may be slow rather than unreachable.
INITIAL_TIMEOUT: Seconds = 3.0
MAX_TIMEOUT: Seconds = 20.0


class Pacer:
    def __init__(self) -> None:
        self.chunk_bytes = INITIAL_CHUNK_BYTES
        self.pause: Seconds = 0.0
        self.timeout = INITIAL_TIMEOUT
        self._backoff_chunks = 0

    def record_delivery(self, round_trip: Seconds, calls_active: bool) -> None:
        self.timeout = max(MIN_TIMEOUT, TIMEOUT_PER_ROUND_TRIP * round_trip)
        self.pause = min(MAX_PAUSE, PAUSE_PER_ROUND_TRIP * round_trip) if calls_active else 0.0
        self._backoff_chunks = max(0, self._backoff_chunks - 1)
        if calls_active:
            self.yield_to_calls()
        elif round_trip < TARGET_ROUND_TRIP and not self._backoff_chunks:
            self.chunk_bytes = min(MAX_CHUNK_BYTES, 2 * self.chunk_bytes)

    def yield_to_calls(self) -> None:
        self.chunk_bytes = MIN_CHUNK_BYTES

    def record_loss(self) -> None:
        self.chunk_bytes = max(MIN_CHUNK_BYTES, self.chunk_bytes // 2)
        self._backoff_chunks = BACKOFF_CHUNK_COUNT
        self.timeout = increase_timeout(self.timeout)


def increase_timeout(timeout: Seconds) -> Seconds:
    return min(2 * timeout, MAX_TIMEOUT)
