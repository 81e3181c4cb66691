#!/bin/bash
# guest.sh x86|arm DIR [QEMU_FLAG]...: boots a throw-away guest with no network, runs DIR/test.sh in it as root, and exits with its status.
set -euo pipefail
# shellcheck source=cross/toolchain.sh
. "$(dirname "$(realpath "$0")")/../../cross/toolchain.sh"
guest=$cache/$1
share=$(realpath "$2")
common=(-m 1536 -nodefaults -nic none -display none -no-reboot -kernel "$guest/vmlinuz" "${@:3}")

if [ "$1" = x86 ]; then
    rm -f "$share/status"
    # Emulated, since nested KVM is not to be relied on.
    timeout 900 qemu-system-x86_64 "${common[@]}" -accel tcg -cpu qemu64 -smp 2 -serial "file:$share/console" -initrd "$guest/initrd" \
        -append "root=/dev/vda rw console=ttyS0 quiet panic=-1 mitigations=off" \
        -drive "file=$guest/root.ext4,format=raw,if=virtio,snapshot=on" -device virtio-rng-pci \
        -virtfs "local,path=$share,mount_tag=share,security_model=none" </dev/null || echo "qemu ended with $?"
    cat "$share/output"
    exit "$(cat "$share/status" 2>/dev/null || echo 99)"
fi

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cp -rL "$share" "$work/share"
{ cat "$guest/initrd" && (cd "$work" && find share | cpio --quiet -o -H newc); } >"$work/initrd"
timeout 600 qemu-system-aarch64 "${common[@]}" -M virt -cpu cortex-a53 -serial stdio -initrd "$work/initrd" \
    -append "console=ttyAMA0 quiet panic=-1" </dev/null | tee "$work/output"
grep -q '^status=0' "$work/output"
