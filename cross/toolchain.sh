# shellcheck shell=bash
# Source this to build for both ARMs with Debian's cross compilers, and to run the results under QEMU.
# Rust's ARM libraries come from rustup or, where that cannot download, from Debian's rustc-web, unpacked but not installed.

cache=${GONOGO_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/gonogo-build}
export CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_LINKER=aarch64-linux-gnu-gcc
export CARGO_TARGET_ARMV7_UNKNOWN_LINUX_GNUEABIHF_LINKER=arm-linux-gnueabihf-gcc
# tract picks its kernels by CPU, and QEMU's default has features that no board has.
export CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_RUNNER="qemu-aarch64 -cpu cortex-a53 -L /usr/aarch64-linux-gnu"
export CARGO_TARGET_ARMV7_UNKNOWN_LINUX_GNUEABIHF_RUNNER="qemu-arm -cpu cortex-a7 -L /usr/arm-linux-gnueabihf"

# private_apt DIR COMMAND ARGS...: apt-get or apt-cache over the ARM archives too, with its state in DIR.
private_apt() {
    mkdir -p "$1/lists/partial" "$1/cache"
    "$2" -o APT::Architectures::=amd64 -o APT::Architectures::=arm64 -o APT::Architectures::=armhf \
        -o Dir::State::Lists="$1/lists" -o Dir::Cache="$1/cache" -o APT::Sandbox::User="$(id -un)" "${@:3}"
}

unpack_debian_rust() (
    set -e
    work=$(mktemp -d)
    trap 'rm -rf "$work"' EXIT
    cd "$work" || exit
    private_apt "$work" apt-get -qq update
    std=$(private_apt "$work" apt-cache depends libstd-rust-web-dev | grep -oEm1 'libstd-rust-web-[0-9.]+')
    llvm=$(private_apt "$work" apt-cache depends "$std" | grep -oEm1 'libllvm[0-9]+')
    private_apt "$work" apt-get -qq download rustc-web "$std" "$llvm" libstd-rust-web-dev:{amd64,arm64,armhf}
    mkdir -p "$1"
    for package in ./*.deb; do dpkg -x "$package" "$1"; done
    printf '#!/bin/sh\nLD_LIBRARY_PATH="%s/lib/x86_64-linux-gnu:%s/lib" exec "%s/bin/rustc" --sysroot "%s" "$@"\n' \
        "$1/usr"{,,,} >"$1/rustc"
    chmod +x "$1/rustc"
)

use_arm_rust() {
    if [ ! -x "$cache/rust/rustc" ] &&
        rustup target add aarch64-unknown-linux-gnu armv7-unknown-linux-gnueabihf >/dev/null 2>&1; then
        return
    fi
    [ -x "$cache/rust/rustc" ] || unpack_debian_rust "$cache/rust"
    export RUSTC=$cache/rust/rustc
}
