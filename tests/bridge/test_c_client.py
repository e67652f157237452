"""The C client, compiled for several targets, alone and against the daemon."""

import random
import shlex
import signal
import subprocess
from pathlib import Path

import pytest

from firmware_bridge.daemon.config import DaemonConfig
from firmware_bridge.protocol import encodings
from support.bridge import EXAMPLE_FRAMES, GRAMMAR_PATH, make_varied_trials, quantise_g711
from support.bridge_harness import (
    C_CORE_SOURCES,
    C_POSIX_SOURCE,
    REPLAY_SOURCES,
    STRICT_C_FLAGS,
    DaemonProcess,
    ReplayTrial,
    compile_c,
    format_c_verdict,
    open_serial_pair,
    run_replay,
)
from support.c_footprint import measure_c_footprint
from support.environment import (
    REPOSITORY_ROOT,
    read_example_audio,
    require_condition,
    require_programs,
    run_cli,
)
from support.line_simulator import BitErrors, ByteErrors, LineSimulation, load_c_client
from support.soak import build_soak_cases, run_soak
from verifier import Grammar, Hypothesis, Verifier

TEST_DIRECTORY = REPOSITORY_ROOT / "tests/bridge"
SANITIZERS = ["-g", "-O1", "-fsanitize=address,undefined", "-fno-sanitize-recover=all"]
# Target: (compiler, flags, emulator).
TARGETS = {
    "sanitized": ("clang", SANITIZERS, []),
    "big-endian": ("mips-linux-gnu-gcc", ["-static"], ["qemu-mips"]),
}


def require_toolchain(directory, compiler, flags, runner=(), source="int main(void) { return 0; }"):
    """Skip unless `source` compiles and links: a compiler may lack its C library or runtimes."""
    require_programs(compiler, *runner)
    (directory / "probe.c").write_text(f"#include <stdio.h>\n{source}\n")
    command = [compiler, "probe.c", *flags, "-o", "probe"]
    process = subprocess.run(command, cwd=directory, capture_output=True)
    (directory / "probe.c").unlink()
    require_condition(process.returncode == 0, f"libraries for {compiler} {shlex.join(flags)}")


@pytest.fixture(scope="module")
def daemon():
    options = "--grammar", f"call={GRAMMAR_PATH}", "--serial"
    with open_serial_pair() as ports, DaemonProcess(*options, ports[1]) as process:
        process.serial_port = ports[0]
        yield process


@pytest.fixture(scope="module")
def local_verifier():
    return Verifier(None, GRAMMAR_PATH)


@pytest.fixture(params=TARGETS)
def build_program(request, tmp_path):
    compiler, flags, runner = TARGETS[request.param]
    require_toolchain(tmp_path, compiler, flags, runner)

    def build_program(sources):
        options = [*STRICT_C_FLAGS, *flags, f"-I{tmp_path}"]
        return [*runner, compile_c(sources, tmp_path / "program", *options, compiler=compiler)]

    return build_program


def test_c_unit_tests_pass(build_program, tmp_path):
    with open(tmp_path / "frames.h", "w") as header:
        for name, (_, frame) in EXAMPLE_FRAMES.items():
            literal = "".join(f"\\x{byte:02x}" for byte in frame)
            header.write(f'#define {name} "{literal}"\n')
    command = build_program([TEST_DIRECTORY / "c/client_test.c", *C_CORE_SOURCES])
    assert subprocess.check_output(command) == b"passed\n"


@pytest.mark.slow
def test_c_verdicts_match_local_verdicts(build_program, daemon, local_verifier):
    player, trials = build_program(REPLAY_SOURCES), make_varied_trials()
    # Comments make it span several chunks.
    uploaded = Grammar.parse(GRAMMAR_PATH.read_text() + "// padding\n" * 200)
    expected = [("VFY_OK", format_c_verdict(local_verifier.check(*trial))) for trial in trials]
    for address, grammar in ((daemon.address, "call"), (daemon.serial_port, uploaded)):
        results = run_replay([*player, address], trials, grammar)
        assert [(result.status, result.verdict) for result in results] == expected
    [unknown] = run_replay([*player, daemon.address], trials[:1], "other")
    assert (unknown.status, unknown.verdict) == ("VFY_UNKNOWN_GRAMMAR", "0 0 0 0 0 0 0 0||||")


def test_core_fits_cortex_m0(tmp_path):
    require_programs("arm-none-eabi-gcc", "arm-none-eabi-size")
    size = measure_c_footprint(tmp_path)
    assert 1000 < size["code"] <= 4096
    assert 100 < size["stack"] <= 1536 - size["state"]


@pytest.mark.slow
def test_fuzz_harness_runs(tmp_path):
    entry_point = "int LLVMFuzzerTestOneInput(const char *data, size_t size) { return 0; }"
    sources = [TEST_DIRECTORY / "fuzz/client_fuzz.c", *C_CORE_SOURCES]
    flags = [*SANITIZERS, "-fsanitize=fuzzer"]
    require_toolchain(tmp_path, "clang", flags, source=entry_point)
    fuzzer = compile_c(sources, tmp_path / "fuzzer", *flags, compiler="clang")
    assert subprocess.run([fuzzer, "-runs=5000", "-seed=1"], cwd=tmp_path).returncode == 0


@pytest.mark.slow
def test_pocketsphinx_example_builds_from_exported_sources(daemon, tmp_path):
    require_programs("cc", "pkg-config")
    query = ["pkg-config", "--cflags", "--libs", "pocketsphinx"]
    sphinx = subprocess.run(query, capture_output=True, text=True)
    require_condition(sphinx.returncode == 0, "libpocketsphinx-dev")
    require_condition(Path("/usr/share/pocketsphinx/model/en-us").is_dir(), "pocketsphinx-en-us")
    assert run_cli("export-c", tmp_path).returncode == 0
    sources = [REPOSITORY_ROOT / "examples/pocketsphinx_call.c", *tmp_path.glob("*.c")]
    command = ["cc", "-Wall", "-Werror", f"-I{tmp_path}", *sources, "-o", tmp_path / "call"]
    subprocess.run([*command, *shlex.split(sphinx.stdout)], check=True)

    def run_call(address, name):
        ulaw = encodings.encode_samples(quantise_g711(read_example_audio(name)))[1]
        result = subprocess.run([tmp_path / "call", address, GRAMMAR_PATH], input=ulaw, stdout=-1)
        return result.returncode, result.stdout.decode()

    exit_code, output = run_call(daemon.address, "yes")
    assert (exit_code, output.startswith('"yes": accept (VFY_MATCH')) == (0, True)
    assert run_call(daemon.serial_port, "yes") == (0, output)
    assert run_call(daemon.address, "noise")[0] == 1


def test_export_c_preserves_modified_files(tmp_path):
    (tmp_path / "verifier.h").write_text("edited")
    assert run_cli("export-c", tmp_path).returncode == 2
    assert (tmp_path / "verifier.h").read_text() == "edited"


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    require_programs("cc")
    return load_c_client(tmp_path_factory.mktemp("c"), C_POSIX_SOURCE)


@pytest.mark.parametrize("use_serial", [False, True])
@pytest.mark.slow
def test_daemon_kill_never_accepts_and_next_call_succeeds(library, use_serial):
    ffi, c = library
    posix, port, link, channel, verdict = (
        ffi.new(f"vfy_{name} *") for name in ("posix", "port", "link", "channel", "verdict")
    )
    text, resend = ffi.new("char[]", b"yes"), ffi.new("char[]", 2048)
    samples = read_example_audio("yes")
    hypothesis = ffi.new("vfy_hypothesis *", {"text": text})

    def run_call(interruption, timeout_ms):
        c.vfy_begin(channel, c.VFY_PCM16)
        c.vfy_feed(channel, samples[:800].tobytes(), 800)
        interruption()
        c.vfy_feed(channel, samples[800:].tobytes(), len(samples) - 800)
        return c.vfy_verify(channel, hypothesis, verdict, timeout_ms), verdict.accept

    with open_serial_pair() as ports, DaemonProcess("--serial", ports[1]) as daemon:
        address = ports[0] if use_serial else daemon.address
        assert c.vfy_posix_open(posix, address.encode(), port) == 0
        c.vfy_link_init(link, port)
        c.vfy_channel_open(channel, link, 0, resend, len(resend))
        assert c.vfy_connect(link, 30_000) == c.VFY_OK
        assert run_call(lambda: None, 30_000) == (c.VFY_OK, 1)
        assert run_call(lambda: daemon.stop(signal.SIGKILL), 100) == (c.VFY_TIMEOUT, 0)
        daemon.start()
        assert run_call(lambda: None, 30_000) == (c.VFY_OK, 1)
        c.vfy_posix_close(posix)


@pytest.fixture
def run_faulty_line(library, local_verifier):
    audio = [quantise_g711(read_example_audio(name)) for name in ("yes", "no", "seven")]
    trials = [ReplayTrial(samples, Hypothesis(text)) for samples in audio for text in ("yes", "no")]
    cases = build_soak_cases(trials, local_verifier)

    def simulate_calls(baud, injector_type, error_rates, **options):
        rng = random.Random(1)
        simulation = LineSimulation(library, DaemonConfig(grammars=(("menu", GRAMMAR_PATH),)), baud)
        for wire, rate in zip((simulation.uplink, simulation.downlink), error_rates, strict=True):
            wire.inject_errors = injector_type(rng, rate)
        counts = run_soak(simulation, cases, rng, **options)
        simulation.gateway.close()
        return counts, simulation.gateway.get_status()

    return simulate_calls


@pytest.mark.slow
def test_corrupted_line_gives_correct_verdicts_or_explicit_failures(run_faulty_line):
    options = {"utterance_count": 600, "channel_count": 4, "reboot_probability": 2e-3}
    counts, metrics = run_faulty_line(921_600, ByteErrors, (5e-4, 5e-3), **options)
    assert counts.keys() <= {"same", "VFY_AUDIO_LOST", "VFY_TIMEOUT"}
    assert 400 < counts["same"] < 600
    assert metrics["streams"] <= 4
    assert metrics["link_errors"]["damaged_frames"] > 100


@pytest.mark.slow
def test_resend_buffer_repairs_bit_errors(run_faulty_line):
    line = 115_200, BitErrors, (1e-5, 1e-5)
    assert run_faulty_line(*line, utterance_count=300, resend_bytes=4096)[0] == {"same": 300}
    assert run_faulty_line(*line, utterance_count=50, resend_bytes=0)[0]["VFY_AUDIO_LOST"] > 10
