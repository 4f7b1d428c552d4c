import hashlib
import json
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import huggingface_hub.constants
import jax
import numpy as np
import pytest
import safetensors.numpy
from PIL import Image
from release.release_c345498 import RECORD
from scipy import special

import compjax as cj
from compjax.front_ends import dinov2
from compjax.front_ends.dinov2 import Dinov2, patch_grid
from compjax.io import pretrained, storage

TOKENS = 12
REVISION = "ed25f3a31f01632728cabb09d1542f84ab7b0056"


def random_weights():
    """Two layers, with a narrow hidden one and few positions, under the reference's names."""
    rng, width, hidden = np.random.default_rng(0), 384, 24
    maps = {f"attention.attention.{x}": (width, width) for x in ("query", "key", "value")}
    maps |= {"attention.output.dense": (width, width), "norm1": (width,), "norm2": (width,)}
    maps |= {"mlp.fc1": (hidden, width), "mlp.fc2": (width, hidden)}
    maps = {f"encoder.layer.{i}.{name}": x for i in range(2) for name, x in maps.items()}
    maps |= {"layernorm": (width,), "embeddings.patch_embeddings.projection": (width, 3, 14, 14)}
    arrays = {"embeddings.cls_token": rng.normal(size=(1, 1, width))}
    arrays["embeddings.position_embeddings"] = rng.normal(size=(1, 26, width))
    for name, shape in maps.items():
        arrays[f"{name}.weight"] = rng.normal(size=shape) / np.sqrt(np.prod(shape[1:]))
        arrays[f"{name}.bias"] = rng.normal(size=shape[0]) / 4
    for i, j in np.ndindex(2, 2):
        arrays[f"encoder.layer.{i}.layer_scale{j + 1}.lambda1"] = rng.normal(size=width)
    return {name: x.astype(np.float32) for name, x in arrays.items()}


WEIGHTS = random_weights()


def stretched(table, count):
    """PyTorch's bicubic interpolation of the first axis, one sample at a time."""
    a, rows = -0.75, []
    for place in (np.arange(count) + 0.5) * len(table) / count - 0.5:
        first, t = divmod(place, 1)
        outer = [a * x * (1 - x) ** 2 for x in (t, 1 - t)]
        inner = [(a + 2) * x**3 - (a + 3) * x**2 + 1 for x in (t, 1 - t)]
        around = table.take(np.arange(-1, 3) + int(first), 0, mode="clip")
        rows.append(np.tensordot([outer[0], *inner, outer[1]], around, 1))
    return np.array(rows)


def network_input(picture, rows, columns):
    size, planes = (14 * columns, 14 * rows), np.moveaxis(picture, -1, 0)
    resized = np.dstack([Image.fromarray(x).resize(size, Image.BICUBIC) for x in planes])
    return (resized - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]


def twin(picture, rows, columns):
    def linear(name, x):
        return x @ WEIGHTS[f"{name}.weight"].reshape(-1, x.shape[1]).T + WEIGHTS[f"{name}.bias"]

    def norm(name, x):
        x = (x - x.mean(1, keepdims=True)) / np.sqrt(x.var(1, keepdims=True) + 1e-6)
        return x * WEIGHTS[f"{name}.weight"] + WEIGHTS[f"{name}.bias"]

    pixels = network_input(picture, rows, columns).transpose(2, 0, 1)
    patches = [pixels[:, 14 * i :, 14 * j :][:, :14, :14] for i, j in np.ndindex(rows, columns)]
    x = linear("embeddings.patch_embeddings.projection", np.reshape(patches, (len(patches), -1)))
    first, *table = WEIGHTS["embeddings.position_embeddings"][0]
    table = stretched(stretched(np.reshape(table, (5, 5, -1)), rows).swapaxes(0, 1), columns)
    x += table.swapaxes(0, 1).reshape(x.shape)
    x = np.vstack([WEIGHTS["embeddings.cls_token"][0] + first, x])
    for at in ("encoder.layer.0.", "encoder.layer.1."):
        qkv = [
            np.hsplit(linear(f"{at}attention.attention.{name}", norm(at + "norm1", x)), 6)
            for name in ("query", "key", "value")
        ]
        heads = [special.softmax(q @ k.T / 8, axis=1) @ v for q, k, v in zip(*qkv, strict=True)]
        attended = linear(at + "attention.output.dense", np.hstack(heads))
        x = x + WEIGHTS[at + "layer_scale1.lambda1"] * attended
        hidden = linear(at + "mlp.fc1", norm(at + "norm2", x))
        fed = linear(at + "mlp.fc2", hidden * special.ndtr(hidden))
        x = x + WEIGHTS[at + "layer_scale2.lambda1"] * fed
    return norm("layernorm", x)[1:].reshape(rows, columns, -1)


def noise(*size):
    return np.random.default_rng(1).random((*size, 3), np.float32)


@pytest.fixture
def folder(tmp_path, monkeypatch):
    safetensors.numpy.save_file(WEIGHTS, tmp_path / "model.safetensors")
    monkeypatch.setenv("COMPJAX_DINOV2", str(tmp_path))
    dinov2._weights.cache_clear()
    return tmp_path


def test_tokens_are_the_twins_and_one_program_serves_every_size(folder, compilations):
    network = Dinov2.pretrained(TOKENS)
    for size, grid in [((301, 397), (3, 4)), ((23, 9), (5, 2))]:
        values, found = network.planes(noise(*size))
        assert (tuple(found), values.dtype) == (grid, np.float32)
        extra = [(0, 64 - grid[0]), (0, 64 - grid[1]), (0, 0)]
        expected = np.pad(twin(noise(*size), *grid), extra, mode="edge")
        np.testing.assert_allclose(values, expected, atol=3e-4)
    assert sum("_transformer" in name for name in compilations) == 1


def test_the_last_of_the_layers_is_the_twins(folder):
    found = Dinov2.pretrained(TOKENS).layers(noise(23, 9))
    assert found.shape == (5, 2, 3, 384)
    np.testing.assert_allclose(found[:, :, -1], twin(noise(23, 9), 5, 2), atol=3e-4)


@pytest.mark.slow
def test_a_first_call_under_jit_vmap_and_grad_is_right_and_leaks_nothing(folder):
    network, picture = Dinov2.pretrained(TOKENS), noise(30, 40)
    step = noise(40, 30).swapaxes(0, 1) / 100
    slopes = jax.jit(jax.vmap(jax.grad(lambda x: network.planes(x)[0][1, 2, 7])))(picture[None])
    change = twin(picture + step, 3, 4) - twin(picture - step, 3, 4)
    assert np.vdot(slopes[0], 2 * step) == pytest.approx(change[1, 2, 7], rel=0.01)
    np.testing.assert_allclose(network.planes(picture)[0][:3, :4], twin(picture, 3, 4), atol=3e-4)


@pytest.mark.parametrize(
    ("size", "tokens", "grid"),
    [
        ((500, 500), 676, (26, 26)),
        ((480, 640), 676, (22, 30)),
        ((10, 3000), 676, (1, 64)),
        ((900, 100), 676, (64, 7)),
        ((1, 1000), 12, (1, 12)),
        ((30, 70), 1, (1, 1)),
    ],
)
def test_the_grid_keeps_the_aspect_within_its_limits(size, tokens, grid):
    assert patch_grid(*size, tokens) == grid


def test_a_file_holds_only_the_checksum_and_other_weights_are_refused(folder):
    cj.save(folder / "network.cjx", network := Dinov2.pretrained(TOKENS))
    tree, arrays, _ = storage._read(folder / "network.cjx")
    assert (set(json.loads(tree)["fields"]), arrays) == ({"tokens", "checksum"}, {})
    assert cj.load(folder / "network.cjx") == network
    safetensors.numpy.save_file({"other": np.zeros(1)}, folder / "model.safetensors")
    with pytest.raises(ValueError, match="not the dinov2 weights that the model was fitted with"):
        network.planes(noise(9, 9))
    with pytest.raises(ValueError, match="other than facebook/dinov2-small"):
        Dinov2.pretrained().planes(noise(9, 9))
    (folder / "model.safetensors").write_text("<html>")
    with pytest.raises(ValueError, match="not a safetensors file"):
        Dinov2.pretrained().planes(noise(9, 9))


def test_bad_settings_are_refused(tmp_path):
    with pytest.raises(ValueError, match="tokens must be from 1 to 4096"):
        Dinov2(tokens=0, checksum="")
    cj.save(tmp_path / "network.cjx", Dinov2(checksum="../elsewhere"))
    with pytest.raises(ValueError, match="checksum is not a SHA-256"):
        cj.load(tmp_path / "network.cjx")
    with pytest.raises(ValueError, match=r"\(row, column, 3\), not \(9, 9\)"):
        Dinov2(checksum="").planes(np.zeros((9, 9)))


def test_missing_weights_come_with_the_way_to_get_them(tmp_path, monkeypatch):
    by_hand = r"copy model\.safetensors from .*facebook/dinov2-small.* set COMPJAX_DINOV2"
    monkeypatch.setenv("COMPJAX_DINOV2", str(tmp_path))
    with pytest.raises(FileNotFoundError, match=f"no such file; {by_hand}"):
        Dinov2.pretrained()
    monkeypatch.delenv("COMPJAX_DINOV2")
    with pytest.raises(pretrained.DownloadError, match=f"with a network, or {by_hand}"):
        Dinov2.pretrained()


@pytest.fixture
def hub_cache(tmp_path, monkeypatch):
    """Puts a file in an offline client's cache, as that of a commit which `main` now names."""
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path))
    pretrained._fetched.cache_clear()
    root = tmp_path / "models--facebook--dinov2-small"

    def add(commit, contents):
        for name, data in (
            (f"snapshots/{commit}/model.safetensors", contents),
            ("refs/main", commit.encode()),
        ):
            (root / name).parent.mkdir(parents=True, exist_ok=True)
            (root / name).write_bytes(data)

    yield add
    pretrained._fetched.cache_clear()


def test_the_cached_revision_is_used_offline_when_main_has_moved_on(hub_cache):
    hub_cache(REVISION, b"released")
    hub_cache("f" * 40, b"newer")
    assert Dinov2.pretrained().checksum == hashlib.sha256(b"released").hexdigest()


def test_a_newer_main_does_not_stand_in_for_the_revision(hub_cache):
    hub_cache("f" * 40, b"newer")
    with pytest.raises(OSError, match=f"cannot download .*/tree/{REVISION}"):
        Dinov2.pretrained()


@pytest.fixture
def hub(hub_cache, monkeypatch):
    """A hub on this machine. It notes each request, and hangs up if it has no `weights`."""

    class Handler(BaseHTTPRequestHandler):
        def answer(self):
            server.asked.append(self.path)
            if server.weights:
                self.send_response(200)
                self.send_header("X-Repo-Commit", REVISION)
                self.send_header("ETag", '"abc"')
                self.send_header("Content-Length", len(server.weights))
                self.end_headers()
                self.wfile.write(server.weights * (self.command == "GET"))

        do_HEAD = do_GET = answer

        def log_message(self, *_):
            pass

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.asked, server.weights = [], None
        url = f"http://127.0.0.1:{server.server_port}/{{repo_id}}/resolve/{{revision}}/{{filename}}"
        monkeypatch.setattr(huggingface_hub.constants, "HUGGINGFACE_CO_URL_TEMPLATE", url)
        monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", False)
        monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_DISABLE_IMPLICIT_TOKEN", True)
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        huggingface_hub.close_session()
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.shutdown()
    huggingface_hub.close_session()


def test_only_the_first_use_downloads_and_it_says_so(hub, tmp_path, capsys):
    hub.weights = bytes(2_000_000)
    assert Dinov2.pretrained().checksum == hashlib.sha256(hub.weights).hexdigest()
    said = f"downloading the weights of facebook/dinov2-small (2 MB) to {tmp_path}\n"
    assert capsys.readouterr().err.startswith(said)
    assert f"/facebook/dinov2-small/resolve/{REVISION}/model.safetensors" in hub.asked
    pretrained._fetched.cache_clear()  # As in a new process.
    hub.asked.clear()
    Dinov2.pretrained()
    assert (hub.asked, capsys.readouterr().err) == ([], "")


def test_a_hub_that_does_not_answer_is_asked_once(hub, capsys):
    for _ in range(2):
        with pytest.raises(pretrained.DownloadError):
            Dinov2.pretrained()
    assert (len(hub.asked), capsys.readouterr().err) == (1, "")


def waves():
    """A picture that is the same on every machine, as a JPEG file is not."""
    row, column = np.indices((211, 349))[..., None] / 20
    return (np.sin(row * column / [3, 5, 7] + row * [1, -2, 3]) / 2 + 0.5).astype(np.float32)


# From Dinov2Model of transformers 5.27, for `network_input(waves(), 20, 33)`: every 64th channel.
REFERENCE = {
    (0, 0): [0.5461, -3.7331, 0.7935, 0.4389, 1.1569, 4.2203],
    (0, 32): [1.1629, -1.7949, 1.3895, -0.0242, 0.7136, 4.3771],
    (7, 12): [1.5933, 3.6081, -0.1066, 0.4718, 0.5724, 3.4642],
    (13, 25): [0.2877, -2.8332, 2.5874, 1.6992, 0.8807, 5.4619],
    (19, 0): [0.0862, -2.1692, 1.0613, 0.6418, 1.922, 4.7877],
    (19, 32): [0.4125, -1.4323, 0.6082, 1.5688, 0.5756, 6.1225],
}


@pytest.mark.slow
def test_the_real_weights_give_the_reference_implementations_tokens(real_weights):
    network = Dinov2.pretrained()
    assert network == RECORD.load("dinov2")  # The weights are those that the release fetched.
    values, grid = network.planes(waves())
    assert tuple(grid) == (20, 33)
    found = [np.asarray(values)[place][::64] for place in REFERENCE]
    np.testing.assert_allclose(found, list(REFERENCE.values()), atol=3e-3)
