"""Pretrained weights, as safetensors from the model hub or from a folder that the user names."""

import hashlib
import os
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import safetensors
import safetensors.numpy

_FILE = "model.safetensors"


@dataclass(frozen=True)
class Pretrained:
    """Where a network's weights come from. These are constants: no model file names one.

    Attributes:
        name: The front end's name, which is also its extra's.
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
        if find_spec("huggingface_hub") is None:
            raise ValueError(
                f"the {self.name} front end downloads its weights with huggingface_hub: "
                f"pip install 'compjax[{self.name}]', or {self._by_hand()}"
            )
        from huggingface_hub import hf_hub_download

        try:  # For a commit that is in its cache, the client asks the hub nothing.
            return Path(hf_hub_download(self.repository, _FILE, revision=self.revision))
        except Exception as error:  # The hub lets its HTTP client's own errors through.
            raise OSError(
                f"cannot download the weights of {self.repository} ({type(error).__name__}). "
                f"Try again with a network, or {self._by_hand()}"
            ) from error

    def _by_hand(self) -> str:
        return (
            f"copy {_FILE} from https://huggingface.co/{self.repository}/tree/{self.revision} "
            f"into a folder, and set {self.variable} to that folder"
        )


def _sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
