# shellcheck shell=sh
# Each ARM build judges vivid's colour bars, single- and multi-planar. Red, 188 to 191 after YUV, scores 0.1 + 188 / 255 or just over.
set -e
for binary in arm64 armhf; do
    for camera in 0:YUYV 1:NM12; do
        printf 'recipe = "red"\nstate_dir = "/tmp/state"\n[source]\ndevice = "/dev/video%s"\nformat = "%s"\nwidth = 320\nheight = 180\n[trigger]\ndeadline_ms = 20000\n' \
            "${camera%:*}" "${camera#*:}" >line.toml
        ./$binary check --config line.toml >checked || true
        cat checked
        grep -q '320x180 frame scores 0.8[34]' checked
    done
    timeout 6 ./$binary run --config line.toml >results || true
    grep -m 1 '"reason":"anomaly"' results
done
echo "all done"
