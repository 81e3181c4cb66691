#!/bin/bash
# Trains the demo's recipe again, on the demo's own synthetic parts.
set -euo pipefail
cd "$(dirname "$0")"
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cargo run --release -- demo --export "$work/parts" >/dev/null
cargo run --release -- train "$work/parts/train/good" --size 96 --tile 48 --width 12 --epochs 60 --shift --rate 0.001 --out "$work/recipe"
cp "$work"/recipe/{calibration.toml,model.onnx,reference.jpg} .
