"""The Asterisk Gateway Interface (AGI) protocol: the request header and channel variables."""

import base64
import re
from io import BufferedIOBase

from verifier.errors import VerifierError

MAX_LINE_BYTES = 1 << 18
MAX_HEADER_LINES = 256
# Asterisk reads a command into 2,048 bytes, and would execute the remainder as another command.
MAX_VALUE_BYTES = 1900

_REPLY_PATTERN = re.compile(r"200 result=-?\d+(?: \((.*)\))?")


class AgiChannel:
    def __init__(self, reader: BufferedIOBase, writer: BufferedIOBase) -> None:
        self._reader, self._writer = reader, writer
        self.header = self._read_header()  # keys without the "agi_" prefix
        self.arguments = [value for key, value in self.header.items() if key.startswith("arg_")]

    def get_variable(self, name: str) -> str:
        # Base64-encoded, because an AGI reply is one line and NLSML is multi-line.
        encoded = self._execute_command(f'GET FULL VARIABLE "${{BASE64_ENCODE(${{{name}}})}}"')
        try:
            return base64.b64decode(encoded, validate=True).decode()
        except ValueError:
            raise VerifierError(f"{name} is not UTF-8 text") from None

    def get_single_line_variable(self, name: str) -> str:
        """Unlike `get_variable`, this logs no warning in Asterisk for a variable that is unset."""
        return self._execute_command(f"GET VARIABLE {name}")

    def set_variable(self, name: str, value: str) -> None:
        """`value` must be printable, so that it stays on one line."""
        escaped = re.sub(r'["\\]', r"\\\g<0>", value)
        if (byte_count := len(escaped.encode())) > MAX_VALUE_BYTES:
            raise VerifierError(f"{name} needs {byte_count} bytes; the limit is {MAX_VALUE_BYTES}")
        self._execute_command(f'SET VARIABLE {name} "{escaped}"')

    def _read_header(self) -> dict[str, str]:
        header: dict[str, str] = {}
        key = ""
        for _ in range(MAX_HEADER_LINES):
            if not (line := self._read_line()):
                return header
            name, colon, value = line.partition(":")
            if colon and name.startswith("agi_") and name[4:] not in header:
                key = name[4:]
                header[key] = value.strip()
            elif key:
                header[key] += "\n" + line  # Asterisk does not escape an argument's line breaks
            else:
                break
        raise VerifierError("invalid FastAGI header")

    def _execute_command(self, command: str) -> str:
        self._writer.write(command.encode() + b"\n")
        if (line := self._read_line()) == "HANGUP":  # a notification; the reply follows it
            line = self._read_line()
        if not (reply := _REPLY_PATTERN.match(line)):
            raise ConnectionError(f"the PBX did not execute {' '.join(command.split()[:2])}")
        return reply[1] or ""

    def _read_line(self) -> str:
        line = self._reader.readline(MAX_LINE_BYTES)
        if not line.endswith(b"\n"):
            raise ConnectionError(f"the PBX disconnected, or a line exceeds {MAX_LINE_BYTES} bytes")
        return line.decode(errors="replace").rstrip("\r\n")
