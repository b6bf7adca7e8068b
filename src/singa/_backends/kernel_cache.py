"""Compiled kernels on disk. An entry is its code behind a checksum, and appears all at once."""

import warnings
from collections.abc import Callable
from contextlib import suppress
from hashlib import sha256

from singa._core import settings
from singa._core.files import replacing


class KernelCache:
    def __init__(self) -> None:
        self.compiled = 0  # how many kernels this process has had to build
        self._warned = False

    def fetch(self, key: str, build: Callable[[], bytes]) -> bytes:
        """The code stored under `key`, which must cover all that the code depends on."""
        path = settings.cache_dir() / "kernels" / sha256(key.encode()).hexdigest()[:40]
        with suppress(OSError):
            entry = path.read_bytes()
            if entry[:32] == _checksum(key, entry[32:]):
                return entry[32:]
        code = build()
        self.compiled += 1
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            with replacing(path, durable=False) as file:
                file.write(_checksum(key, code) + code)
        except OSError as error:
            if not self._warned:
                self._warned = True
                warnings.warn(
                    f"Cannot keep compiled kernels in {path.parent} ({error.strerror}), so each "
                    "run compiles them again. Set SINGA_CACHE_DIR to a writable folder.",
                    stacklevel=1,
                )
        return code


def _checksum(key: str, code: bytes) -> bytes:
    return sha256(key.encode() + code).digest()


kernel_cache = KernelCache()
