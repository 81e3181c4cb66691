# shellcheck shell=bash
# Parts 150 ms apart with ten in flight, under load. The kernel's trace says when each output rose.
# shellcheck source=tests/rigs/common.sh
. ./common.sh
install_binary
start_loopback
modprobe gpio-sim
sim=/sys/kernel/config/gpio-sim/rig
mkdir -p $sim/bank0 && echo 8 >$sim/bank0/num_lines && echo 1 >$sim/live
chip=$(cat $sim/bank0/chip_name)
lines=/sys/devices/platform/$(cat $sim/dev_name)/$chip
trace=/sys/kernel/tracing
echo mono >$trace/trace_clock && echo 1 >$trace/events/gpio/gpio_value/enable
base=$(grep -oP "$chip: GPIOs \K[0-9]+" /sys/kernel/debug/gpio)
# rises LINE...: the time and line of each rise since the trace was cleared.
rises() { for line; do sed -n "s/.* \([0-9.]*\): gpio_value: *$((base + line)) set 1/\1 $line/p" $trace/trace; done | sort -n; }
is_ready() { [ "$(cat "$lines/sim_gpio3/value")" = 0 ]; }
belt() { python3 belt.py "$lines/sim_gpio0/pull" "$1" >/tmp/parts; }

start() {
    start_station red <<CONFIG
[source]
device = "/dev/video10"
lag_ms = 0
stall_ms = 60000
[trigger]
mode = "external"
deadline_ms = 1400
[gpio]
chip = "/dev/$chip"
trigger = { line = 0, debounce_ms = 10 }
pass = { line = 1, delay_ms = 1500 }
reject = { line = 2, delay_ms = 1500 }
ready = { line = 3, active_low = true }
heartbeat = { line = 4, period_ms = 200 }
[mqtt]
CONFIG
    soon grep -q "cannot connect" /tmp/station.log
    for frame in 5 6; do sleep 0.5 && show $frame; done
    soon is_ready
    echo >$trace/trace
}

start
nice sha256sum /dev/zero &
load=$!
belt 200
# The last ten pulses are still to come.
stop_station
kill $load
rises 1 2 | paste - /tmp/parts | awk '
    { late = $1 - $3 - 1.5; worst = late > worst ? late : worst }
    NF != 4 || $2 != ($4 == "pass" ? 1 : 2) || late < -0.02 || late > 0.1 { print "wrong pulse: " NR ": " $0; wrong = 1 }
    END { print NR " pulses, the worst " worst * 1000 " ms late"; exit wrong || NR != 200 }'
[ "$(rises 4 | wc -l)" -gt 100 ]

: >/tmp/station.log
start
belt 4
kill -STOP $station && sleep 0.1 && echo >$trace/trace && sleep 2.5
[ -z "$(rises 1 4)" ]
kill -CONT $station && sleep 1
[ -z "$(rises 1)" ]
soon grep -q 'could not be given on time' /tmp/station.log

belt 4
kill -KILL $station && sleep 0.1 && echo >$trace/trace && sleep 2
[ -z "$(rises 1 4)" ]
echo "all done"
