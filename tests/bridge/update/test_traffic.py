"""A new model is tried on the kinds of request that the gateway has served."""

from contextlib import nullcontext
from dataclasses import replace

import pytest

from firmware_bridge.daemon import compiler, grammar_cache
from firmware_bridge.update.messages import UpdateOption
from firmware_bridge.update.traffic import MAX_REQUEST_KINDS, TRAFFIC_FILE
from support.bridge import GRAMMAR_PATH, wait_until
from support.environment import REPOSITORY_ROOT
from support.fake_client import SAMPLES, FakeClient, open_gateway, switch_model
from support.models import load_model, shift_thresholds
from support.update import WORDS, build_small_model, create_key
from verifier import Hypothesis, Model, Phone, Verifier, VerifierError, Word
from verifier.errors import GrammarError
from verifier.scoring.thresholds import Thresholds
from verifier.selftest import replace_thresholds, restrict_lexicon
from verifier_tools.deployment.gateway_update import GatewayUpdater, UpdatePackage

TIMED_HYPOTHESIS = Hypothesis("yes", (Word("yes", phones=(Phone("Y", 0.1, 0.2),)),))


def set_context_offset(model, context, offset):
    default = model.thresholds.default
    contexts = {context: replace(default, offset=offset)}
    return replace_thresholds(model, Thresholds(default, contexts))


class DaemonChannel:
    """The UpdateChannel of an in-process Gateway."""

    def __init__(self, gateway):
        self._gateway = gateway

    def send_update(self, request, timeout):
        responses = []
        self._gateway.submit_update(request, False, responses.append)
        return wait_until(lambda: self._gateway.mailbox.run_callbacks() or responses)[0]

    def get_status(self):
        self._gateway.mailbox.run_callbacks()
        return self._gateway.get_status()


@pytest.fixture
def daemon_options(tmp_path):
    keys, grammars = (tmp_path / "key.pub",), (("call", GRAMMAR_PATH),)
    return {"state_directory": tmp_path / "state", "trusted_keys": keys, "grammars": grammars}


@pytest.fixture
def flash(tmp_path):
    def flash_model(gateway, model, options=UpdateOption.NONE):
        updater = GatewayUpdater(lambda: nullcontext(DaemonChannel(gateway)), key)
        return updater.flash_package(UpdatePackage.from_model(model, key, options))

    key = create_key(tmp_path / "key")
    return flash_model


def test_unknown_context_gets_default_settings():
    with open_gateway() as gateway:
        model = set_context_offset(gateway.snapshot.models[0].model, "pin", 10_000)
        switch_model(gateway, model)
        client = FakeClient(gateway)
        assert client.check(grammar="", context="menu") == Verifier(model).check(SAMPLES, "yes")
        assert not client.check(grammar="", context="pin").accepted


def test_text_only_traffic_refuses_codebook_model_after_restart(daemon_options, flash):
    codebook_model = Model.load(REPOSITORY_ROOT / "tests/fixtures/format-1/onsets.uvm")
    traffic_path = daemon_options["state_directory"] / TRAFFIC_FILE
    with open_gateway(**daemon_options | {"grammars": ()}) as gateway:
        assert FakeClient(gateway).check(grammar="", context="menu").accepted
        gateway.run_maintenance()
        wait_until(traffic_path.exists)
    assert traffic_path.read_text() == '[["menu", false, false]]'
    with open_gateway(**daemon_options | {"grammars": ()}) as gateway:
        with pytest.raises(VerifierError, match=r"without phone times \(no_phone_times\)"):
            flash(gateway, codebook_model)
        assert FakeClient(gateway).check(grammar="").accepted
        assert "confirmed" in flash(gateway, codebook_model, UpdateOption.FORCE)


def test_traffic_refuses_unreachable_threshold_in_used_context(gateway):
    gateway.updater.traffic.add_request("pin", True, TIMED_HYPOTHESIS)
    with pytest.raises(VerifierError, match="accepts nothing in the context 'pin'"):
        gateway.flash_model(set_context_offset(build_small_model(), "pin", 10_000))
    gateway.flash_model(set_context_offset(build_small_model(), "date", 10_000))


def test_traffic_without_grammar_refuses_packed_lexicon(daemon_options, flash):
    with open_gateway(**daemon_options | {"grammars": ()}) as gateway:
        FakeClient(gateway).check(grammar="")
        with pytest.raises(VerifierError, match="lexicon for requests without a grammar"):
            flash(gateway, restrict_lexicon(load_model(), WORDS))


def test_trial_reverts_if_loaded_grammar_fails(daemon_options, flash, monkeypatch):
    def raise_error(*_):
        raise GrammarError("out of memory")

    with open_gateway(**daemon_options) as gateway:
        expected = FakeClient(gateway).check()
        monkeypatch.setattr(grammar_cache, "compile_source", raise_error)
        monkeypatch.setattr(compiler.CompilerProcess, "compile", raise_error)
        with pytest.raises(VerifierError, match=r"cannot compile .* out of memory"):
            flash(gateway, shift_thresholds(load_model(), 1))
        assert FakeClient(gateway).check() == expected
        assert gateway.get_status()["update"]["trial"] is None


@pytest.mark.parametrize("content", ["", "[[1]]", "{", "7"])
def test_traffic_file_is_bounded_and_survives_corruption(gateway, content):
    (gateway.state_path / TRAFFIC_FILE).write_text(content)
    gateway.restart()
    for index in range(2 * MAX_REQUEST_KINDS):
        gateway.updater.traffic.add_request(str(index), True, TIMED_HYPOTHESIS)
    gateway.updater.run_timers()
    gateway.restart()
    assert len(gateway.updater.traffic.list_kinds()) == MAX_REQUEST_KINDS + 1
