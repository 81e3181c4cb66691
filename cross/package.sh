#!/bin/bash
# package.sh ARCH BINARY MANUALS_DIR: packs a built binary as target/debian/gonogo_VERSION_ARCH.deb.
set -euo pipefail
arch=$1 binary=$(realpath "$2") manuals=$(realpath "$3")
cd "$(dirname "$0")/.."
# shellcheck source=cross/toolchain.sh
. cross/toolchain.sh
umask 022
version=$(sed -n 's/^version = "\(.*\)"/\1/p' Cargo.toml)
maintainer="${DEBFULLNAME:-$(git log -1 --format=%an)} <${DEBEMAIL:-$(git log -1 --format=%ae)}>"
root=$(mktemp -d)
trap 'rm -rf "$root"' EXIT
chmod 755 "$root"

# The name and hash that the program itself pins.
read -r name hash < <(grep -A3 'const EFFICIENTNET' src/learn/teach/weights.rs | grep -oP '"\K[^" ,]+(?=")' | head -2 | xargs)
weights=$cache/$name.safetensors
if ! sha256sum --check --status <<<"$hash  $weights" 2>/dev/null; then
    curl -fsSL --create-dirs -o "$weights.$$" "${HF_ENDPOINT:-https://huggingface.co}/timm/$name/resolve/main/model.safetensors"
    sha256sum --check --quiet <<<"$hash  $weights.$$"
    mv "$weights.$$" "$weights"
fi

put() { install -Dm "${3:-644}" "$1" "$root/$2"; }
put "$binary" usr/bin/gonogo 755
put "$weights" "usr/share/gonogo/weights/$name.safetensors"
put config/gonogo.toml etc/gonogo/gonogo.toml
put systemd/gonogo.service lib/systemd/system/gonogo.service
sed -f systemd/template.sed systemd/gonogo.service >"$root/lib/systemd/system/gonogo@.service"
put systemd/back-off usr/libexec/gonogo/back-off 755
put systemd/gonogo.sysusers usr/lib/sysusers.d/gonogo.conf
put systemd/60-gonogo.rules lib/udev/rules.d/60-gonogo.rules
put "$manuals/gonogo.bash" usr/share/bash-completion/completions/gonogo
put "$manuals/_gonogo" usr/share/zsh/vendor-completions/_gonogo
put "$manuals/gonogo.fish" usr/share/fish/vendor_completions.d/gonogo.fish
install -Dm644 -t "$root/usr/share/man/man1" "$manuals"/*.1
install -Dm644 -t "$root/usr/share/doc/gonogo" cross/debian/copyright LICENSE-MIT README.md
install -Dm644 -t "$root/usr/share/doc/gonogo/docs" docs/*.md
printf 'gonogo (%s) stable; urgency=medium\n\n  * See NEWS.gz.\n\n -- %s  %s\n' "$version" "$maintainer" "$(git log -1 --format=%aD)" \
    >"$root/usr/share/doc/gonogo/changelog"
put CHANGELOG.md usr/share/doc/gonogo/NEWS
gzip -9n "$root"/usr/share/man/man1/* "$root"/usr/share/doc/gonogo/{changelog,NEWS}

size=$(du -sk "$root" | cut -f1)
install -Dm755 -t "$root/DEBIAN" cross/debian/{postinst,prerm,postrm}
echo /etc/gonogo/gonogo.toml >"$root/DEBIAN/conffiles"
(cd "$root" && find usr lib -type f -exec md5sum {} +) >"$root/DEBIAN/md5sums"
control=$(<cross/debian/control)
control=${control/@VERSION@/$version} control=${control/@ARCH@/$arch} control=${control/@SIZE@/$size}
echo "${control/@MAINTAINER@/"$maintainer"}" >"$root/DEBIAN/control"
mkdir -p target/debian
dpkg-deb --root-owner-group -Zxz -z1 --build "$root" "target/debian/gonogo_${version}_$arch.deb"
