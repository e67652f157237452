"""Each language's slots and flashing, on a gateway with several models."""

import shutil
from contextlib import contextmanager, nullcontext
from functools import cache

import pytest

from firmware_bridge.daemon.config import DaemonConfig
from firmware_bridge.update.messages import UpdateOption, UpdateRejectedError
from support.bridge_harness import DaemonProcess
from support.environment import REPOSITORY_ROOT, require_programs, run_cli
from support.fake_client import open_gateway
from support.languages import rename_language
from support.line_simulator import load_c_client
from support.update import build_small_model, create_key, sign_model
from support.update_simulator import C_UPDATE_SOURCE, UpdateSimulation
from verifier_tools.deployment.gateway_update import GatewayUpdater, UpdatePackage

OK, REJECTED = "VFY_OK", "VFY_UPDATE_REJECTED"


@cache
def build_model(language, offset=0):
    return rename_language(build_small_model(offset), language)


def list_identities(**offsets):
    return {tag: build_model(tag, offset).identity for tag, offset in offsets.items()}


def list_served(status):
    return {tag: fields["model"] for tag, fields in status["languages"].items()}


@pytest.fixture
def key(tmp_path):
    return create_key(tmp_path / "key")


@pytest.fixture
def create_options(tmp_path, key):
    def create_for_languages(*languages):
        for language in languages:
            build_model(language).save(tmp_path / f"{language}.uvm")
        model, *others = (tmp_path / f"{language}.uvm" for language in languages)
        paths = {"state_directory": tmp_path / "state", "trusted_keys": (tmp_path / "key.pub",)}
        return {"model": model, "additional_models": tuple(others), **paths}

    return create_for_languages


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    require_programs("cc")
    return load_c_client(tmp_path_factory.mktemp("c"), C_UPDATE_SOURCE)


@pytest.fixture
def start_gateway(library, create_options):
    """The Python sender then works through `vfy_update_forward`, as it does through the relay."""

    @contextmanager
    def start_for_languages(*languages):
        simulation = UpdateSimulation(library, DaemonConfig(**create_options(*languages)), False)
        try:
            yield simulation
        finally:
            simulation.gateway.close()

    return start_for_languages


def create_sender(gateway, key):
    return GatewayUpdater(lambda: nullcontext(gateway), key)


def flash_model(gateway, key, model, options=UpdateOption.NONE):
    create_sender(gateway, key).flash_package(UpdatePackage.from_model(model, key, options))


def test_trials_and_rollbacks_are_independent(start_gateway, key):
    with start_gateway("en", "es") as gateway:
        flash_model(gateway, key, build_model("es", 1), UpdateOption.HOLD)
        flash_model(gateway, key, build_model("en", 2), UpdateOption.HOLD)
        assert list_served(gateway.get_status()) == list_identities(en=2, es=1)
        with pytest.raises(UpdateRejectedError, match="languages en, es: pass --language"):
            create_sender(gateway, key).confirm_trial()
        create_sender(gateway, key).confirm_trial("es-MX")
        create_sender(gateway, key).roll_back()  # selects the only trial
        assert list_served(gateway.get_status()) == list_identities(en=0, es=1)
        with pytest.raises(UpdateRejectedError, match="pass --language"):
            create_sender(gateway, key).roll_back()
        create_sender(gateway, key).roll_back("ES")
        assert list_served(gateway.get_status()) == list_identities(en=0, es=0)


def test_other_language_never_replaces_model(start_gateway, key):
    with start_gateway("en", "es") as gateway:
        with pytest.raises(UpdateRejectedError, match="'fr', the models' 'en' and 'es'"):
            flash_model(gateway, key, build_model("fr"), UpdateOption.FORCE)
        gateway.start_install(sign_model(build_model("es", 1), key).to_bytes())
        gateway._package.force = 1
        assert gateway.wait_for_result() == REJECTED
        assert "language 'es', and cannot replace the model for 'en'" in gateway.get_error()
        assert list_served(gateway.get_status()) == list_identities(en=0, es=0)


def test_sole_model_is_not_rolled_back_for_other_language(start_gateway, key):
    with start_gateway("en") as gateway:
        flash_model(gateway, key, build_model("en", 1))
        with pytest.raises(UpdateRejectedError, match="'es', the model's 'en'"):
            create_sender(gateway, key).roll_back("es")
        gateway.library.vfy_updater_set_language(gateway.updater, b"es")
        assert gateway.run_command("rollback", key) == REJECTED
        assert "'es', the model's 'en'" in gateway.get_error()
        assert list_served(gateway.gateway.get_status()) == list_identities(en=1)


def test_c_updater_selects_language(start_gateway, key):
    with start_gateway("en", "es") as gateway:
        gateway.library.vfy_updater_set_language(gateway.updater, b"es-Latn-419")
        assert gateway.install_package(sign_model(build_model("es", 1), key).to_bytes()) == OK
        assert gateway.get_status()["update"]["trial"] == build_model("es", 1).identity
        assert gateway.run_command("confirm") == OK
        assert list_served(gateway.get_status()) == list_identities(en=0, es=1)
        assert gateway.run_command("rollback", key) == OK
        assert list_served(gateway.get_status()) == list_identities(en=0, es=0)


def test_flashed_models_survive_changes_of_model_options(start_gateway, key):
    with start_gateway("en") as gateway:
        flash_model(gateway, key, build_model("en", 1))
    with start_gateway("es", "en") as gateway:
        flash_model(gateway, key, build_model("es", 2))
    for offsets in ({"en": 1, "es": 2}, {"fr": 0, "es": 2}, {"es": 2}, {"en": 1}, {"fr": 0}):
        with start_gateway(*offsets) as gateway:
            assert list_served(gateway.get_status()) == list_identities(**offsets)


def test_released_state_directory_opens_beside_new_language(create_options, tmp_path):
    shutil.copytree(REPOSITORY_ROOT / "tests/fixtures/format-1/state", tmp_path / "state")
    with open_gateway(**create_options("en")) as gateway:
        expected = gateway.get_status()
    with open_gateway(**create_options("es", "en")) as gateway:
        status = gateway.get_status("en")
    assert expected["update"]["slot"] == "b"
    assert (status["model"], status["update"]) == (expected["model"], expected["update"])


def test_corrupt_slot_affects_only_one_language(start_gateway, key, tmp_path):
    with start_gateway("en", "es") as gateway:
        flash_model(gateway, key, build_model("es", 1))
    (tmp_path / "state/language-es/slot-a.uvm").write_bytes(b"corrupt")
    with start_gateway("en", "es") as gateway:
        assert list_served(gateway.get_status()) == list_identities(en=0) | {"es": None}
        flash_model(gateway, key, build_model("es", 2))
        assert list_served(gateway.get_status()) == list_identities(en=0, es=2)


def test_flash_command_selects_language(create_options, tmp_path):
    create_options("en", "es")
    build_model("es", 1).save(tmp_path / "new.uvm")
    options = [f"--model={tmp_path}/{language}.uvm" for language in ("en", "es")]
    options += ["--state", tmp_path / "state", "--trust", tmp_path / "key.pub"]
    with DaemonProcess(*options) as daemon:
        command = "flash", "--gateway", daemon.address, "--key", tmp_path / "key"
        assert run_cli(*command, tmp_path / "new.uvm", "--language=en").returncode == 2
        assert run_cli(*command, tmp_path / "new.uvm").returncode == 0
        assert list_served(daemon.get_status()) == list_identities(en=0, es=1)
        assert run_cli(*command, "--rollback", "--language=es").returncode == 0
        assert list_served(daemon.get_status()) == list_identities(en=0, es=0)
