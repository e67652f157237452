"""The compiled C updater and one continuous call on a simulated 115200-baud line."""

import json
import threading
from collections import Counter

from firmware_bridge.protocol.encodings import encode_samples
from firmware_bridge.transport.address import DEFAULT_BAUD
from support.bridge import quantise_g711
from support.bridge_harness import C_DIRECTORY
from support.environment import read_example_audio
from support.line_simulator import LineSimulation

C_UPDATE_SOURCE = C_DIRECTORY / "vfy_update.c"
CHUNK_SAMPLES, CHUNK_MS = 160, 20
VERDICT_TIMEOUT_MS, UPDATE_TIMEOUT_MS = 500, 10_000
ULAW = encode_samples(quantise_g711(read_example_audio("yes")))[1]


class UpdateSimulation(LineSimulation):
    """Also an UpdateChannel. Time is virtual, and the daemon's computation takes none."""

    tick_ms = 5

    def __init__(self, client, config, has_call=True):
        super().__init__(client, config, DEFAULT_BAUD)
        self.latencies_ms, self.outcome_counts = [], Counter()
        self._call = self._simulate_call() if has_call else iter(int, 1)

    def reboot_client(self):
        super().reboot_client()
        self.updater = self.ffi.new("vfy_updater *")
        self.library.vfy_updater_init(self.updater, self.link, DEFAULT_BAUD)

    def advance_clock(self):
        super().advance_clock()
        if self._daemon_link._pending_update_tag is not None:
            self.gateway.models._thread.submit((is_idle := threading.Event()).set)
            is_idle.wait()
            self.gateway.mailbox.run_callbacks()

    def poll_updater(self):
        """Advance the call and the updater by one tick, and return the updater's status name."""
        self.advance_clock()
        next(self._call)
        return self._format_status(self.library.vfy_update_poll(self.updater))

    def wait_for_result(self):
        while (status := self.poll_updater()) == "VFY_PENDING":
            pass
        return status

    def get_error(self):
        return self.ffi.string(self.updater.error).decode()

    def start_install(self, data):
        def read_package(user, offset, target, size):
            part = data[offset : offset + size]
            self.ffi.memmove(target, part, len(part))
            return len(part)

        self._package = package = self.ffi.new("vfy_package *")
        package.read = self._read = self.ffi.callback(self.ffi.typeof(package.read), read_package)
        self.library.vfy_update_install(self.updater, package, UPDATE_TIMEOUT_MS)

    def install_package(self, data):
        self.start_install(data)
        return self.wait_for_result()

    def run_command(self, name, key=None):
        """`name` is confirm or rollback."""
        ffi = self.ffi

        @ffi.callback("void(void *, const uint8_t *, size_t, uint8_t *)")
        def sign_message(user, message, size, signature):
            ffi.memmove(signature, key.sign(ffi.buffer(message, size)[:]), 64)

        signer = ffi.NULL
        if key:
            signer = ffi.new("vfy_signer *", {"sign": sign_message, "public_key": key.public_key})
        getattr(self.library, f"vfy_update_{name}")(self.updater, signer, UPDATE_TIMEOUT_MS)
        return self.wait_for_result()

    def get_status(self):
        text = self.ffi.new("char[]", 1 << 16)
        self.library.vfy_update_get_status(self.updater, text, len(text), UPDATE_TIMEOUT_MS)
        assert self.wait_for_result() == "VFY_OK", self.get_error()
        return json.loads(self.ffi.string(text))

    def send_update(self, request, timeout):
        self.library.vfy_update_forward(self.updater, request, len(request), UPDATE_TIMEOUT_MS)
        assert self.wait_for_result() == "VFY_OK", self.get_error()
        response = self.ffi.buffer(self.updater.response, self.updater.response_size)[:]
        return response[:1] + b"\0" + response[2:]  # clears "calls active", as the relay does

    def _format_status(self, status):
        return self.ffi.string(self.ffi.cast("vfy_status", status))

    def _simulate_call(self):
        """Yield once per tick. Audio continues while a verdict is pending."""
        ffi, library = self.ffi, self.library
        channel, resend = ffi.new("vfy_channel *"), ffi.new("uint8_t[]", 4096)
        text, verdict = ffi.new("char[]", b"yes"), ffi.new("vfy_verdict *")
        chunk_count = len(ULAW) // CHUNK_SAMPLES
        fields = {"text": text, "sample_count": chunk_count * CHUNK_SAMPLES, "release": 1}
        hypothesis, submit_time = ffi.new("vfy_hypothesis *", fields), None
        library.vfy_connect(self.link, UPDATE_TIMEOUT_MS)
        library.vfy_channel_open(channel, self.link, 0, resend, len(resend))
        library.vfy_begin(channel, library.VFY_ULAW)
        sample_count = 0
        while True:
            for offset in range(0, hypothesis.sample_count, CHUNK_SAMPLES):
                for _ in range(CHUNK_MS // self.tick_ms):
                    yield
                    if submit_time and (status := library.vfy_poll(channel)) != library.VFY_PENDING:
                        self.latencies_ms.append(self.now_ms - submit_time)
                        self.outcome_counts[self._format_status(status)] += 1
                        submit_time = None
                library.vfy_feed(channel, ULAW[offset : offset + CHUNK_SAMPLES], CHUNK_SAMPLES)
            hypothesis.first_sample = sample_count
            sample_count += hypothesis.sample_count
            library.vfy_submit(channel, hypothesis, verdict, VERDICT_TIMEOUT_MS)
            submit_time = self.now_ms
