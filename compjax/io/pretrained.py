"""Pretrained weights, as safetensors from the model hub or from a folder that the user names."""

import functools
import hashlib
import os
import sys
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import safetensors
import safetensors.numpy

_FILE = "model.safetensors"


class DownloadError(OSError):
    """The weights are not cached, and the hub cannot give them. A wrong folder is another error."""


@dataclass(frozen=True)
class Pretrained:
    """Where a network's weights come from. These are constants: no model file names one.

    Attributes:
        name: The front end's name.
        repository: Its name on the model hub.
        revision: The commit to fetch. A branch would move, and stored models refuse other weights.
    """

    name: str
    repository: str
    revision: str

    @property
    def variable(self) -> str:
        """The environment variable that may name a folder with the weights."""
        return f"COMPJAX_{self.name.upper()}"

    def checksum(self) -> str:
        """The SHA-256 of the weights' file, which is downloaded if need be."""
        return _sha256(self._path())

    def read(self, checksum: str) -> dict[str, np.ndarray]:
        """The arrays by name, from a file that must have this SHA-256."""
        path = self._path()
        if (found := _sha256(path)) != checksum:
            raise ValueError(
                f"{path}: not the {self.name} weights that the model was fitted with: their "
                f"SHA-256 is {checksum[:12]}..., and this file's is {found[:12]}... Set "
                f"{self.variable} to a folder with the right {_FILE}, or fit the model again"
            )
        try:
            return safetensors.numpy.load_file(path)
        except safetensors.SafetensorError as error:
            raise ValueError(f"{path}: cut off, or not a safetensors file ({error})") from error

    def _path(self) -> Path:
        if not (folder := os.environ.get(self.variable)):
            return self._from_hub()
        path = Path(folder).expanduser() / _FILE
        if not path.is_file():
            raise FileNotFoundError(f"{path}: no such file; {self._by_hand()}")
        return path

    def _from_hub(self) -> Path:
        found = _fetched(self)
        if isinstance(found, Exception):
            raise DownloadError(
                f"cannot download the weights of {self.repository} ({type(found).__name__}). "
                f"Start again with a network, or {self._by_hand()}"
            ) from found
        return found

    def _by_hand(self) -> str:
        return (
            f"copy {_FILE} from https://huggingface.co/{self.repository}/tree/{self.revision} "
            f"into a folder, and set {self.variable} to that folder"
        )


@functools.cache
def _fetched(source: Pretrained) -> Path | Exception:
    """The weights' file in the hub's cache, or why there is none. A process tries only once."""
    import huggingface_hub as hub

    file, revision = (source.repository, _FILE), source.revision
    if isinstance(cached := hub.try_to_load_from_cache(*file, revision=revision), str):
        return Path(cached)
    try:
        # Asked first, since with no network a download would go on retrying.
        url = hub.hf_hub_url(*file, revision=revision)
        size = hub.get_hf_file_metadata(url, timeout=hub.constants.HF_HUB_ETAG_TIMEOUT).size
        what = f"the weights of {source.repository}" + (f" ({size / 1e6:.0f} MB)" if size else "")
        print(f"downloading {what} to {hub.constants.HF_HUB_CACHE}", file=sys.stderr)
        return Path(hub.hf_hub_download(*file, revision=revision))
    except Exception as error:  # The hub lets its HTTP client's own errors through.
        return error


def _sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
