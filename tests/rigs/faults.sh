# shellcheck shell=bash
# Breaks vivid and the disk in every way that they offer. The recipe passes any frame that it sees.
# shellcheck source=tests/rigs/common.sh
. ./common.sh
install_binary
start_broker
mkdir /tmp/state && mount -t tmpfs -o size=40M state /tmp/state
camera=/dev/v4l/by-path/platform-vivid.0-video-index0
control() { v4l2-ctl -d $camera -c "$1"; }
plug() { echo vivid.0 >"/sys/bus/platform/drivers/vivid/$1"; }
mosquitto_sub -t 'gonogo/line/result/#' >/tmp/published &
has_results() { [ "$(wc -l </tmp/published)" -ge "$1" ]; }
# part_is JQ: triggers a part, and tests its result.
part_is() {
    local count=$(($(wc -l </tmp/published) + 1))
    mosquitto_pub -t gonogo/line/cmd/trigger -n && soon has_results $count && tail -n 1 /tmp/published | jq -e "$1" >/dev/null
}
unseen() { part_is '.verdict == "reject" and .score == null and .latency_ms <= 2000'; }
resumes() {
    local start
    start=$(now_ms)
    soon state_is running
    echo "$1: inspecting again after $(($(now_ms) - start)) ms"
    [ $(($(now_ms) - start)) -lt 2000 ]
    soon part_is '.verdict == "pass" and .trigger_to_exposure_ms >= 50'
}

printf '[camera.controls]\ncontrast = 99\n' >/tmp/controls
sed -i -e '/^\[camera.controls\]/{r /tmp/controls' -e 'd}' /tmp/recipes/bars/calibration.toml
start_station bars <<CONFIG
[source]
device = "$camera"
format = "YUYV"
width = 320
height = 180
fps = 10
controls = { brightness = 100, contrast = 50 }
[trigger]
mode = "external"
delay_ms = 50
deadline_ms = 2000
[journal]
pass_image_s = 0
[mqtt]
CONFIG
soon state_is degraded "cannot open the camera"
unseen
modprobe vivid n_devs=1 node_types=0x1
resumes "absent at start"

plug unbind
unseen
soon state_is degraded camera
plug bind
resumes "unplugged"
[ "$(v4l2-ctl -d $camera -C brightness,contrast | xargs)" = "brightness: 100 contrast: 99" ]
v4l2-ctl -d $camera -V | grep -q 320/180

control percentage_of_dropped_buffers=100
sleep 0.3 && unseen
soon state_is degraded stalled
control percentage_of_dropped_buffers=0
resumes "stalled"

control osd_text_mode=2
soon state_is degraded frozen
unseen
control osd_text_mode=0
resumes "frozen"

control inject_fatal_streaming_error=1
soon grep -q 'failed or was unplugged' /tmp/station.log
resumes "a fatal error"

date -s '-3 days' >/dev/null
soon part_is '.verdict == "pass"'

dd if=/dev/zero of=/tmp/state/filler bs=64k status=none 2>/dev/null || true
# The journal reuses the room that it has, so it takes many parts to run out.
out_of_room() { mosquitto_pub -t gonogo/line/cmd/trigger -n --repeat 40 --repeat-delay 0.01 && grep -q "cannot write the journal" /tmp/station.log; }
soon out_of_room
sleep 2
soon part_is '.verdict == "pass"'
soon state_is degraded
rm /tmp/state/filler
soon part_is '.verdict == "pass"'
soon state_is running
stop_station
jq -se 'map(.seq) == [range(1; length + 1)]' /tmp/published

mount -o remount,ro /tmp/state
start_station bars <<<"[source]
device = '$camera'
[trigger]
mode = 'external'
[mqtt]"
soon state_is degraded journal
soon part_is '.verdict == "pass" and .seq > 1000'
stop_station
mount -o remount,rw /tmp/state

# With a wired camera each frame is a part, a damaged one too.
start_station bars <<<"[source]
device = '$camera'
fps = 5
[trigger]
mode = 'camera'"
soon grep -q '"pass"' /tmp/results
control inject_v4l2_buf_flag_error=1
soon grep -q '"bad_frame"' /tmp/results
stop_station

# A camera that has come back in another shape.
v4l2-ctl -d $camera -i 1 >/dev/null
start_station bars <<<"[source]
device = '$camera'
[trigger]
mode = 'external'
deadline_ms = 2000
[mqtt]"
soon state_is degraded "aspect ratio"
unseen
stop_station
echo "all done"
