"""PBX hook processes, and a vosk-server emulator that decodes with PocketSphinx."""

import json
import subprocess
import sys
import threading
from contextlib import contextmanager, suppress

import numpy as np
from websockets.exceptions import ConnectionClosed, InvalidStatus
from websockets.sync.client import connect
from websockets.sync.server import serve

from verifier import Grammar
from verifier_tools.dataset.decoding import PocketSphinxDecoder
from verifier_tools.formats.audio import resample_pcm

ENDPOINT_SECONDS = 0.5
YES_NO_GRAMMAR = "#JSGF V1.0; grammar yes_no; public <reply> = yes {Y} | no {N};"


@contextmanager
def run_hook(*arguments, port=0):
    """Yield the hook's URL, and assert a clean exit."""
    command = [sys.executable, "-m", "verifier_tools", *map(str, [*arguments, "--port", port])]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        try:
            yield next(line for line in process.stderr if line.startswith("listening")).split()[-1]
            process.terminate()
            log = process.communicate(timeout=30)[1]
        finally:
            process.kill()
    assert process.returncode == 0 and "Traceback" not in log, log


@contextmanager
def run_websocket_server(handler, **options):
    with serve(handler, "127.0.0.1", 0, **options) as server:
        threading.Thread(target=server.serve_forever).start()
        yield f"ws://127.0.0.1:{server.socket.getsockname()[1]}"


def run_vosk_adapter(url):
    """Stand in for Asterisk's third-party Vosk module, which Debian lacks, as an AEAP engine.

    Like that module, it fails if the server at `url` refuses, and ignores an empty `text`.
    """

    def check_server(pbx, _request):
        try:
            with connect(url, proxy=None):
                return None
        except (InvalidStatus, OSError):
            return pbx.respond(503, "")

    def relay_messages(pbx):
        with suppress(ConnectionClosed), connect(url, proxy=None) as server:
            for message in pbx:
                if isinstance(message, bytes):
                    server.send(message)
                    if text := json.loads(server.recv()).get("text"):
                        params = {"results": [{"text": text, "score": 100, "grammar": "unknown"}]}
                        pbx.send(json.dumps({"request": "set", "id": "1", "params": params}))
                elif request := (fields := json.loads(message)).pop("request", None):
                    pbx.send(json.dumps(fields | {"response": request}))

    return run_websocket_server(
        relay_messages, process_request=check_server, subprotocols=["speech_to_text"]
    )


def emulate_vosk_server(connection):
    """ENDPOINT_SECONDS of digital silence end an utterance."""
    config = {"sample_rate": 8000, "phrase_list": ["yes", "no"], "max_alternatives": 0}
    audio, start_time = b"", 0.0
    try:
        for message in connection:
            if isinstance(message, str) and "config" in message:
                config |= json.loads(message)["config"]
                continue
            rate, is_last = config["sample_rate"], message == '{"eof" : 1}'
            audio += b"" if is_last else message
            samples = np.frombuffer(audio, np.int16)
            is_endpoint = samples.any() and not samples[-round(ENDPOINT_SECONDS * rate) :].any()
            if not (is_last or is_endpoint):
                connection.send(json.dumps({"partial": "yes" if samples.any() else ""}))
                continue
            utterance = resample_pcm(np.trim_zeros(samples, "b"), rate)
            connection.send(_format_final_result(utterance, start_time, config))
            audio, start_time = b"", start_time + len(samples) / rate
            if is_last:
                return
    except ConnectionClosed:
        pass


def _format_final_result(samples, start_time, config):
    phrases = [phrase for phrase in config["phrase_list"] if phrase != "[unk]"]
    leading_zeros = len(samples) - len(np.trim_zeros(samples, "f"))
    hypothesis = PocketSphinxDecoder(Grammar.from_entries(phrases)).decode(samples[leading_zeros:])
    offset, words = start_time + leading_zeros / 8000, hypothesis.words
    words = [{"word": w.word, "start": offset + w.start, "end": offset + w.end} for w in words]
    result = {"result": words, "text": hypothesis.text} if words else {"text": ""}
    if config["max_alternatives"]:
        result = {"alternatives": [result | {"confidence": 200.0}]}
    return json.dumps(result, indent=2)
