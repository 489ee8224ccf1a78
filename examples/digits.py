"""Trains a network, whose parameters are nested dicts and lists, to read handwritten digits.

The 1,797 images come with scikit-learn. They are the test set of "Optical Recognition of Handwritten Digits", by
E. Alpaydin and C. Kaynak, from the UCI Machine Learning Repository.
"""

import argparse
from itertools import pairwise

import numpy as np
from sklearn.datasets import load_digits

from pullback import tree_map, value_and_grad

WIDTHS = (64, 96, 48, 10)
BATCH = 32
RATE = 0.003
DECAY = 1e-4


def initial_params(rng):
    *hidden, output = ({"w": rng.normal(0, np.sqrt(2 / m), (m, n)), "b": np.zeros(n)} for m, n in pairwise(WIDTHS))
    return {"hidden": hidden, "output": output}


def scores(params, images):
    x = images
    for layer in params["hidden"]:
        x = np.maximum(x @ layer["w"] + layer["b"], 0.0)
    return x @ params["output"]["w"] + params["output"]["b"]


def loss(params, images, labels):
    """Cross-entropy, with a penalty on the hidden weights."""
    z = scores(params, images)
    z = z - z.max(axis=1, keepdims=True)
    surprise = np.log(np.exp(z).sum(axis=1)) - z[np.arange(len(labels)), labels]
    return surprise.mean() + DECAY * sum(np.sum(layer["w"] ** 2) for layer in params["hidden"])


def predict(params, images):
    return scores(params, images).argmax(axis=1)


class Adam:
    """The running averages have the structure of the parameters, as each gradient has."""

    def __init__(self, params):
        self.mean = self.square = tree_map(np.zeros_like, params)
        self.steps = 0

    def update(self, params, gradient):
        self.steps += 1
        self.mean = tree_map(lambda m, g: 0.9 * m + 0.1 * g, self.mean, gradient)
        self.square = tree_map(lambda s, g: 0.999 * s + 0.001 * g**2, self.square, gradient)
        rate = RATE * np.sqrt(1 - 0.999**self.steps) / (1 - 0.9**self.steps)
        return tree_map(lambda p, m, s: p - rate * m / (np.sqrt(s) + 1e-8), params, self.mean, self.square)


def train(params, images, labels, epochs, rng):
    """The trained parameters, and the mean loss of each epoch."""
    objective, optimiser, history = value_and_grad(loss), Adam(params), []
    for epoch in range(1, epochs + 1):
        losses = []
        for batch in np.array_split(rng.permutation(len(labels)), len(labels) // BATCH):
            value, gradient = objective(params, images[batch], labels[batch])
            params = optimiser.update(params, gradient)
            losses.append(value)
        history.append(np.mean(losses))
        print(f"epoch {epoch:3d}/{epochs}: loss {history[-1]:.4f}", flush=True)
    return params, history


def plot(path, history, images, labels, guesses):
    from matplotlib.figure import Figure

    figure = Figure(figsize=(10, 4), layout="constrained")
    left, right = figure.subfigures(1, 2)
    left.suptitle("Training loss")
    curve = left.subplots()
    curve.semilogy(range(1, len(history) + 1), history, marker=".")
    curve.set(xlabel="epoch", ylabel="cross-entropy and penalty")
    curve.locator_params(axis="x", integer=True)
    wrong = guesses != labels
    right.suptitle(f"{wrong.sum()} mistakes in {len(labels)} held-out images, shown first")
    for axes, at in zip(right.subplots(3, 5).flat, np.argsort(~wrong, kind="stable"), strict=False):
        axes.imshow(images[at].reshape(8, 8), cmap="gray_r")
        title = f"{labels[at]} read as {guesses[at]}" if wrong[at] else str(labels[at])
        axes.set_title(title, fontsize=10, color="tab:red" if wrong[at] else "black")
        axes.set(xticks=[], yticks=[])
    figure.savefig(path)


def main(argv=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--epochs", type=int, default=30)
    parser.add_argument("--plot", metavar="FILE", help="draw the loss and the mistakes, as in digits.png")
    options = parser.parse_args(argv)
    rng = np.random.default_rng(0)
    pixels, labels = load_digits(return_X_y=True)
    images = pixels / 16
    held_out, training = np.split(rng.permutation(len(labels)), [len(labels) // 4])
    params, history = train(initial_params(rng), images[training], labels[training], options.epochs, rng)
    guesses = predict(params, images[held_out])
    print(f"Accuracy on {len(held_out)} held-out images: {np.mean(guesses == labels[held_out]):.1%}")
    if options.plot:
        plot(options.plot, history, images[held_out], labels[held_out], guesses)


if __name__ == "__main__":
    main()
