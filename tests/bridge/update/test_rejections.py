"""Requests that the gateway rejects, with the sender's checks bypassed."""

import hashlib
import random
import struct
from functools import partial

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from firmware_bridge.update import Updater, signature
from firmware_bridge.update.messages import (
    Chunk,
    RequestType,
    UpdateCommand,
    UpdateOption,
    UpdateStatus,
)
from support.power_loss import read_directory
from support.update import LocalGateway, build_small_model, create_key, get_identity, sign_model
from verifier.errors import VerifierError
from verifier.storage import container
from verifier.storage.sections import encode_json


def begin_transfer(gateway, sections):
    entries = container.build_entries(sections)
    digest = container.compute_digest(entries)
    body = container.pack_table(entries) + sections.get("signature", b"")
    return digest, gateway.send_command(RequestType.BEGIN, digest, body=body).missing_ranges


def install_sections(gateway, sections, mutate=lambda data, ranges: data):
    digest, ranges = begin_transfer(gateway, sections)
    gateway.send_chunks(digest, mutate(container.pack_sections(sections), ranges), ranges)
    gateway.send_command(RequestType.ACTIVATE, digest)


def sign_sections(key, changes=()):
    return signature.sign_sections(build_small_model(2).sections | dict(changes), key)


@pytest.fixture
def assert_rejected(gateway):
    """Check the error message, and that neither the active model nor its files changed."""
    gateway.flash_model(build_small_model(1))
    before = read_directory(gateway.state_path)

    def check_rejection(message, *arguments, action=install_sections):
        with pytest.raises(VerifierError, match=message):
            action(gateway, *arguments)
        assert gateway.active_identity == get_identity(1)
        assert before.items() <= read_directory(gateway.state_path).items()

    return check_rejection


def test_unsigned_model_is_rejected(gateway, assert_rejected):
    assert_rejected("not signed", build_small_model(2).sections)
    assert_rejected("not signed", build_small_model(1).sections)
    assert not (gateway.state_path / "incoming").exists()


def test_untrusted_key_is_rejected(assert_rejected, tmp_path):
    sections = sign_sections(create_key(tmp_path / "other"))
    assert_rejected("key [0-9a-f]{16}, which is not trusted", sections)


def test_signature_of_other_model_is_rejected(gateway, assert_rejected):
    sections = sign_sections(gateway.key) | build_small_model(3).sections
    assert_rejected("signature does not match", sections)


def test_modified_signature_is_rejected(gateway, assert_rejected):
    sections = sign_sections(gateway.key)
    for index in range(signature.SECTION_BYTES):
        section = bytearray(sections["signature"])
        section[index] ^= 1
        assert_rejected("not trusted|does not match", {**sections, "signature": bytes(section)})


def test_truncated_model_is_rejected(gateway, assert_rejected):
    assert_rejected("truncated", sign_sections(gateway.key), lambda data, _: data[:-1])


def test_corrupt_section_is_rejected_and_resent(gateway, assert_rejected):
    def flip_bit(data, ranges):
        index = ranges[-1].start
        return data[:index] + bytes([data[index] ^ 4]) + data[index + 1 :]

    model = sign_model(build_small_model(2), gateway.key)
    assert_rejected("section 'thresholds' fails its hash", model.sections, flip_bit)
    assert gateway.flash_model(model) == len(model.sections["thresholds"])
    assert gateway.active_identity == model.identity


@pytest.mark.parametrize(
    ("version", "count", "length", "message"),
    [(1, 1, 33 << 20, "too large"), (2, 1, 10, "format 2"), (1, 33, 1, "33 sections")],
)
def test_invalid_section_table_is_rejected(assert_rejected, version, count, length, message):
    table = struct.pack("<8sHH16sI32s", b"UVMODEL", version, count, b"network", length, b"")
    digest = hashlib.sha256(table).digest()
    send_begin = partial(LocalGateway.send_command, body=table + digest)
    assert_rejected(message, RequestType.BEGIN, digest, action=send_begin)


def test_selftest_failure_is_rejected(gateway, assert_rejected):
    changes = {"test-answers": build_small_model(40).sections["test-answers"]}
    assert_rejected("self-test", sign_sections(gateway.key, changes))


@pytest.mark.parametrize("content", [b"junk", encode_json([]), encode_json({})])
@pytest.mark.parametrize("name", ["language", "tables", "fusion", "thresholds", "test-answers"])
def test_invalid_signed_section_is_rejected(gateway, assert_rejected, name, content):
    assert_rejected(".", sign_sections(gateway.key, {name: content}))


def test_flash_requires_trusted_key(gateway):
    gateway.trusted_keys = []
    gateway.restart()
    with pytest.raises(VerifierError, match="trusts no key"):
        gateway.flash_model(build_small_model(1))
    assert gateway.active_identity == get_identity(0)


def test_trust_requires_state_directory(gateway):
    with pytest.raises(VerifierError, match="--trust needs --state"):
        Updater(None, gateway.trusted_keys, gateway.initial_path, list, print)


def test_state_directory_is_locked(gateway):
    with pytest.raises(VerifierError, match="another daemon"):
        Updater(gateway.state_path, gateway.trusted_keys, gateway.initial_path, list, print)


def test_key_rotation_keeps_installed_model(gateway, tmp_path):
    old_key, successor = gateway.key, create_key(tmp_path / "next")
    gateway.trusted_keys.append(tmp_path / "next.pub")
    gateway.restart()
    gateway.flash_model(build_small_model(1))
    gateway.trusted_keys.pop(0)
    gateway.restart()
    assert gateway.active_identity == get_identity(1)
    with pytest.raises(VerifierError, match="not trusted"):
        gateway.flash_model(sign_model(build_small_model(2), old_key), with_key=False)
    gateway.key = successor
    gateway.flash_model(build_small_model(2))
    assert gateway.active_identity == get_identity(2)


@pytest.mark.parametrize("request_type", [RequestType.CONFIRM, RequestType.ROLLBACK])
@pytest.mark.parametrize("with_key", [True, False])
def test_ending_trial_with_hold_requires_key(gateway, tmp_path, request_type, with_key):
    model = sign_model(build_small_model(1), gateway.key)
    gateway.flash_model(model, UpdateOption.HOLD, with_key=with_key)
    with pytest.raises(VerifierError, match="needs --key"):
        gateway.send_command(request_type)
    with pytest.raises(VerifierError, match="not trusted"):
        gateway.send_command(request_type, key=create_key(tmp_path / "other"))
    assert not gateway.send_command(request_type, key=gateway.key).on_trial


def test_modified_command_is_rejected(gateway):
    gateway.flash_model(build_small_model(1), UpdateOption.HOLD)
    state = gateway.read_state()
    rollback = UpdateCommand(RequestType.ROLLBACK, state.challenge, state.digest).pack(gateway.key)
    with pytest.raises(VerifierError, match="signature does not match"):
        gateway.send_request(bytes([RequestType.CONFIRM]) + rollback[1:])


def test_confirm_requires_key_for_trial_only_signature(gateway):
    model = sign_model(build_small_model(1), gateway.key, trial_only=True)
    install_sections(gateway, model.sections)
    with pytest.raises(VerifierError, match="needs --key"):
        gateway.send_command(RequestType.CONFIRM)
    gateway.restart()
    with pytest.raises(VerifierError, match="reflashing needs --key"):
        install_sections(gateway, model.sections)


def test_downgrade_requires_key_and_allow_older(gateway):
    older, newer = (sign_model(build_small_model(n), gateway.key, version=n) for n in (1, 2))
    gateway.flash_model(newer, with_key=False)
    for option, with_key in ("NONE", False), ("ALLOW_OLDER", False), ("FORCE", True):
        with pytest.raises(VerifierError, match="older than"):
            gateway.flash_model(older, UpdateOption[option], with_key=with_key)
        gateway.restart()
    gateway.flash_model(older, UpdateOption.ALLOW_OLDER)
    assert gateway.active_identity == older.identity


@pytest.mark.parametrize("options", [UpdateOption.NONE, UpdateOption.HOLD])
def test_reinstall_after_rollback_requires_key(gateway, options):
    model = sign_model(build_small_model(1), gateway.key)
    gateway.flash_model(model, options, with_key=False)
    gateway.roll_back()
    gateway.restart()
    with pytest.raises(VerifierError, match="reflashing needs --key"):
        gateway.flash_model(model, with_key=False)
    gateway.flash_model(model)
    assert gateway.active_identity == model.identity


def test_replayed_commands_are_rejected(gateway):
    gateway.flash_model(build_small_model(1))
    gateway.flash_model(build_small_model(2))
    gateway.roll_back()
    recorded = [request for request in gateway.requests if request[0] != RequestType.STATE]
    assert {request[0] for request in recorded} == set(RequestType) - {RequestType.STATE}
    gateway.flash_model(build_small_model(2))
    for _ in ("before restart", "after restart"):
        for request in recorded:
            with pytest.raises(VerifierError, match=r"stale challenge|no transfer"):
                gateway.send_request(request)
        assert gateway.active_identity == get_identity(2)
        gateway.restart()


def test_chunks_outside_missing_range_are_not_stored(gateway):
    digest, [(start, end), *_] = begin_transfer(gateway, sign_sections(gateway.key))
    before = read_directory(gateway.state_path)
    for offset, length in (start + 1, 1), (start, end - start + 1), (2**32 - 1, 10):
        with pytest.raises(VerifierError, match=r"expected bytes|too long"):
            gateway.send_request(Chunk(digest[:4], offset, bytes(length)).pack())
    gateway.send_request(Chunk(digest[:4], 0, b"a duplicate of bytes already stored").pack())
    assert read_directory(gateway.state_path) == before


def test_mutated_requests_get_response_and_keep_model(gateway, caplog):
    gateway.flash_model(build_small_model(1))
    requests, rng = list(gateway.requests), random.Random(0)

    @settings(max_examples=300)
    @given(st.sampled_from(requests), st.integers(0, 300), st.binary(max_size=40), st.booleans())
    def mutate_request(request, index, garbage, use_current_challenge):
        if use_current_challenge:
            challenge = gateway.read_state().challenge
            request = request[:6] + challenge + request[22:54] + bytes(32) + request[86:]
        mutated = request[:index] + garbage + request[index + rng.choice((0, 1, 9999)) :]
        assert gateway.send_update(mutated)[0] in set(UpdateStatus)
        assert gateway.active_identity == get_identity(1)

    mutate_request()
    assert "request failed" not in caplog.text
    with pytest.raises(VerifierError, match="too long"):
        gateway.send_request(bytes([RequestType.STATE]) * 4097)
