"""The int8 neural acoustic model, run by onnxruntime on one thread."""

import os

import numpy as np

from verifier.errors import ModelError
from verifier.frontend.spectrum import MEL_BANDS
from verifier.units import Floats

INPUT_NAME = "log_mel"
# An ONNX tensor references a file under this key, and onnxruntime would open that file.
EXTERNAL_DATA_KEY = b"location"


class OnnxAcousticModel:
    backend_name = "onnxruntime"
    requires_phone_times = False

    def __init__(self, onnx_bytes: bytes, phone_count: int) -> None:
        if EXTERNAL_DATA_KEY in onnx_bytes:
            raise ModelError("model section 'network' refers to data outside the model file")
        # Only this variable disables telemetry: the import starts it before any API call can.
        os.environ["ORT_DISABLE_TELEMETRY"] = "1"
        try:
            import onnxruntime
        except ImportError as error:
            raise ModelError(f"onnxruntime does not load, so select 'numpy': {error}") from None
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = options.inter_op_num_threads = 1
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        options.add_session_config_entry("session.load_model_format", "ONNX")
        options.log_severity_level = 4
        # Memory patterns are cached per input length, without bound.
        options.enable_mem_pattern = False
        # An arena never releases the allocation of the longest utterance.
        options.enable_cpu_mem_arena = False
        providers = ["CPUExecutionProvider"]
        try:
            self._session = onnxruntime.InferenceSession(onnx_bytes, options, providers)
            self._output_names = [output.name for output in self._session.get_outputs()]
            shape = self.compute_log_posteriors(np.zeros((4, MEL_BANDS), np.float32)).shape
        except Exception as error:  # onnxruntime's errors have no narrower common base class
            raise ModelError(f"model section 'network' does not run: {error}") from None
        if shape != (2, phone_count, 2):
            raise ModelError(f"network output shape {shape} does not match {phone_count} phones")

    def compute_log_posteriors(self, log_mel: Floats) -> Floats:
        outputs: Floats = self._session.run(self._output_names, {INPUT_NAME: log_mel})[0]
        return outputs
