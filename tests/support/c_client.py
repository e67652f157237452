"""The compiled C client on a POSIX port, called through cffi."""

TIMEOUT_MS = 60_000


class CClient:
    def __init__(self, library, address):
        self.ffi, self.c = ffi, c = library
        self.posix, self.port, self.link, self.channel, self.verdict, self.details = (
            ffi.new(f"vfy_{name} *")
            for name in ("posix", "port", "link", "channel", "verdict", "details")
        )
        self.buffers = [ffi.new("uint8_t[]", 1536)]
        assert c.vfy_posix_open(self.posix, address.encode(), self.port) == 0
        c.vfy_link_init(self.link, self.port)
        c.vfy_link_set_buffer(self.link, self.buffers[0], 1536)
        c.vfy_channel_open(self.channel, self.link, 0, ffi.NULL, 0)

    def create_string(self, text):
        self.buffers.append(self.ffi.new("char[]", text.encode()))
        return self.buffers[-1]

    def create_grammar(self, source):
        return self.ffi.new("vfy_grammar *", [self.create_string(source), len(source)])

    def verify_audio(self, samples, text, **fields):
        hypothesis = self.ffi.new("vfy_hypothesis *", {"text": self.create_string(text), **fields})
        assert self.c.vfy_connect(self.link, TIMEOUT_MS) == self.c.VFY_OK
        self.port.patience_ms = self.link.port.patience_ms = TIMEOUT_MS
        self.c.vfy_begin(self.channel, self.c.VFY_PCM16)
        self.c.vfy_feed(self.channel, samples.tobytes(), len(samples))
        return self.c.vfy_verify(self.channel, hypothesis, self.verdict, TIMEOUT_MS)

    def read_string(self, pointer):
        return self.ffi.string(pointer).decode()
