"""A real Asterisk, as unpacked by .ci/asterisk, with calls over Local channels.

No network channel driver is loaded and no port is opened. Both legs of a call connect back over
FastAGI, so that Python decides when the caller speaks and which subroutine the IVR runs.
"""

import base64
import re
import socket
import subprocess
import tempfile
import time
from contextlib import closing, contextmanager
from itertools import count
from pathlib import Path

import numpy as np

from support.environment import REPOSITORY_ROOT

SYSROOT = REPOSITORY_ROOT / "build/asterisk"
DIALPLAN_DIRECTORY = REPOSITORY_ROOT / "deploy/asterisk"
ENGINE_URL = "ws://127.0.0.1:9099"  # as in aeap.conf
TIMEOUT_SECONDS = 60
MODULES = """
    res_timing_timerfd res_sorcery_config res_http_websocket res_speech res_aeap res_speech_aeap
    res_agi app_mixmonitor app_read app_senddtmf app_speech_utils app_stack codec_alaw
    codec_g722 codec_resample codec_ulaw format_pcm format_sln format_wav func_base64 func_callerid
    func_channel func_logic func_math func_strings pbx_config pbx_spool
"""
CONTROL_DIALPLAN = """
[control]
exten => _X.,1,Answer()
 same => n,AGI(agi://127.0.0.1:${EXTEN})
exten => decode,1,Set(${ARG1}=${BASE64_DECODE(${ENCODED})})
 same => n,Return()
"""


def is_asterisk_unpacked():
    return (SYSROOT / "recipe").exists()


class Asterisk:
    """Runs the files in deploy/asterisk, with each key of `replacements` replaced by its value.

    `engines` is appended to aeap.conf.
    """

    def __init__(self, replacements, engines=""):
        self._temporary_directory = tempfile.TemporaryDirectory()
        self.directory = Path(self._temporary_directory.name)
        self._file_numbers = count()
        self._write_configuration(replacements, engines)
        [linker] = SYSROOT.glob("usr/lib/*/ld-linux-*.so.?")
        command = [linker, "--library-path", linker.parent, SYSROOT / "usr/sbin/asterisk"]
        command += ["-C", self.directory / "asterisk.conf"]
        self.log_path = self.directory / "console.log"
        with self.log_path.open("w") as log:
            self.process = subprocess.Popen(
                [*command, "-f", "-n"], stdin=subprocess.DEVNULL, stdout=log, stderr=log
            )
        deadline = time.monotonic() + TIMEOUT_SECONDS
        wait_command = [*command, "-rx", "core waitfullybooted"]
        while subprocess.run(wait_command, capture_output=True, timeout=TIMEOUT_SECONDS).returncode:
            if self.process.poll() is not None or time.monotonic() > deadline:
                log_text = self.log_path.read_text()
                self.close()
                raise RuntimeError(f"Asterisk did not start:\n{log_text}")
            time.sleep(0.2)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        exit_status, log_text = self.process.poll(), self.log_path.read_text()
        self.close()
        assert exit_status is None, f"Asterisk exited with status {exit_status}:\n{log_text}"

    def close(self):
        self.process.kill()
        self.process.wait()
        self._temporary_directory.cleanup()

    def write_sound(self, *segments):
        """Save 8 kHz samples, and return the name by which Asterisk plays them."""
        path = self.directory / f"sound-{next(self._file_numbers)}"
        path.with_suffix(".sln").write_bytes(np.concatenate(segments).astype("<i2").tobytes())
        return path

    @contextmanager
    def originate_call(self, codec="slin"):
        """Yield the caller's and the IVR's channel."""
        with socket.create_server(("127.0.0.1", 0)) as listener:
            listener.settimeout(TIMEOUT_SECONDS)
            port = listener.getsockname()[1]
            call_file = self.directory / f"{port}.call"
            call_file.write_text(
                f"Channel: Local/{port}@control/n\nContext: control\nExtension: {port}\n"
                f"Codecs: !all,{codec}\nCallerID: 5550100\n"
            )
            call_file.rename(self.directory / "outgoing" / call_file.name)
            with (
                closing(Channel(listener.accept()[0])) as first,
                closing(Channel(listener.accept()[0])) as second,
            ):
                yield sorted((first, second), key=lambda channel: channel.name)

    def _write_configuration(self, replacements, engines):
        [modules] = SYSROOT.glob("usr/lib/*/asterisk/modules")
        names = ("etc", "varlib", "db", "key", "agi", "spool", "run", "log", "cache")
        directories = dict.fromkeys(names, self.directory)
        directories |= {"mod": modules, "data": SYSROOT / "usr/share/asterisk"}
        files = {path.name: path.read_text() for path in DIALPLAN_DIRECTORY.iterdir()}
        for old, new in replacements.items():
            files = {name: text.replace(old, str(new)) for name, text in files.items()}
        includes = "".join(f"#include {name}\n" for name in files if name.startswith("extensions"))
        files |= {
            "aeap.conf": files["aeap.conf"] + engines,
            "asterisk.conf": "[directories]\n"
            + "".join(f"ast{name}dir={path}\n" for name, path in directories.items()),
            "extensions.conf": includes + CONTROL_DIALPLAN,
            "logger.conf": "[logfiles]\nconsole=warning,error\n",
            "modules.conf": "[modules]\nautoload=no\n"
            + "".join(f"require={name}.so\n" for name in MODULES.split()),
            "stasis.conf": "",
        }
        for name, text in files.items():
            (self.directory / name).write_text(text)
        (self.directory / "outgoing").mkdir()


class Channel:
    """One leg of a call. `start_*` returns at once, and `wait` when the command has finished."""

    def __init__(self, connection):
        connection.settimeout(TIMEOUT_SECONDS)
        self._stream = connection.makefile("rw", encoding="utf-8")
        connection.close()
        header = dict(line.split(": ", 1) for line in iter(self._stream.readline, "\n"))
        self.name = header["agi_channel"].strip()
        self._is_busy = False

    def close(self):
        self._stream.close()

    def start_command(self, command):
        self.wait()  # Asterisk does not notice a command that arrives with the previous one.
        self._stream.write(command + "\n")
        self._stream.flush()
        self._is_busy = True

    def wait(self):
        """Return the data of the running command's reply."""
        reply = ""
        while self._is_busy:
            reply = self._stream.readline()
            self._is_busy = reply.startswith(("100 ", "HANGUP"))
            assert self._is_busy or reply.startswith("200 "), f"{self.name}: AGI reply {reply!r}"
        return match[1] if (match := re.search(r"\((.*)\)", reply)) else ""

    def run_command(self, command):
        self.start_command(command)
        return self.wait()

    def set_variable(self, name, value):
        """Set any text, which an AGI command cannot carry if it has line breaks."""
        self.start_command(f'SET VARIABLE ENCODED "{base64.b64encode(value.encode()).decode()}"')
        self.run_command(f"GOSUB control decode 1 {name}")

    def start_playback(self, sound):
        self.start_command(f'STREAM FILE {sound} ""')

    def start_subroutine(self, context, *arguments):
        self.start_command(f'GOSUB {context} s 1 "{",".join(map(str, arguments))}"')

    def get_values(self, *expressions):
        """Wait for earlier commands, and return the value of each variable or function."""
        return [self.run_command(f'GET FULL VARIABLE "${{{name}}}"') for name in expressions]
