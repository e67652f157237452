"""A stream's buffered audio, addressed by sample offset."""

from bisect import bisect_right
from collections.abc import Iterator

from firmware_bridge.protocol.encodings import BYTES_PER_SAMPLE
from firmware_bridge.protocol.messages import HISTORY_SAMPLES
from verifier.units import SAMPLE_RATE

# History is trimmed in blocks of this size, not on every chunk.
TRIM_SAMPLES = SAMPLE_RATE
MAX_RUNS = 256

SampleRange = tuple[int, int]  # start and exclusive end


class AudioBuffer:
    """Ordered runs of contiguous samples, with gaps. Duplicates of a sample are ignored."""

    __slots__ = ("_runs", "_starts", "_width", "encoding", "end", "floor")

    def __init__(self) -> None:
        self.encoding = 0  # set by the first chunk
        self.floor = self.end = 0  # samples before `floor` are permanently discarded
        self._width = 1
        self._starts = [0]
        self._runs = [bytearray()]  # the last run ends at `end`

    @property
    def byte_count(self) -> int:
        return sum(map(len, self._runs))

    def add(self, encoding: int, offset: int, data: bytes) -> bool:
        """Store a chunk. Return False if its encoding or length is invalid for this stream."""
        if not self.encoding and encoding in BYTES_PER_SAMPLE:
            self.encoding, self._width = encoding, BYTES_PER_SAMPLE[encoding]
        sample_count, excess_bytes = divmod(len(data), self._width)
        if excess_bytes or encoding != self.encoding or not encoding:
            return False
        if offset == self.end:
            self._runs[-1] += data
            self.end += sample_count
        else:
            self._fill_gaps(offset, offset + sample_count, data)
        if self.end - self.floor > HISTORY_SAMPLES + TRIM_SAMPLES:
            self.drop_before(self.end - HISTORY_SAMPLES)
        return True

    def find_gaps(self, start: int, end: int) -> Iterator[SampleRange]:
        position = max(start, self.floor)
        for run_start, run in zip(self._starts, self._runs, strict=True):
            if position < min(run_start, end):
                yield position, min(run_start, end)
            position = max(position, run_start + len(run) // self._width)
        if position < end:
            yield position, end

    def read(self, start: int, end: int) -> bytearray:
        """Return the encoded samples of a range that has no gaps."""
        if start == end:
            return bytearray()
        index = bisect_right(self._starts, start) - 1
        run, run_start = self._runs[index], self._starts[index]
        return run[(start - run_start) * self._width : (end - run_start) * self._width]

    def drop_before(self, offset: int) -> None:
        self.floor = max(self.floor, min(offset, self.end))
        index = bisect_right(self._starts, self.floor) - 1
        if index >= 0:
            del self._starts[:index], self._runs[:index]
            del self._runs[0][: (self.floor - self._starts[0]) * self._width]
            self._starts[0] = self.floor

    def _fill_gaps(self, start: int, end: int, data: bytes) -> None:
        for gap_start, gap_end in list(self.find_gaps(start, end)):
            index = bisect_right(self._starts, gap_start)
            segment = data[(gap_start - start) * self._width : (gap_end - start) * self._width]
            self._starts.insert(index, gap_start)
            self._runs.insert(index, bytearray(segment))
            self._merge_run(index + 1)
            self._merge_run(index)
            self.end = max(self.end, gap_end)
        if len(self._runs) > MAX_RUNS:
            self.drop_before(self._starts[-MAX_RUNS])

    def _merge_run(self, index: int) -> None:
        """Merge run `index` into its predecessor if they are contiguous."""
        starts, runs = self._starts, self._runs
        if 0 < index < len(runs):
            previous_end = starts[index - 1] + len(runs[index - 1]) // self._width
            if previous_end == starts[index]:
                runs[index - 1] += runs[index]
                del starts[index], runs[index]
