"""Small models, keys, and an in-process gateway."""

import string
from contextlib import nullcontext
from functools import cache

from firmware_bridge.update import Updater, keys, signature
from firmware_bridge.update.messages import (
    MAX_CHUNK_BYTES,
    TAG_BYTES,
    Chunk,
    RequestType,
    UpdateCommand,
    UpdateOption,
    UpdateResponse,
    UpdateState,
)
from support.models import CODEBOOK_MODEL_PATH, shift_thresholds
from verifier import Model
from verifier.selftest import restrict_lexicon
from verifier.storage.sections import decode_json, encode_json
from verifier_tools.deployment.gateway_update import GatewayUpdater, UpdatePackage

WORDS = ("yes", "no", "seven", "four", "one", "five", "nine")


@cache
def build_small_model(offset=0):
    """Return a codebook model restricted to WORDS. Each threshold offset has its own identity."""
    if offset:
        return shift_thresholds(build_small_model(), offset)
    model = Model.load(CODEBOOK_MODEL_PATH)
    # The tests load models thousands of times, so replace most of the JSON with opaque padding.
    rules = dict.fromkeys(string.ascii_lowercase, "AH0")
    codebooks = decode_json(model.sections["codebooks"])
    codebooks |= {key: codebooks[key][:1] for key in ("centroids", "points")}
    codebooks["projection"] = [row[:1] for row in codebooks["projection"]]
    changes = {"spelling": encode_json(rules), "codebooks": encode_json(codebooks)}
    return restrict_lexicon(model.replace_sections(changes | {"padding": bytes(200_000)}), WORDS)


def get_identity(offset):
    return build_small_model(offset).identity


def sign_model(model, key, **options):
    return Model(signature.sign_sections(model.sections, key, **options))


def create_key(path):
    keys.generate_key_pair(path)
    return keys.SigningKey(path)


class LocalGateway:
    """An Updater that implements UpdateChannel directly, without a transport."""

    def __init__(self, directory):
        self.state_path = directory / "state"
        self.key = create_key(directory / "key")
        self.trusted_keys = [directory / "key.pub"]
        self.initial_path = directory / "initial.uvm"
        self.initial_path.write_bytes(build_small_model().to_bytes())
        self.grammar_words, self.requests = [], []
        self.updater = None
        self.restart()

    def restart(self):
        if self.updater:
            self.updater.close()
        paths = self.state_path, self.trusted_keys, self.initial_path
        self.updater = Updater(*paths, lambda: self.grammar_words, self.set_model)
        self.set_model(self.updater.load_boot_model())

    def set_model(self, model):
        self.active_identity = model and model.identity

    @property
    def status(self):
        return self.updater.get_status()

    def send_update(self, request, timeout=None):
        self.requests.append(request)
        return self.updater.handle_request(request, calls_active=False)

    def get_status(self):
        return {"model": self.active_identity, "update": self.status}

    def create_sender(self, key, retry_timeout=5):
        return GatewayUpdater(lambda: nullcontext(self), key, retry_timeout)

    def flash_model(self, model, options=UpdateOption.NONE, *, with_key=True, timeout=5, **fields):
        key = self.key if with_key else None
        sender = self.create_sender(key, timeout)
        sender.flash_package(UpdatePackage.from_model(model, key, options, **fields))
        return sender.bytes_sent

    def confirm_trial(self):
        return self.create_sender(self.key).confirm_trial()

    def roll_back(self):
        return self.create_sender(self.key).roll_back()

    def send_request(self, request):
        return UpdateResponse.unpack(self.send_update(request)).body

    def send_command(self, request_type, digest=None, *, key=None, body=b""):
        """Send one command, bypassing GatewayUpdater's checks."""
        challenge, active_digest, *_ = self.read_state()
        command = UpdateCommand(request_type, challenge, digest or active_digest, 0, 60, body)
        return UpdateState.unpack(self.send_request(command.pack(key)))

    def read_state(self):
        return UpdateState.unpack(self.send_request(bytes([RequestType.STATE])))

    def send_chunks(self, digest, data, missing_ranges):
        for start, end in missing_ranges:
            for offset in range(start, end, MAX_CHUNK_BYTES):
                chunk = data[offset : min(end, offset + MAX_CHUNK_BYTES)]
                self.send_request(Chunk(digest[:TAG_BYTES], offset, chunk).pack())
