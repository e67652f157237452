"""Ed25519 key files.

`cryptography` takes 8 MB, so a daemon imports it only to verify its first signature.
"""

import binascii
import hashlib
import os
import re
from contextlib import suppress
from pathlib import Path

from verifier.errors import VerifierError

MAX_KEY_FILE_BYTES = 16 << 10
KEY_BYTES, SIGNATURE_BYTES = 32, 64
_PUBLIC_PEM_PATTERN = re.compile(rb"-----BEGIN PUBLIC KEY-----([^-]*)-----END PUBLIC KEY-----")
_PUBLIC_KEY_PREFIX = bytes.fromhex("302a300506032b6570032100")  # the only DER form in RFC 8410


class KeyFileError(VerifierError):
    pass


class SigningKey:
    """A private key, read from a PKCS #8 PEM file."""

    def __init__(self, path: Path) -> None:
        from cryptography.exceptions import UnsupportedAlgorithm
        from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
        from cryptography.hazmat.primitives.serialization import load_pem_private_key

        pem = _read_key_file(path)
        if b"PUBLIC KEY" in pem:
            raise KeyFileError(f"{path} is a public key: signing needs the private key")
        try:
            key = load_pem_private_key(pem, password=None)
        except TypeError:
            raise KeyFileError(f"{path} has a passphrase, which is not supported") from None
        except (ValueError, UnsupportedAlgorithm):
            key = None
        if not isinstance(key, Ed25519PrivateKey):
            raise KeyFileError(_format_type_error(path, "private"))
        self._key = key
        self.public_key = key.public_key().public_bytes_raw()

    def sign(self, message: bytes) -> bytes:
        return self._key.sign(message)


def generate_key_pair(path: Path) -> Path:
    """Write a new private key to `path` and return the path of its public key."""
    from cryptography.hazmat.primitives import serialization as pem
    from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

    public_path = Path(f"{path}.pub")
    for existing in (path, public_path):
        if os.path.lexists(existing):
            raise KeyFileError(f"{existing} exists, and a key is never overwritten")
    key = Ed25519PrivateKey.generate()
    private = key.private_bytes(pem.Encoding.PEM, pem.PrivateFormat.PKCS8, pem.NoEncryption())
    public = key.public_key().public_bytes(pem.Encoding.PEM, pem.PublicFormat.SubjectPublicKeyInfo)
    for target, content, mode in ((path, private, 0o600), (public_path, public, 0o644)):
        with open(os.open(target, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode), "wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
    return public_path


def load_public_key(path: Path) -> bytes:
    """Return the 32 raw bytes of the key in a SubjectPublicKeyInfo PEM file."""
    pem = _read_key_file(path)
    if b"PRIVATE KEY" in pem:
        raise KeyFileError(f"{path} is a private key: keep it off the gateway; use its .pub file")
    with suppress(binascii.Error):
        der = binascii.a2b_base64(match[1]) if (match := _PUBLIC_PEM_PATTERN.search(pem)) else b""
        if der[:-KEY_BYTES] == _PUBLIC_KEY_PREFIX:
            return der[-KEY_BYTES:]
    raise KeyFileError(_format_type_error(path, "public"))


def is_valid_signature(public_key: bytes, signature: bytes, message: bytes) -> bool:
    from cryptography.exceptions import InvalidSignature
    from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey

    try:
        Ed25519PublicKey.from_public_bytes(public_key).verify(signature, message)
    except InvalidSignature:
        return False
    return True


def compute_fingerprint(public_key: bytes) -> str:
    return hashlib.sha256(public_key).hexdigest()[:16]


def _read_key_file(path: Path) -> bytes:
    try:
        with open(path, "rb") as file:
            return file.read(MAX_KEY_FILE_BYTES)
    except OSError as error:
        raise KeyFileError(f"cannot read the key {path}: {error.strerror}") from None


def _format_type_error(path: Path, key_type: str) -> str:
    return f"{path} is not an Ed25519 {key_type} key in PEM format; see `verifier model keygen`"
