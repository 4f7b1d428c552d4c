"""Few-shot MNIST beside an RBF SVM, and the thesis's protocol of 50 half splits."""

import jax
import numpy as np
from common import arguments, report, timed
from crops import face_parts
from sklearn.svm import SVC

from compjax import models

KEY = jax.random.key(0)


def main() -> None:
    options = arguments(__doc__)
    mnist = dict(np.load(options.data / "mnist.npz"))
    x, y, test, truth = (mnist[name] for name in ("x_train", "y_train", "x_test", "y_test"))
    for each, target in ((1, "0.72"), (10, "0.91"), (100, "0.97")):
        first = np.concatenate([np.flatnonzero(y == digit)[:each] for digit in range(10)])
        model, training = timed(models.fit_classifier, KEY, x[first], y[first], progress=False)
        probabilities, seconds = timed(model.predict_proba, test)
        report(f"{each} a class: accuracy", np.mean(probabilities.argmax(axis=1) == truth), target)
        report(f"{each} a class: mean stated probability", probabilities.max(axis=1).mean())
        report(f"{each} a class: training, s", training, "300")
        report(f"{each} a class: 10,000 digits, s", seconds, "120")
        svm = SVC(C=10).fit(x[first].reshape(len(first), -1), y[first])
        report(f"{each} a class: RBF SVM", svm.score(test.reshape(len(test), -1), truth))

    eyes = [
        face_parts(options.data, "train", part, (15, 23), 24)[:300] for part in ("eye_l", "eye_r")
    ]
    for name, images, labels, shape in (
        ("left and right eyes", np.concatenate(eyes), ["left"] * 300 + ["right"] * 300, (13, 20)),
        ("digits", x[:1000], y[:1000], (22, 22)),
    ):
        accuracies, seconds = timed(
            models.half_splits, KEY, images, labels, n_templates=8, shape=shape, progress=False
        )
        report(f"half splits, {name}: balanced accuracy", accuracies.mean())
        report(f"half splits, {name}: its standard deviation", accuracies.std())
        report(f"half splits, {name}: s", seconds)


if __name__ == "__main__":
    main()
