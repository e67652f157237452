"""The protocol that every acoustic back end implements."""

from typing import Protocol

from verifier.units import Floats


class AcousticModel(Protocol):
    backend_name: str

    @property
    def requires_phone_times(self) -> bool:
        """Whether a hypothesis without the decoder's phone times must be rejected."""

    def compute_log_posteriors(self, log_mel: Floats) -> Floats:
        """Map [frames, MEL_BANDS] to [outputs, phones, frames // 2]. Must be thread-safe.

        The outputs are the arguments of PhonePosteriors.
        """
