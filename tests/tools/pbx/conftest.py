import pytest

from firmware_bridge.client import Client
from support.bridge_harness import DaemonProcess
from support.environment import read_example_audio
from support.languages import rename_language
from support.models import load_model, shift_thresholds
from support.pbx import YES_NO_GRAMMAR, emulate_vosk_server, run_hook, run_websocket_server

# The value has every character that is special in an AGI command or in the dialplan.
TAGGED_GRAMMAR = r"""#ABNF 1.0;
tag-format <semantics/1.0>;
root $reply;
$reply = no {!{ out.text = 'a"b\\ ${EXTEN}\nHANGUP' }!};
"""


@pytest.fixture(scope="session")
def gateway(tmp_path_factory):
    directory = tmp_path_factory.mktemp("d")
    (directory / "yes_no.gram").write_text(YES_NO_GRAMMAR)
    (directory / "tagged.abnf").write_text(TAGGED_GRAMMAR)
    (directory / "dutch.gram").write_text(YES_NO_GRAMMAR.replace("V1.0", "V1.0 UTF-8 nl"))
    options = (f"--grammar={path.stem}={path}" for path in directory.iterdir())
    # The second language is a copy of `en` that accepts nothing.
    model_path = tmp_path_factory.mktemp("model") / "nl.uvm"
    rename_language(shift_thresholds(load_model(), 12_000), "nl").save(model_path)
    with DaemonProcess(*options, "--model=en", f"--model={model_path}") as daemon:
        # On a loaded machine, a first use can take longer to compile than a hook waits.
        for name in ("boolean", "digits", "digits?length=1"):
            with Client(daemon.address, f"builtin:{name}", timeout=120) as client:
                client.check(read_example_audio("yes"), "yes")
        yield daemon.address


@pytest.fixture(scope="session")
def upstream():
    with run_websocket_server(emulate_vosk_server) as url:
        yield url


@pytest.fixture(scope="session")
def engine(gateway, tmp_path_factory):
    with run_hook(
        "aeap", "--gateway", gateway, "--jobs", 1, "--prompts", tmp_path_factory.getbasetemp()
    ) as url:
        yield url


@pytest.fixture(scope="session")
def proxy(gateway, upstream):
    with run_hook("vosk-proxy", "--gateway", gateway, "--upstream", upstream) as url:
        yield url
