# shellcheck shell=bash
# What the x86 guest's scripts share. They run in /share, which the host has filled.
set -euo pipefail
trap 'echo "failed at line $LINENO: $BASH_COMMAND"; tail -n 30 /tmp/*.log' ERR
set -E

# soon COMMAND...: waits for it to succeed.
soon() {
    local end=$(($(now_ms) + 40000))
    while [ "$(now_ms)" -lt $end ]; do
        "$@" && return
        sleep 0.05
    done
    echo "gave up waiting for: $*"
    return 1
}

# Since the boot, because one test sets the clock.
now_ms() {
    local seconds
    read -r seconds _ </proc/uptime
    echo $((10#${seconds/./} * 10))
}
mqtt_status() { mosquitto_sub -t gonogo/line/status -C 1 -W 2 2>/dev/null; }
# state_is STATE [WORDS]
state_is() { mqtt_status | grep -q "\"state\":\"$1\".*${2:-}"; }

install_binary() { cp gonogo /usr/local/bin && cp -r recipes frames /tmp; }

start_broker() {
    echo "127.0.0.1 localhost" >>/etc/hosts
    mosquitto >/tmp/broker.txt 2>&1 &
    soon mosquitto_pub -t ready -n
}

# start_station RECIPE, with the rest of the config on standard input. Sets $station.
start_station() {
    { printf 'station = "line"\nrecipe = "recipes/%s"\n' "$1" && cat; } >/tmp/line.toml
    gonogo run --config /tmp/line.toml >/tmp/results 2>>/tmp/station.log &
    station=$!
}

stop_station() { kill "$station" && wait "$station"; }

# An MJPEG camera at /dev/video10. One write to descriptor 3 is one frame.
start_loopback() {
    modprobe v4l2loopback video_nr=10 max_buffers=4
    soon test -e /dev/video10
    v4l2-ctl -d10 -c keep_format=1
    v4l2-ctl -d10 --set-fmt-video-out=width=128,height=96,pixelformat=MJPG
    exec 3>/dev/video10
    show 0
}

show() { dd if="/tmp/frames/$1.jpg" bs=4M status=none >&3; }
