import hashlib
import struct
import subprocess

import pytest

from firmware_bridge.update import keys, signature
from support.environment import require_programs
from support.update import build_small_model, create_key
from verifier.errors import VerifierError


def test_private_key_has_mode_600_and_is_never_overwritten(tmp_path):
    key = create_key(tmp_path / "ops.key")
    assert (tmp_path / "ops.key").stat().st_mode & 0o777 == 0o600
    assert keys.load_public_key(tmp_path / "ops.key.pub") == key.public_key
    with pytest.raises(VerifierError, match="never overwritten"):
        keys.generate_key_pair(tmp_path / "ops.key")
    assert keys.SigningKey(tmp_path / "ops.key").public_key == key.public_key


@pytest.mark.parametrize(
    ("load", "name", "message"),
    [
        (keys.SigningKey, "key.pub", "is a public key"),
        (keys.load_public_key, "key", "is a private key"),
        (keys.SigningKey, "junk", "not an Ed25519 private key"),
        (keys.load_public_key, "junk", "not an Ed25519 public key"),
        (keys.load_public_key, "absent", "No such file"),
    ],
)
def test_key_loading_reports_invalid_file(tmp_path, load, name, message):
    create_key(tmp_path / "key")
    (tmp_path / "junk").write_bytes(b"\xff" * 50)
    with pytest.raises(VerifierError, match=message):
        load(tmp_path / name)


def test_keys_and_signatures_interoperate_with_openssl(tmp_path):
    require_programs("openssl")

    def run_openssl(arguments):
        subprocess.run(
            ["openssl", *arguments.split()], cwd=tmp_path, check=True, capture_output=True
        )

    run_openssl("genpkey -algorithm ed25519 -out key")
    run_openssl("pkey -in key -pubout -out key.pub")
    sections = build_small_model().sections
    section = signature.sign_sections(sections, keys.SigningKey(tmp_path / "key"), version=7)[
        "signature"
    ]
    assert section[:41] == keys.load_public_key(tmp_path / "key.pub") + bytes([7, *[0] * 8])
    table = b"UVMODEL\0" + struct.pack("<HH", 1, len(sections))
    for name, data in sorted(sections.items()):
        table += struct.pack("<16sI", name.encode(), len(data)) + hashlib.sha256(data).digest()
    (tmp_path / "text").write_bytes(b"UV-MODEL-1\0" + hashlib.sha256(table).digest() + section[:41])
    (tmp_path / "proof").write_bytes(section[41:])
    run_openssl("pkeyutl -verify -pubin -inkey key.pub -rawin -in text -sigfile proof")

    pem = (tmp_path / "key.pub").read_bytes()
    (tmp_path / "edited.pub").write_bytes(b"\xef\xbb\xbf# ops\r\n" + pem.replace(b"\n", b"\r\n"))
    assert keys.load_public_key(tmp_path / "edited.pub") == section[:32]
    for algorithm in ("x25519", "ed448"):
        run_openssl(f"genpkey -algorithm {algorithm} -out other")
        run_openssl("pkey -in other -pubout -out other.pub")
        with pytest.raises(VerifierError, match="not an Ed25519 public key"):
            keys.load_public_key(tmp_path / "other.pub")

    run_openssl("genpkey -algorithm ed25519 -aes256 -pass pass:word -out locked")
    with pytest.raises(VerifierError, match="passphrase"):
        keys.SigningKey(tmp_path / "locked")
