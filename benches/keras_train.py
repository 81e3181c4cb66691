"""Times Keras on the job of `gonogo train GOOD_DIR --size 128`: the same network, loss, batches and number of steps.

    keras_train.py GOOD_DIR

Needs tensorflow-cpu. Its SSIM is written as cheaply as TensorFlow allows, and nothing is validated, scored or saved.
"""

import sys
import time
from pathlib import Path

import keras
import numpy as np
import tensorflow as tf
from PIL import Image


def loss(x, y):
    def mean(tiles):
        tiles = tf.pad(tiles, [[0, 0], [3, 3], [3, 3], [0, 0]], "SYMMETRIC")
        return tf.nn.avg_pool2d(tf.nn.avg_pool2d(tiles, (7, 1), 1, "VALID"), (1, 7), 1, "VALID")

    mx, my = mean(x), mean(y)
    squares, product = mx * mx + my * my, mx * my
    above = (2 * product + 1e-4) * (2 * (mean(x * y) - product) + 9e-4)
    below = (squares + 1e-4) * (mean(x * x + y * y) - squares + 9e-4)
    return 0.84 * (1 - tf.reduce_mean(above / below)) + 0.16 * tf.reduce_mean((x - y) ** 2)


def network():
    down, up = keras.layers.Conv2D, keras.layers.Conv2DTranspose
    steps = [(down, 32 << n, 4, 2) for n in range(4)] + [(down, 32, 3, 1), (up, 256, 3, 1)] + [(up, 128 >> n, 4, 2) for n in range(3)]
    layers = [keras.Input((64, 64, 3))]
    for kind, channels, taps, stride in steps:
        layers += [kind(channels, taps, stride, "same", use_bias=False), keras.layers.BatchNormalization(), keras.layers.ELU()]
    return keras.Sequential([*layers, up(3, 4, 2, "same", activation="sigmoid")])


def main():
    start = time.perf_counter()
    paths = [path for n, path in enumerate(sorted(Path(sys.argv[1]).iterdir())) if n % 5]
    images = np.float32([np.asarray(Image.open(path).convert("RGB").resize((128, 128), Image.LANCZOS)) for path in paths]) / 255
    tiles = np.concatenate([images[:, y : y + 64, x : x + 64] for y in (0, 64) for x in (0, 64)])
    kept = (np.random.rand(len(tiles), 8, 8, 1) > 0.25).repeat(8, 1).repeat(8, 2)
    model = network()
    model.compile(keras.optimizers.AdamW(1e-3, 1e-4), loss)
    model.fit(tiles * kept, tiles, batch_size=16, epochs=20, verbose=0)
    print(f"{model.optimizer.iterations.numpy()} steps in {time.perf_counter() - start:.0f} s")


if __name__ == "__main__":
    main()
