"""Times anomalib's stock PatchCore fit, and exports a model of the same size for peers.py. Needs anomalib 2.9.

    patchcore.py GOOD_DIR OUT.onnx [--backbone resnet18.tv_in1k] [--seconds 60]

The fit's greedy steps all cost the same, so they are timed for a while and scaled up. The exported model's bank is a
random tenth of the patches: it runs as fast as a fitted one, and must not be used for accuracy.
"""

import argparse
import time
from pathlib import Path

import numpy as np
import torch
from anomalib.models import Patchcore
from anomalib.models.components.sampling import k_center_greedy
from PIL import Image


class Enough(Exception):
    pass


@torch.no_grad()
def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("good", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("--backbone", default="wide_resnet50_2")
    parser.add_argument("--seconds", type=float, default=60)
    args = parser.parse_args()
    module = Patchcore(backbone=args.backbone)
    model = module.model.train()
    start = time.perf_counter()
    for path in sorted(args.good.iterdir()):
        image = module.pre_processor.transform(torch.from_numpy(np.array(Image.open(path).convert("RGB"))).permute(2, 0, 1) / 255)[None]
        model(image)
    patches = torch.vstack(model.embedding_store)

    def timed(steps, **_):
        begun = time.perf_counter()
        for done, step in enumerate(steps, 1):
            yield step
            if (spent := time.perf_counter() - begun) > args.seconds:
                print(f"{begun - start:.0f} s for features, then {done / spent:.1f} of {len(steps)} steps a second: ", end="")
                print(f"{begun - start + len(steps) * spent / done:.0f} s in all")
                raise Enough

    k_center_greedy.tqdm = timed
    try:
        model.subsample_embedding(module.coreset_sampling_ratio)
    except Enough:
        model.memory_bank = patches[torch.randperm(len(patches))[: int(module.coreset_sampling_ratio * len(patches))]]
    torch.onnx.export(model.eval(), image, args.out, opset_version=17, dynamo=False)


if __name__ == "__main__":
    main()
