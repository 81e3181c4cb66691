"""Times gonogo and what a user would run instead, in turn, on the same images and threads. Prints a Markdown table.

    peers.py IMAGE_DIR RECIPE[=OTHER.onnx]... [--threads N] [--rounds N] [--gonogo BINARY]

A peer is OpenCV around ONNX Runtime or OpenVINO in 32-bit floats, on the recipe's own model or on OTHER.onnx. For an
autoencoder, Pillow with ONNX Runtime and scikit-image is timed too. Latency is one frame at a time on all the threads,
from encoded bytes to the score. For frames a second, a peer gets one single-threaded process for each thread.
Each figure is the best of the rounds.
"""

import argparse
import io
import json
import multiprocessing
import os
import subprocess
import time
import tomllib
from pathlib import Path

import cv2
import numpy as np

SECONDS = 3


def engine(name, model, threads):
    """The shape of the model's input, and a function from a batch to its first picture-like output."""
    if name == "OpenVINO":
        import openvino

        # Its pinning would put every process on the first core.
        settings = {"INFERENCE_NUM_THREADS": threads, "INFERENCE_PRECISION_HINT": "f32", "ENABLE_CPU_PINNING": threads > 1}
        compiled = openvino.Core().compile_model(model, "CPU", settings)
        request = compiled.create_infer_request()
        shape = [dim.get_length() if dim.is_static else None for dim in compiled.input().partial_shape]
        outputs = lambda batch: request.infer([batch], share_inputs=True, share_outputs=True).values()
    else:
        import onnxruntime

        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = threads
        session = onnxruntime.InferenceSession(model, options)
        shape = session.get_inputs()[0].shape
        outputs = lambda batch: session.run(None, {session.get_inputs()[0].name: batch})
    return shape, lambda batch: next(o for o in outputs(batch) if o.ndim > 2 and o.dtype == np.float32)


def reconstruct(run, image, wiring):
    starts = [
        sorted({*range(0, length - side, step), length - side})
        for length, side, step in zip(image.shape[1::-1], wiring["tile"], wiring["stride"])
    ]
    windows = [np.s_[y : y + wiring["tile"][1], x : x + wiring["tile"][0]] for y in starts[1] for x in starts[0]]
    batch = np.stack([image[window] for window in windows])
    tiles = run(batch) if wiring["layout"] == "nhwc" else run(np.ascontiguousarray(batch.transpose(0, 3, 1, 2))).transpose(0, 2, 3, 1)
    total, count = np.zeros_like(image), np.zeros_like(image)
    for window, tile in zip(windows, tiles):
        total[window] += tile
        count[window] += 1
    return total / count


def opencv_error_map(x, y):
    mean = lambda a: cv2.blur(a, (7, 7), borderType=cv2.BORDER_REFLECT)
    mx, my, sample = mean(x), mean(y), np.float32(49 / 48)
    squares, product = mx * mx + my * my, mx * my
    above = (2 * product + 1e-4) * (2 * sample * (mean(x * y) - product) + 9e-4)
    below = (squares + 1e-4) * (sample * (mean(x * x + y * y) - squares) + 9e-4)
    return cv2.transform(0.84 * (1 - above / below) + 0.16 * cv2.absdiff(x, y), np.full((1, 3), 1 / 3, np.float32))


def top_k(values):
    count = max(1, int(0.002 * values.size))
    return float(np.partition(values, -count, axis=None)[-count:].mean())


def scorer(peer, model, recipe, threads):
    """A function from encoded bytes to a score. `recipe` is None for a model that is not the recipe's."""
    cv2.setNumThreads(threads)
    shape, run = engine(peer, model, threads)
    size = tuple(recipe["prepare"]["size"]) if recipe else (shape[3], shape[2])
    sigma = recipe["scoring"]["sigma"] if recipe else 2

    def with_opencv(data):
        image = cv2.imdecode(np.frombuffer(data, np.uint8), cv2.IMREAD_COLOR_RGB)
        image = cv2.resize(image, size, interpolation=cv2.INTER_AREA).astype(np.float32) / 255
        if recipe and recipe["model"]["kind"] == "reconstruction":
            values = opencv_error_map(image, reconstruct(run, image, recipe["model"]))
        else:
            values = cv2.resize(run(np.ascontiguousarray(image.transpose(2, 0, 1))[None]).squeeze(), size)
        return top_k(cv2.GaussianBlur(values, (2 * int(4 * sigma + 0.5) + 1,) * 2, sigma, borderType=cv2.BORDER_REFLECT))

    def with_pillow(data):
        from PIL import Image
        from scipy.ndimage import gaussian_filter
        from skimage.metrics import structural_similarity

        x = np.asarray(Image.open(io.BytesIO(data)).convert("RGB").resize(size, Image.LANCZOS), np.float32) / 255
        y = reconstruct(run, x, recipe["model"])
        ssim = structural_similarity(x, y, data_range=1, channel_axis=-1, full=True)[1]
        return top_k(gaussian_filter(0.84 * (1 - ssim.mean(-1)) + 0.16 * np.abs(x - y).mean(-1), sigma))

    return with_pillow if peer == "Pillow" else with_opencv


def time_peer(peer, model, recipe, threads, images, together):
    """Seconds for each frame."""
    score, files, times = scorer(peer, model, recipe, threads), [path.read_bytes() for path in images], []
    for data in files[:2]:
        score(data)
    together.wait()
    while sum(times) < SECONDS or len(times) < 5:
        start = time.perf_counter()
        score(files[len(times) % len(files)])
        times.append(time.perf_counter() - start)
    return times


def measure_peer(peer, model, recipe, threads, images):
    context = multiprocessing.get_context("spawn")

    def run(processes, each):
        with context.Manager() as manager, context.Pool(processes) as pool:
            return pool.starmap(time_peer, [(peer, model, recipe, each, images, manager.Barrier(processes))] * processes, 1)

    return 1e3 * np.median(run(1, threads)[0]), sum(1 / np.mean(times) for times in run(threads, 1))


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("images", type=Path)
    parser.add_argument("rows", nargs="+")
    parser.add_argument("--threads", type=int, default=os.cpu_count())
    parser.add_argument("--rounds", type=int, default=2)
    parser.add_argument("--gonogo", default="target/release/gonogo")
    args = parser.parse_args()
    images = sorted(args.images.iterdir())[:40]
    print("| Recipe | Peer | gonogo ms (p99) | Peer ms | Faster by | gonogo fps | Peer fps | Faster by |\n" + "|---" * 8 + "|")
    for row in args.rows:
        folder, _, other = row.partition("=")
        recipe = None if other else tomllib.loads(Path(folder, "calibration.toml").read_text())
        peers = ["ONNX Runtime", "OpenVINO"] + ["Pillow"] * bool(recipe and recipe["model"]["kind"] == "reconstruction")
        ours, theirs = [], {peer: [] for peer in peers}
        for _ in range(args.rounds):
            bench = [args.gonogo, "bench", folder, args.images, "--threads", str(args.threads), "--seconds", str(SECONDS), "--json"]
            ours.append(json.loads(subprocess.check_output(bench)))
            for peer in peers:
                theirs[peer].append(measure_peer(peer, other or f"{folder}/model.onnx", recipe, args.threads, images))
        latency, fps = min((run["latency_ms"] for run in ours), key=lambda run: run["p50"]), max(run["fps"] for run in ours)
        for peer, runs in theirs.items():
            ms, rate = min(run[0] for run in runs), max(run[1] for run in runs)
            cells = [Path(folder).name, f"{Path(other).stem} {peer}".strip(), f"{latency['p50']:.1f} ({latency['p99']:.1f})", f"{ms:.1f}"]
            print("| " + " | ".join([*cells, f"{ms / latency['p50']:.2f}×", f"{fps:.1f}", f"{rate:.1f}", f"{fps / rate:.2f}×"]) + " |", flush=True)


if __name__ == "__main__":
    main()
