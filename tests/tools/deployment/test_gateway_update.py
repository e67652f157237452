"""GatewayUpdater against an in-process gateway, with injected faults."""

import random
from itertools import count

import pytest

from firmware_bridge.client import Unreachable
from firmware_bridge.update.messages import RequestType, UpdateOption
from support.update import LocalGateway, build_small_model, get_identity, sign_model
from verifier.errors import VerifierError
from verifier_tools.deployment import gateway_update
from verifier_tools.deployment.pacing import Pacer

PADDING_BYTES = 60_000


@pytest.fixture
def gateway(tmp_path, monkeypatch):
    monkeypatch.setattr(gateway_update, "RETRY_PAUSE", 0)
    return LocalGateway(tmp_path)


def build_large_model(seed=0):
    padding = random.Random(seed).randbytes(PADDING_BYTES)
    return build_small_model().replace_sections({"unknown": padding})


def inject_failure(gateway, request_index, failure):
    """At `request_index`, drop the request, drop the response or restart the gateway."""
    numbers = count()

    def send_update(request, timeout=None):
        should_fail = next(numbers) == request_index
        if not (should_fail and failure == "request"):
            response = LocalGateway.send_update(gateway, request)
        if should_fail and failure == "restart":
            gateway.restart()
        if should_fail:
            raise Unreachable("no response")
        return response

    gateway.send_update = send_update


def test_only_missing_sections_are_sent(gateway):
    old, new = build_small_model().sections, build_small_model(1).sections
    assert gateway.flash_model(build_small_model(1)) == len(new["thresholds"]) + len(
        new["test-answers"]
    )
    assert sum(map(len, gateway.requests)) < 2000 < sum(map(len, old.values())) / 100
    assert gateway.flash_model(build_small_model(1)) == 0


@pytest.mark.parametrize("failure", ["request", "response", "restart"])
@pytest.mark.parametrize("request_index", range(1, 6))
def test_flash_survives_failure_at_each_request(gateway, request_index, failure):
    inject_failure(gateway, request_index, failure)
    gateway.flash_model(build_small_model(1))
    gateway.restart()
    assert gateway.active_identity == get_identity(1)


@pytest.mark.parametrize("failure", ["request", "response", "restart"])
@pytest.mark.parametrize(("job", "offset"), [("confirm_trial", 3), ("roll_back", 2)])
def test_retried_command_takes_effect_once(gateway, job, offset, failure):
    for number in (1, 2):
        gateway.flash_model(build_small_model(number))
    gateway.flash_model(build_small_model(3), UpdateOption.HOLD)
    inject_failure(gateway, 1, failure)
    assert get_identity(offset) in getattr(gateway, job)()
    gateway.restart()
    assert gateway.active_identity == get_identity(offset)


def test_transfer_resumes_after_gateway_restart(gateway):
    inject_failure(gateway, 10, "restart")
    with pytest.raises(VerifierError, match="no response; timed out"):
        gateway.flash_model(build_large_model(), timeout=0)
    # Chunks of 1024 and 2048 bytes, then seven of 4087, the last unacknowledged.
    assert gateway.flash_model(build_large_model()) == PADDING_BYTES - (1024 + 2048 + 7 * 4087)
    assert gateway.active_identity == build_large_model().identity


def test_partial_file_of_other_model_is_not_resumed(gateway):
    inject_failure(gateway, 10, "restart")
    with pytest.raises(VerifierError):
        gateway.flash_model(build_large_model(1), timeout=0)
    assert gateway.flash_model(build_large_model(2)) == PADDING_BYTES


def test_flash_aborts_after_max_activations(gateway):
    def send_update(request, timeout=None):
        response = LocalGateway.send_update(gateway, request)
        if request[0] == RequestType.ACTIVATE:
            gateway.restart()
            raise Unreachable("no response")
        return response

    gateway.send_update = send_update
    with pytest.raises(VerifierError, match="reverted the model 3 times"):
        gateway.flash_model(build_small_model(1))
    assert gateway.active_identity == get_identity(0)


def test_lost_chunk_is_resent_smaller(gateway):
    inject_failure(gateway, 4, "response")
    assert gateway.flash_model(build_large_model()) == PADDING_BYTES
    assert [len(request) - 9 for request in gateway.requests[2:6]] == [1024, 2048, 4087, 2043]
    assert [request[0] for request in gateway.requests].count(RequestType.BEGIN) == 1


def test_command_timeout_grows_for_slow_gateway(gateway):
    def send_update(request, timeout):
        response = LocalGateway.send_update(gateway, request)
        if request[0] not in (RequestType.STATE, RequestType.WRITE) and timeout < 10:
            raise Unreachable("no response")
        return response

    gateway.send_update = send_update
    gateway.flash_model(build_small_model(1))
    gateway.restart()
    assert gateway.active_identity == get_identity(1)


def test_digest_mismatch_is_never_confirmed(gateway):
    def send_update(request, timeout=None):
        response = LocalGateway.send_update(gateway, request)
        is_activate = request[0] == RequestType.ACTIVATE
        return response[:18] + bytes(32) + response[50:] if is_activate else response

    gateway.send_update = send_update
    with pytest.raises(VerifierError, match="active digest 00000000 is not"):
        gateway.flash_model(build_small_model(1))
    assert gateway.status["trial"]


def test_new_signature_overrides_clock_skew(gateway):
    gateway.flash_model(sign_model(build_small_model(1), gateway.key, version=4 * 10**15))
    gateway.flash_model(build_small_model(2))
    assert gateway.active_identity == get_identity(2)


def test_trial_only_signature_requires_trial_option(gateway):
    model = sign_model(build_small_model(1), gateway.key, trial_only=True)
    with pytest.raises(VerifierError, match="pass --trial, or --key"):
        gateway.flash_model(model, with_key=False)


def test_pacer_yields_to_calls_and_backs_off_after_loss():
    pacer = Pacer()
    for _ in range(3):
        pacer.record_delivery(0.3, calls_active=False)
    assert (pacer.chunk_bytes, pacer.pause) == (4087, 0)
    pacer.record_loss()
    pacer.record_delivery(0.1, calls_active=False)
    assert pacer.chunk_bytes == 2043
    pacer.record_delivery(0.02, calls_active=True)
    assert (pacer.chunk_bytes, pacer.pause) == (128, pytest.approx(0.1))
