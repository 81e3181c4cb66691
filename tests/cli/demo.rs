//! `demo`, and `train` on the parts that it exports.

use crate::support::{Scratch, number};

#[test]
fn the_demo_catches_flaws_even_with_its_ports_taken() {
    let _taken = ["127.0.0.1:1883", "127.0.0.1:8080"].map(std::net::TcpListener::bind);
    let mut lines = Scratch::new().ok("demo --parts 300 --rate 1000 --json").says("mosquitto_sub").lines();
    let summary = lines.pop().unwrap();
    assert!(lines.iter().map(|line| number(&line["seq"])).eq((1..=300).map(f64::from)));
    assert!(number(&summary["caught"]) >= 0.95 * number(&summary["flawed"]), "{summary}");
    assert!(number(&summary["false_rejects"]) <= 0.1 * number(&summary["good"]), "{summary}");
}

#[test]
fn training_is_repeatable_learns_and_is_plotted() {
    let scratch = Scratch::new();
    scratch.ok("demo --export set");
    scratch.fails("demo --export set", "not empty");
    let train = |out: &str, flags: &str| {
        scratch
            .ok(&format!("train set/train/good --out {out} --size 32 --tile 32 --width 4 --epochs 5 --json {flags}"))
            .json()
    };
    let first = train("a", "--anomalous set/test/stain --augment 0.1 --flip");
    assert_eq!(first["images"], 40);
    assert_eq!(first["revision"], train("b", "--augment 0.1 --flip")["revision"]);
    assert_ne!(first["revision"], train("c", "--augment 0.1 --flip --seed 1")["revision"]);
    let losses =
        serde_json::from_str::<serde_json::Value>(&scratch.read("a/provenance.json")).unwrap()["losses"].take();
    for series in ["train", "val_good", "val_anomalous"] {
        assert!(number(&losses[series][4]) < number(&losses[series][0]), "{losses}");
    }
    scratch.ok("calibrate a set/train/good").says("fitted on 160");

    scratch.write("b/provenance.json", r#"{"losses": {"train": [0.9, 0.5, 0.4], "val_good": [0.8]}}"#);
    scratch.ok("eval set --recipe b --out report");
    assert!(
        scratch.read("report/report.html").contains("val_good")
            && !scratch.read("report/report.html").contains("val_anomalous")
    );
}
