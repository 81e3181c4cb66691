# shellcheck shell=bash
# Captures vivid's colour bars in each format and plane layout, then sends JPEGs through v4l2loopback to mosquitto.
# shellcheck source=tests/rigs/common.sh
. ./common.sh
install_binary
modprobe vivid n_devs=2 multiplanar=1,2 node_types=0x1,0x1
soon test -e /dev/video1 && udevadm settle

# capture DEVICE FORMAT NAME CONTROLS
capture() {
    printf '[source]\ndevice = "/dev/video%s"\nformat = "%s"\nwidth = 320\nheight = 180\nfps = 10\ncontrols = { osd_text_mode = 1 %s }\n' \
        "$1" "$2" "${4:+, $4}" >/tmp/capture.toml
    gonogo capture --config /tmp/capture.toml --out "bars/$1-$2-${3:-}" --count 1 >/dev/null
}
for device in 0 1; do
    for format in YUYV UYVY NV12 RGB3 BGR3 GREY Y10 Y12 Y16 RGGB GRBG GBRG BA81; do capture $device $format; done
done
capture 1 NM12
capture 0 YUYV full "quantization = 1"
capture 1 NV12 709 "y_cbcr_encoding = 2"
capture 0 RGB3 limited "quantization = 2"
grep -q '^gain_automatic = 0' bars/0-YUYV-/camera.toml
v4l2-ctl -d0 -C gain_automatic | grep -q ': 0'

gonogo cameras --json | jq -e 'any(.stable_paths | length > 0) and (.[1] | .multi_planar and any(.controls[]; .name == "gain"))'
gonogo cameras >/tmp/cameras
grep -q '640x360 at' /tmp/cameras
printf '[source]\nwidth = 333\nheight = 200\n' >/tmp/odd.toml
{ gonogo check --config /tmp/odd.toml || true; } | grep 'it grants'

start_broker
start_loopback
start_station red <<<$'[source]\ndevice = "/dev/video10"\n[trigger]\nmode = "camera"\ndeadline_ms = 9000\n[mqtt]'
soon state_is running
mosquitto_sub -t 'gonogo/line/result/#' -c -i test -q 1 -E
for frame in 0 1 2 3 4 5 6 7; do show $frame && sleep 0.3; done
mosquitto_sub -t 'gonogo/line/result/#' -c -i test -q 1 -C 8 -W 30 >published
stop_station
echo "all done"
