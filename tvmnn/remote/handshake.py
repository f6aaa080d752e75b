"""The lines that precede TVM's protocol: the server's version and, on a port, each side's proof of the secret."""

import hmac
import secrets
import socket

from tvmnn.runtime import program
from tvmnn.support.errors import BackendUnavailableError
from tvmnn.support.settings import VERSION

#: Both ends must agree on all three. The last is the version of the requests in service.py.
VERSIONS = f"{VERSION}/{program.FORMAT_VERSION}/2"

_BANNER_PREFIX = b"tvmnn-rpc "
_MAX_PREAMBLE_BYTES = 1 << 16


def format_banner() -> bytes:
    return b"\n" + _BANNER_PREFIX + VERSIONS.encode() + b"\n"


def read_banner(stream: socket.socket, name: str) -> None:
    """Checks the server's versions, skipping any output of a login script."""
    remaining_bytes = _MAX_PREAMBLE_BYTES
    while not (line := _read_line(stream, remaining_bytes)).startswith(_BANNER_PREFIX):
        if (remaining_bytes := remaining_bytes - len(line) - 1) <= 0:
            raise BackendUnavailableError(f"{name} is not a tvmnn server")
    if (versions := line.removeprefix(_BANNER_PREFIX).decode(errors="replace")) != VERSIONS:
        mismatch = f"{name} runs tvmnn {versions[:40]!r} and this is {VERSIONS!r}"
        raise BackendUnavailableError(f"version mismatch: {mismatch}; install the same release on both")


def authenticate_client(stream: socket.socket, secret: bytes) -> bool:
    """The server's side. The secret is never transmitted, and a proof is valid for one connection."""
    challenge = secrets.token_hex(32).encode()
    stream.sendall(format_banner() + challenge + b"\n")
    counter_challenge, _, proof = _read_line(stream).partition(b" ")
    is_authenticated = hmac.compare_digest(proof, _compute_proof(secret, b"client", challenge, counter_challenge))
    reply = _compute_proof(secret, b"server", challenge, counter_challenge) if is_authenticated else b"refused"
    stream.sendall(reply + b"\n")
    return is_authenticated


def authenticate_server(stream: socket.socket, secret: bytes) -> bool:
    """The client's side, after the banner. Returns whether the server has the same secret."""
    challenges = _read_line(stream), secrets.token_hex(32).encode()
    stream.sendall(challenges[1] + b" " + _compute_proof(secret, b"client", *challenges) + b"\n")
    return hmac.compare_digest(_read_line(stream), _compute_proof(secret, b"server", *challenges))


def _compute_proof(secret: bytes, *fields: bytes) -> bytes:
    return hmac.new(secret, b" ".join(fields), "sha256").hexdigest().encode()


def _read_line(stream: socket.socket, max_length: int = 256) -> bytes:
    """Reads one byte at a time, because the data after the line belongs to another reader."""
    line = bytearray()
    while len(line) < max_length and (byte := stream.recv(1)) != b"\n":
        if not byte:
            raise ConnectionResetError
        line += byte
    return bytes(line)
