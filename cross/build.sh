#!/bin/bash
# build.sh [arm64] [armhf]: builds the box binary and its Debian package into target/debian. Default: both.
# It uses `cross` where a container engine runs, and Debian's cross compilers where none does.
set -euo pipefail
cd "$(dirname "$0")/.."
# shellcheck source=cross/toolchain.sh
. cross/toolchain.sh
[ $# -gt 0 ] || set -- arm64 armhf

if command -v cross >/dev/null && { docker info || podman info; } >/dev/null 2>&1; then
    # It mounts the target folder here.
    cargo=cross built=/target
    export CROSS_CONFIG=cross/Cross.toml
else
    cargo=cargo built=target/cross
    use_arm_rust
fi

declare -A targets
for arch; do
    case $arch in
    arm64) targets[$arch]=aarch64-unknown-linux-gnu tools=(aarch64-linux-gnu-gcc qemu-aarch64) ;;
    armhf) targets[$arch]=armv7-unknown-linux-gnueabihf tools=(arm-linux-gnueabihf-gcc qemu-arm) ;;
    *) echo "$arch is not arm64 or armhf" >&2 && exit 2 ;;
    esac
    if [ $cargo = cargo ] && ! hash "${tools[@]}"; then
        echo "run: sudo apt install crossbuild-essential-$arch qemu-user" >&2
        exit 2
    fi
done

box=(--locked --profile box --no-default-features --target-dir target/cross)
# Built together, one target fills the cores that the other leaves. `cross` takes one at a time.
[ $cargo = cross ] || cargo build "${box[@]}" "${targets[@]/#/--target=}"
for arch; do
    out=${targets[$arch]}/box
    # The manuals describe the commands that this build has.
    $cargo run "${box[@]}" --target "${targets[$arch]}" -- manuals "$built/$out/manuals"
    cross/package.sh "$arch" "target/cross/$out/gonogo" "target/cross/$out/manuals"
done
