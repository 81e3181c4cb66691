//! `run`, `check`, `capture` and `history`, with no broker.

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::support::{
    Scratch,
    daemon::{PAGE, RED, TRIGGERED},
    eventually, number,
    parts::{SIZE, jpeg, png},
};

const FOLDER: &str = "[source]\nkind = 'folder'\npath = 'mixed'\n";

fn column(lines: &[Value], key: &str) -> Value {
    lines.iter().map(|line| line[key].clone()).collect()
}

fn replay(scratch: &Scratch, config: &[&str]) -> Vec<Value> {
    scratch.write("line.toml", config.concat());
    scratch.ok("run --config line.toml").lines()
}

#[test]
fn a_folder_is_judged_in_order_as_inspect_would_and_journalled() {
    let scratch = Scratch::with_recipe();
    scratch.write("mixed/=6.png", "junk");
    let results = replay(&scratch, &[RED, FOLDER]);
    assert_eq!(column(&results, "score"), column(&scratch.run("inspect recipes/red mixed --json").lines(), "score"));
    assert_eq!(column(&results, "reason"), json!([null, "anomaly", null, "anomaly", null, "anomaly", "bad_frame"]));
    assert_eq!(column(&replay(&scratch, &[RED, FOLDER]), "seq"), json!([8, 9, 10, 11, 12, 13, 14]));

    let history = |flags: &str| scratch.ok(&format!("history --config line.toml {flags}"));
    assert_eq!(history("--json").lines()[..7], results);
    assert_eq!(
        column(&history("--json --verdict pass --limit 4 --recipe red --since 1h").lines(), "seq"),
        json!([5, 8, 10, 12])
    );
    assert_eq!(column(&history("--json --part 3.png").lines(), "seq"), json!([4, 11]));
    assert_eq!(history("--json --until 2020-01-01").stdout, "");
    history("--csv").says(",'=6.png,reject,bad_frame,,");
    let saved = |name: &str| std::fs::read(scratch.path("state/images/0000000000").join(name)).unwrap();
    assert_eq!(saved("0000000000002.png"), png(101, true));
    assert!(saved("0000000000002.heat.jpg").starts_with(&[0xff, 0xd8]));
}

#[test]
fn with_no_recipe_nothing_passes() {
    let results = replay(&Scratch::with_parts(), &[FOLDER]);
    assert!(
        results.len() == 6 && results.iter().all(|result| result["verdict"] == "reject" && result["reason"] == "model")
    );
}

#[test]
fn a_bad_config_exits_78_and_names_the_cause() {
    let scratch = Scratch::with_recipe();
    let cases = [
        ("[source]\nkind = 'folder'\npth = 'mixed'", "line 3: unknown field `pth`"),
        ("station = 'a'", "source"),
        ("station = 'a/#'\n[source]", "station"),
        ("[source]\nkind = 'folder'\npath = 'nowhere'", "nowhere"),
        ("[source]\nrepeat = true", "source.repeat"),
        ("[source]\n[mqtt]\nurl = 'mqtt://me:hunter2@host'", "credentials_file"),
        ("[source]\ncommand = 'ffmpeg -i rtsp://me:hunter2@camera'", "line 2"),
        ("[source]\n[mqtt]\npassword = 'hunter2'", "line 3"),
        ("[source]\n[mqtt]\nca_file = 'ca.pem'", "mqtts://"),
        ("[source]\n[web]\nlisten = '0.0.0.0:0'", "token"),
        ("[source]\n[gpio]\nreject = { line = 1 }", "continuous mode has no parts"),
        ("[source]\n[trigger]\nmode = 'camera'\n[gpio]\npass = { line = 1, delay_ms = 900 }", "must exceed"),
        ("[source]\nkind = 'command'\ncommand = ['x']\n[trigger]\nmode = 'external'\n[web]", "lag_ms"),
        ("recipe = 'good'\n[source]", "not a recipe"),
    ];
    for (config, cause) in cases {
        scratch.write("line.toml", config);
        assert!(!scratch.run("run --config line.toml").exits(78).says(cause).stderr.contains("hunter2"));
    }
    scratch.write("line.toml", [RED, FOLDER].concat());
    scratch.ok("check --config line.toml").says("(pass)");
    scratch.write("line.toml", [RED, "[source]\ndevice = 'unplugged'"].concat());
    scratch.run("check --config line.toml").exits(1).says("gonogo cameras");
}

#[test]
fn the_shipped_config_is_valid_with_every_line_switched_on() {
    let switch_on = |line: &'static str| {
        line.strip_prefix("# ").filter(|rest| rest.contains(" = ") || rest.starts_with('[')).unwrap_or(line)
    };
    let text: Vec<_> = include_str!("../../config/gonogo.toml").lines().map(switch_on).collect();
    let config = gonogo::daemon::Config::parse(
        &text.join("\n").replace("mode = \"continuous", "mode = \"external"),
        "a.toml".as_ref(),
    );
    assert!(config.unwrap().gpio.pass.is_some());
}

#[test]
fn products_change_between_parts_and_a_failed_change_passes_nothing() {
    let scratch = Scratch::with_recipe();
    scratch.ok("import redness.onnx good --out recipes/lax --threshold 5");
    scratch.ok("import redness.onnx good --out outside --threshold 5");
    let config = [RED, TRIGGERED, PAGE];
    let (daemon, http) = scratch.daemon_with_page(&config);
    assert_eq!(http.json("POST", "api/trigger", r#"{"part_id": "A-77"}"#)["part_id"], "A-77");
    scratch.fails("run --config line.toml", "another gonogo");

    let revision = http.trigger()["revision"].take();
    scratch.edit("recipes/red/calibration.toml", "value = 0.3", "value = oops");
    daemon.signal(Signal::HUP);
    assert!(http.reaches("degraded").contains("calibration.toml, line"));
    assert_eq!(http.trigger()["revision"], revision);
    scratch.edit("recipes/red/calibration.toml", "value = oops", "value = 0.35");
    daemon.signal(Signal::HUP);
    http.reaches("running");
    assert_eq!(http.trigger()["threshold"], 0.35);

    assert_eq!(http.status("POST", "api/product", r#"{"name": "../outside"}"#), 422);
    assert_eq!(http.trigger()["reason"], "model");
    assert_eq!(daemon.stop(), Some(0));
    let (daemon, http) = scratch.daemon_with_page(&config);
    assert_eq!(http.trigger()["reason"], "model");
    http.json("POST", "api/product", r#"{"name": "lax"}"#);
    assert_eq!(http.trigger()["verdict"], "pass");
    drop(daemon);
    let (_daemon, http) = scratch.daemon_with_page(&config);
    let result = http.trigger();
    assert_eq!([&result["recipe"], &result["seq"]], [&json!("lax"), &json!(8)]);
}

#[test]
fn a_command_that_dies_stalls_or_freezes_passes_nothing_and_is_restarted() {
    let scratch = Scratch::with_recipe();
    (0..2).for_each(|n| scratch.write(&format!("{n}.jpg"), jpeg(n, false)));
    scratch.write("square.jpg", gonogo::frame::to_jpeg(&image::RgbImage::new(64, 64), 90).unwrap());
    let script = "cd \"$(dirname \"$0\")\"; while :; do for frame in $(cat frames); do\n\
                  cat $frame || { echo lost rtsp://me:hunter2@camera >&2; exit 1; }; done; sleep 0.02; done";
    scratch.write("camera.sh", script);
    let show = |frames: &str| gonogo::files::replace(&scratch.path("frames"), frames.as_bytes()).unwrap();
    show("gone.jpg");
    let source = format!(
        "[source]\nkind = 'command'\ncommand = ['sh', {:?}]\nlag_ms = 5\n[trigger]\nmode = 'external'\n",
        scratch.path("camera.sh")
    );
    let (daemon, http) = scratch.daemon_with_page(&[RED, &source, PAGE]);
    for (frames, cause) in [("gone.jpg", "ended"), ("", "stalled"), ("0.jpg", "frozen")] {
        show(frames);
        eventually(cause, || http.reaches("degraded").contains(cause).then_some(()));
        let result = http.trigger();
        assert!(result["reason"] == "camera" && result["score"].is_null(), "{result}");
        show("0.jpg 1.jpg");
        http.reaches("running");
        let passed = eventually("a pass", || Some(http.trigger()).filter(|result| result["verdict"] == "pass"));
        assert!(number(&passed["trigger_to_exposure_ms"]) >= 0.0);
    }
    assert_eq!(daemon.stop(), Some(0));
    assert!(!scratch.read("daemon.log").contains("hunter2"));
}

#[test]
fn presence_gives_one_verdict_for_each_part_even_when_they_touch_or_stop() {
    let scratch = Scratch::with_parts();
    // Three touching discs and one alone, which stops. The second has a blot.
    let belt = |position: i32| {
        let shade = |x: u32, y: u32| {
            let distances =
                [0, 80, 160, 400].map(|offset| (x as i32 - position + offset).pow(2) + (y as i32 - 48).pow(2));
            if distances[1] < 60 {
                [230, 20, 20]
            } else {
                [if distances.iter().any(|&d| d < 1600) { 170 } else { 30 }; 3]
            }
        };
        image::RgbImage::from_fn(SIZE.0, SIZE.1, |x, y| shade(x, y).into())
    };
    scratch.write("belt/.keep", "");
    for (frame, position) in (-48..464).step_by(8).chain([464; 30]).chain((464..600).step_by(8)).enumerate() {
        belt(position).save(scratch.path(format!("belt/{frame:03}.png"))).unwrap();
    }
    scratch.ok("import redness.onnx good --out recipes/red --threshold 0.3 --roi 32,0,64,96");
    let config = "[source]\nkind = 'folder'\npath = 'belt'\nfps = 100\n[trigger]\nmode = 'presence'\nempty_belt = 'belt/000.png'\nregion = [16, 0, 96, 96]";
    assert_eq!(column(&replay(&scratch, &[RED, config]), "verdict"), json!(["pass", "reject", "pass", "pass"]));
    scratch.ok("capture --config line.toml --out taken --count 3");
    scratch.fails("capture --config line.toml --out taken --count 5", "ended after 4 of 5");
    assert_eq!(image::open(scratch.path("taken/000004.png")).unwrap().into_rgb8(), belt(64));
}

#[test]
fn streaks_and_drift_raise_alarms() {
    let scratch = Scratch::with_recipe();
    (0..6).for_each(|n| scratch.write(&format!("mixed/{n}.png"), png(n, n < 3)));
    let (_daemon, http) = scratch.daemon_with_page(&[
        RED,
        TRIGGERED,
        PAGE,
        "[alarms]\nconsecutive_rejects = 3\ndrift_window = 3\ndrift_sigmas = 4",
    ]);
    for raised in [true, false] {
        (0..3).for_each(|_| drop(http.trigger()));
        eventually("the alarms", || {
            (["consecutive_rejects", "drift"].map(|kind| http.has_alarm(kind)) == [raised; 2]).then_some(())
        });
    }
}

#[test]
fn a_state_folder_that_cannot_be_written_degrades_and_never_stops_inspection() {
    let scratch = Scratch::with_recipe();
    scratch.write("state", "in the way");
    let (_daemon, http) = scratch.daemon_with_page(&[RED, TRIGGERED, PAGE]);
    eventually("the disk alarm", || http.has_alarm("disk").then_some(()));
    let first = http.trigger();
    assert_eq!(first["verdict"], "pass");
    std::fs::remove_file(scratch.path("state")).unwrap();
    eventually("the disk to come back", || (!http.has_alarm("disk")).then_some(()));
    assert!(number(&http.trigger()["seq"]) > number(&first["seq"]));
}

#[test]
fn the_caps_hold_and_dropping_undelivered_results_raises_an_alarm() {
    let scratch = Scratch::with_recipe();
    let rest = format!(
        "repeat = true\n[trigger]\nmode = 'camera'\n[journal]\nresults_mb = 1\nimages_mb = 1\n[mqtt]\nurl = 'mqtt://127.0.0.1:{}'\n",
        crate::support::daemon::free_port()
    );
    let (daemon, http) = scratch.daemon_with_page(&[RED, FOLDER, &rest, PAGE]);
    eventually("results to be dropped", || http.has_alarm("results_dropped").then_some(()));
    assert_eq!(daemon.stop(), Some(0));
    let images = walkdir::WalkDir::new(scratch.path("state/images")).min_depth(2).into_iter();
    assert!((1 << 19..=1 << 20).contains(&images.map(|file| file.unwrap().metadata().unwrap().len()).sum::<u64>()));
    let kept = scratch.ok("history --config line.toml --json").lines();
    assert!(number(&kept[0]["seq"]) > 1.0 && kept.len() < 3500, "{} are kept", kept.len());
}

#[test]
fn a_journal_of_format_1_still_opens_whole() {
    let scratch = Scratch::with_recipe();
    scratch.write("state/journal.sqlite", include_bytes!("../stored/journal-1/journal.sqlite"));
    scratch.write("state/sequence.json", include_bytes!("../stored/journal-1/sequence.json"));
    assert_eq!(replay(&scratch, &[RED, FOLDER])[0]["seq"], 7);
    let rejects = scratch.ok("history --config line.toml --json --verdict reject").lines();
    assert_eq!(column(&rejects, "seq"), json!([2, 4, 6, 8, 10, 12]));
}
