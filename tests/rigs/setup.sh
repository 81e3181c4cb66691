#!/bin/bash
# Installs what the real-component tests need, and builds the two guests. For Debian 12 on x86-64, as root.
set -euo pipefail
here=$(dirname "$(realpath "$0")")
# shellcheck source=cross/toolchain.sh
. "$here/../../cross/toolchain.sh"
export DEBIAN_FRONTEND=noninteractive
sources=/etc/apt/sources.list.d/debian.sources
install_packages() { apt-get install -qq -y --no-remove --no-install-recommends "$@" >/dev/null; }

if ! grep -rqs bookworm-backports /etc/apt/sources.list /etc/apt/sources.list.d; then
    echo "deb $(awk '/^URIs:/ {print $2; exit}' $sources) bookworm-backports main" >/etc/apt/sources.list.d/backports.list
fi
apt-get -qq update
install_packages gcc-aarch64-linux-gnu libc6-dev-arm64-cross gcc-arm-linux-gnueabihf libc6-dev-armhf-cross \
    mmdebstrap cpio kmod mosquitto mosquitto-clients openssl chromium chromium-driver fonts-dejavu-core \
    lintian prometheus shellcheck jq nginx-light curl
install_packages -t bookworm-backports qemu-user qemu-system-x86 qemu-system-arm

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

# Debian's kernel has neither v4l2loopback nor gpio-sim, so they are built for it here.
build_modules() {
    local root=$1 kernel version
    kernel=$(ls "$root/lib/modules")
    # shellcheck disable=SC2016
    version=$(chroot "$root" dpkg-query -Wf '${Version}' "linux-image-$kernel")
    install_packages "linux-headers-$kernel"
    mkdir -p "$work/modules/source" && cd "$work/modules"
    apt-get -qq -o APT::Sandbox::User=root download v4l2loopback-dkms "linux-source-6.1=$version"
    for package in ./*.deb; do dpkg -x "$package" unpacked; done
    cp unpacked/usr/src/v4l2loopback-*/*.[ch] source
    tar -xf unpacked/usr/src/linux-source-6.1.tar.xz -C source --occurrence=1 --transform 's,.*/,,' \
        linux-source-6.1/{drivers/gpio/gpio-sim.c,drivers/gpio/gpiolib.h,kernel/irq/irq_sim.c}
    # gpio-sim needs the interrupt simulator, which is off too and calls a function that modules cannot.
    mv source/gpio-sim.c source/sim.c
    sed -i 's/handle_simple_irq(irq_to_desc(irqnum))/generic_handle_irq(irqnum)/' source/irq_sim.c
    printf 'obj-m += v4l2loopback.o gpio-sim.o\ngpio-sim-y := sim.o irq_sim.o\n' >source/Kbuild
    make -s -C "/usr/src/linux-headers-$kernel" M="$PWD/source" modules
    install -Dt "$root/lib/modules/$kernel/extra" source/*.ko
    depmod -b "$root" "$kernel"
}

# Debian 12 with systemd. It runs /share/test.sh once it has booted.
build_x86_guest() {
    local root=$work/root
    # shellcheck disable=SC2016
    mmdebstrap --quiet --variant=apt --mode=root \
        --include=linux-image-amd64,systemd-sysv,udev,dbus,kmod,iproute2,procps,adduser,v4l-utils,mosquitto,mosquitto-clients,jq,python3-minimal \
        --dpkgopt='path-exclude=/usr/share/locale/*' \
        --essential-hook='mkdir -p "$1/etc/initramfs-tools/conf.d" "$1/usr/share/initramfs-tools/modules.d"' \
        --essential-hook='echo MODULES=list > "$1/etc/initramfs-tools/conf.d/rig"' \
        --essential-hook='printf "virtio_pci\nvirtio_blk\next4\n" > "$1/usr/share/initramfs-tools/modules.d/rig"' \
        bookworm "$root" $sources
    build_modules "$root"
    echo rig >"$root/etc/hostname"
    : >"$root/etc/resolv.conf"
    mkdir "$root/share"
    printf '9pnet_virtio\n9p\n' >"$root/etc/modules-load.d/rig.conf"
    cat >"$root/etc/systemd/system/rig.service" <<'UNIT'
[Unit]
After=multi-user.target
[Service]
ExecStartPre=mount -t 9p -o trans=virtio,version=9p2000.L,msize=512000 share /share
ExecStart=bash -c 'cd /share; bash test.sh >output 2>&1; echo $$? >status; sync; systemctl poweroff -ff'
[Install]
WantedBy=multi-user.target
UNIT
    systemctl -q --root="$root" enable rig.service
    systemctl -q --root="$root" mask getty.target apt-daily.timer apt-daily-upgrade.timer e2scrub_reap.service
    rm -f "$root/etc/systemd/system/multi-user.target.wants/mosquitto.service"
    mkdir -p "$cache/x86"
    cp "$root"/boot/initrd.img-* "$cache/x86/initrd"
    rm -f "$cache/x86/root.ext4"
    mke2fs -q -t ext4 -d "$root" "$cache/x86/root.ext4" 2G
    cp "$root"/boot/vmlinuz-* "$cache/x86/vmlinuz"
}

# Debian's arm64 kernel with busybox and vivid. It runs binaries of both ARMs.
build_arm_guest() {
    local package kernel
    mkdir -p "$work/arm" "$cache/arm" && cd "$work/arm"
    private_apt "$PWD" apt-get -qq update
    package=$(private_apt "$PWD" apt-cache depends linux-image-arm64:arm64 | grep -oEm1 'linux-image-[0-9][^: ]*')
    kernel=${package#linux-image-}
    private_apt "$PWD" apt-get -qq download "$package:arm64" busybox-static:arm64
    for package in ./*.deb; do dpkg -x "$package" unpacked; done
    depmod -b unpacked "$kernel"
    mkdir -p root/{bin,dev,proc,sys,tmp,modules,lib/aarch64-linux-gnu,lib/arm-linux-gnueabihf}
    modprobe -d unpacked -S "$kernel" --show-depends vivid | awk '/^insmod/ && !seen[$2]++ {print $2}' |
        while read -r module; do cp "$module" root/modules && basename "$module" >>root/modules/order; done
    cp unpacked/bin/busybox root/bin && ln -s busybox root/bin/sh
    for triple in aarch64-linux-gnu arm-linux-gnueabihf; do
        cp -L /usr/$triple/lib/{libc.so.6,libm.so.6,libgcc_s.so.1} root/lib/$triple
        cp -L /usr/$triple/lib/ld-linux-*.so.? root/lib
    done
    cat >root/init <<'INIT'
#!/bin/sh
/bin/busybox --install -s /bin
mount -t devtmpfs dev /dev; mount -t proc proc /proc; mount -t sysfs sys /sys
for module in $(grep -v ^vivid /modules/order); do insmod /modules/$module; done
insmod /modules/vivid.ko n_devs=2 multiplanar=1,2 node_types=0x1,0x1
cd /share; sh test.sh; echo "status=$?"; poweroff -f
INIT
    chmod +x root/init
    (cd root && find . | cpio --quiet -o -H newc) >"$cache/arm/initrd"
    cp unpacked/boot/vmlinuz-* "$cache/arm/vmlinuz"
}

[ -e "$cache/x86/vmlinuz" ] || build_x86_guest
[ -e "$cache/arm/vmlinuz" ] || build_arm_guest
