"""Energy-based endpointing of live audio, relative to the loudest talker.

Prompt echo and background talkers stay below the caller's level, so they count as pause.
"""

from dataclasses import dataclass

import numpy as np

from verifier.units import MAX_SECONDS, SAMPLE_RATE, Flags, Seconds
from verifier_tools.formats.audio import FULL_SCALE, Pcm, resample_pcm

FRAME_RATE = 50
# A frame's level is the minimum over this many frames, which removes clicks.
SUSTAIN_FRAMES = 3
MIN_SPEECH_DBFS = -55.0
MIN_SNR_DECIBELS = 8.0
SPEECH_RANGE_DECIBELS = 17.0
NOISE_FRAME_FRACTION = 0.1
LEADING_MARGIN_FRAMES = 20
TRAILING_MARGIN_FRAMES = 15
# `is_ending` precedes `is_final` by this many frames.
ENDING_FRAMES = 6
# Without speech, only this much audio is retained, for the noise estimate.
IDLE_FRAMES = 2 * FRAME_RATE
MAX_FRAMES = MAX_SECONDS * FRAME_RATE


@dataclass(frozen=True, eq=False)
class Utterance:
    samples: Pcm  # at 8 kHz
    level: float  # mean power of the speech frames, in dBFS


class Endpointer:
    """During a pause, sets `utterance`, then `is_ending`, then `is_final`.

    So an utterance can be decoded and verified before the pause ends. Speech resets all three.
    """

    def __init__(self, pause: Seconds, sample_rate: int = SAMPLE_RATE) -> None:
        self.utterance: Utterance | None = None
        self.has_speech = self.is_ending = self.is_final = False
        self._pause_frames = round(pause * FRAME_RATE)
        self._sample_rate = sample_rate
        self._frame_bytes = sample_rate // FRAME_RATE * np.dtype(np.int16).itemsize
        self._audio = bytearray()
        self._raw_levels: list[float] = []  # dBFS of the latest frames
        self._levels = np.empty(0)
        self._speech_end = 0  # frame index, for `utterance`
        self._gap_frames = 0.0

    def append_samples(self, samples: Pcm) -> None:
        self._audio += samples.tobytes()
        self._gap_frames = 0
        levels = []
        for index in range(len(self._levels), len(self._audio) // self._frame_bytes):
            frame = self._copy_frames(index, index + 1) / FULL_SCALE
            level = 10 * np.log10(frame.var() + 1e-10)
            self._raw_levels = [*self._raw_levels[1 - SUSTAIN_FRAMES :], level]
            levels.append(min(self._raw_levels))
        self._levels = np.append(self._levels, levels)
        self._update_state()

    def append_gap(self, duration: Seconds) -> None:
        """Count time without audio as pause: with silence suppression, the PBX sends none."""
        self._gap_frames += duration * FRAME_RATE
        self._update_state()

    def discard_utterance(self) -> None:
        self._discard_frames(self._speech_end + TRAILING_MARGIN_FRAMES)
        self.utterance = None
        self.has_speech = self.is_ending = self.is_final = False

    def _update_state(self) -> None:
        frame_count = len(self._levels)
        if not frame_count or (self.is_final and frame_count >= MAX_FRAMES):
            return
        is_speech = self._detect_speech()
        speech_indices = np.flatnonzero(is_speech)
        if is_speech[self._speech_end + TRAILING_MARGIN_FRAMES :].any():
            self.utterance = None
        self.has_speech = bool(self.utterance or len(speech_indices))
        if not self.has_speech:
            self._discard_frames(max(0, frame_count - IDLE_FRAMES))
            return
        if not self.utterance:
            self._speech_end = int(speech_indices[-1]) + 1
        pause_frames = frame_count + self._gap_frames - self._speech_end
        self.is_final = pause_frames >= self._pause_frames or frame_count >= MAX_FRAMES
        self.is_ending = self.is_final or pause_frames >= self._pause_frames - ENDING_FRAMES
        if not self.utterance and (self.is_final or pause_frames >= TRAILING_MARGIN_FRAMES):
            start = max(0, int(speech_indices[0]) - SUSTAIN_FRAMES - LEADING_MARGIN_FRAMES)
            end = min(self._speech_end + TRAILING_MARGIN_FRAMES, start + MAX_FRAMES)
            level = 10 * np.log10(np.mean(10 ** (self._levels[is_speech] / 10)))
            samples = resample_pcm(self._copy_frames(start, end), self._sample_rate)
            self.utterance = Utterance(samples, float(level))

    def _detect_speech(self) -> Flags:
        ordered = np.sort(self._levels)
        noise_level = ordered[int(NOISE_FRAME_FRACTION * len(ordered))]
        threshold = max(
            MIN_SPEECH_DBFS, noise_level + MIN_SNR_DECIBELS, ordered[-1] - SPEECH_RANGE_DECIBELS
        )
        return self._levels >= float(threshold)

    def _copy_frames(self, start: int, end: int) -> Pcm:
        audio = self._audio[start * self._frame_bytes : end * self._frame_bytes]
        return np.frombuffer(audio, np.int16)

    def _discard_frames(self, frame_count: int) -> None:
        frame_count = min(frame_count, len(self._levels))
        del self._audio[: frame_count * self._frame_bytes]
        self._levels = self._levels[frame_count:]
