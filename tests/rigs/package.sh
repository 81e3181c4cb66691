# shellcheck shell=bash
# The installed package under real systemd, with no network.
# shellcheck source=tests/rigs/common.sh
. ./common.sh
trap 'echo "failed at line $LINENO: $BASH_COMMAND"; journalctl -n 40 -u "gonogo*"' ERR
cp -r frames /tmp
start_broker
dpkg -i gonogo.deb
config=/etc/gonogo/gonogo.toml
unit() { systemctl show -P "$1" "${2:-gonogo}"; }
unit_is() { [[ $(unit "$1") == $2* ]]; }
soon unit_is StatusText degraded

systemd-analyze verify --man=no --recursive-errors=no /lib/systemd/system/gonogo.service gonogo@second.service 2>&1 | tee /tmp/verify
[ ! -s /tmp/verify ]
systemd-analyze security --threshold=20 gonogo | tail -n 1

(umask 077 && gonogo teach good --out /var/lib/gonogo/recipes/taught --size 64 --threshold 99)
(umask 077 && echo line:secret >/etc/gonogo/secrets/mqtt)
sed -i -e 's/^# station.*/station = "line"/; s/^# \(recipe = .*\)bottle/\1taught/; s/^# credentials/credentials/' \
    -e 's/video0/video10/; s/^mode = .*/mode = "camera"/; s/^deadline_ms.*/deadline_ms = 7000/' $config
systemctl restart gonogo
soon state_is degraded camera

# The camera comes later.
start_loopback
soon state_is running
# verdict_is FRAME JQ
verdict_is() {
    mosquitto_sub -t 'gonogo/line/result/#' -c -i test -q 1 -W 1 >/dev/null 2>&1 || true
    show "$1"
    mosquitto_sub -t 'gonogo/line/result/#' -c -i test -q 1 -C 1 -W 20 | jq -e "$2" >/dev/null
}
verdict_is 2 '.verdict == "pass" and .recipe == "taught"'

gonogo calibrate /var/lib/gonogo/recipes/taught --quantile 0.9
systemctl reload gonogo
soon sh -c 'journalctl -u gonogo | grep -q "signal: running"'
verdict_is 3 '.reason == "anomaly"'
[ "$(unit NRestarts)" = 0 ]

kill -STOP "$(unit MainPID)"
soon unit_is NRestarts 1
journalctl -u gonogo | grep 'Watchdog timeout'
soon unit_is StatusText running
kill -KILL "$(unit MainPID)"
soon unit_is NRestarts 2
[ "$(cat /run/gonogo/back-off)" = 3 ]
soon unit_is StatusText running

# An upgrade keeps the config, the recipes and the journal.
dpkg -i gonogo.deb
soon unit_is StatusText running
verdict_is 4 '.recipe == "taught" and .seq >= 3'
gonogo history --config $config --verdict reject | grep taught

printf 'station = "second"\n[source]\nkind = "synthetic"\nfps = 1\n[mqtt]\n' >/etc/gonogo/second.toml
systemctl start gonogo@second
soon test -e /var/lib/gonogo-second/journal.sqlite
systemctl stop gonogo@second gonogo
[ "$(unit Result) $(unit ExecMainStatus)" = "success 0" ]
state_is offline stopped

echo 'typo = 1' >>$config
systemctl start gonogo 2>/dev/null || sleep 3
[ "$(unit ActiveState) $(unit ExecMainStatus) $(unit NRestarts)" = "failed 78 0" ]
journalctl -u gonogo -p err | grep 'unknown field'
dpkg --purge gonogo
[ -e /var/lib/gonogo/journal.sqlite ]
echo "all done"
