"""Selects the back end that runs a model's network."""

import os
from importlib.util import find_spec

from verifier.acoustic.numpy_backend import NumpyAcousticModel
from verifier.acoustic.onnx_backend import OnnxAcousticModel
from verifier.errors import VerifierError

BACKEND_VARIABLE = "VERIFIER_BACKEND"
BACKENDS: dict[str, type[NumpyAcousticModel | OnnxAcousticModel]] = {
    "numpy": NumpyAcousticModel,
    "onnxruntime": OnnxAcousticModel,
}


def select_backend(backend: str | None = None) -> str:
    """Return `backend`, else the environment's choice, else onnxruntime if it is installed."""
    backend = backend or os.environ.get(BACKEND_VARIABLE)
    if backend and backend not in BACKENDS:
        raise VerifierError(f"unknown back end {backend!r}: expected {' or '.join(BACKENDS)}")
    if backend != "numpy" and find_spec("onnxruntime"):
        return "onnxruntime"
    if backend == "onnxruntime":
        raise VerifierError("back end 'onnxruntime' is not installed: select 'numpy'")
    return "numpy"
