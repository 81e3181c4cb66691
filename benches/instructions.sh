#!/bin/bash
# instructions.sh RECIPE...: millions of arm64 instructions for one tile of each model, with tract's operators and ours.
# Needs tests/rigs/setup.sh. QEMU's -icount makes the guest's clock count instructions, its kernel's among them.
# The guest has ten minutes, all of which an `accurate` recipe needs: give that one alone.
set -euo pipefail
share=$(mktemp -d)
trap 'rm -rf "$share"' EXIT
mkdir "$share/recipes"
cp -r "$@" "$share/recipes"
cd "$(dirname "$0")/.."
# shellcheck source=cross/toolchain.sh
. cross/toolchain.sh
use_arm_rust
built=$(cargo build --locked --profile box --no-default-features --target-dir target/cross --bench rewrite \
    --target aarch64-unknown-linux-gnu --message-format json | jq -r 'select(.target.name == "rewrite").executable')
cp "$built" "$share/rewrite"
echo './rewrite recipes/*' >"$share/test.sh"
tests/rigs/guest.sh arm "$share" -icount shift=0
