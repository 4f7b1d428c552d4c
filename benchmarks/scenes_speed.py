"""How long a parse takes, once compiled."""

import jax
from common import arguments, race, report, timed
from crops import faces
from scipy import ndimage

from compjax import io, models


def main() -> None:
    options = arguments(__doc__)
    key, (train, known) = jax.random.key(0), faces(options.data, "train")
    points = {name: places[:50] for name, places in known.items()}
    model = models.fit_landmarks(key, train[:50], points, progress=False)
    small = next(picture for picture in train[50:] if picture.shape == (192, 192))
    large = io.read_images(options.data / "bsds68").images[0]
    large = ndimage.zoom(large, (480 / large.shape[0], 640 / large.shape[1]), order=1)
    large[100:292, 200:392] = small
    scales = (0.76, 0.87, 1, 1.15, 1.32)
    seconds = race({x.shape: lambda x=x: model.parse(x, scales) for x in (small, large)}, repeats=5)
    report("192x192, five scales: s", seconds[small.shape], "0.3")
    report("480x640, five scales: s", seconds[large.shape], "3")
    posterior, seconds = timed(model.posterior, key, small, progress=False)
    report("192x192, posterior by MCMC, compilation included: s", seconds)
    print(posterior)


if __name__ == "__main__":
    main()
