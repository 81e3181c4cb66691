//! `teach` with the real weights, which it downloads once.

use gonogo::source::synthetic::{Flaw, draw};
use image::{RgbImage, imageops};

use crate::support::{Scratch, number};

/// Keeps the first `count` of the exported good parts.
pub fn exported(count: usize) -> Scratch {
    let scratch = Scratch::new();
    scratch.ok("demo --export set");
    (count..200).for_each(|n| std::fs::remove_file(scratch.path(format!("set/train/good/{n:03}.png"))).unwrap());
    scratch
}

#[test]
#[ignore = "downloads weights"]
fn eval_teaches_and_both_backbones_find_every_flaw() {
    let scratch = exported(20);
    for flags in ["--backbone fast", "--backbone accurate --size 224"] {
        let figures = scratch.ok(&format!("eval set --json --out report {flags}")).json();
        assert!(
            number(&figures["image"]["auroc"]) > 0.99 && number(&figures["image"]["recall"]) > 0.9,
            "{}",
            figures["image"]
        );
        assert!(
            number(&figures["image"]["false_reject_rate"]) < 0.25 && number(&figures["pixel"]["auroc"]) > 0.95,
            "{}",
            figures["image"]
        );
    }
    assert_eq!(scratch.path("report/recipes").read_dir().unwrap().count(), 2);
}

#[test]
#[ignore = "downloads weights"]
fn a_bad_part_among_the_good_is_named_and_teaching_is_repeatable() {
    let scratch = exported(30);
    std::fs::copy(scratch.path("set/test/chip/000.png"), scratch.path("set/train/good/012b.png")).unwrap();
    let taught = scratch.ok("teach set/train/good --out a --json").json();
    assert_eq!(taught["outliers"][0]["path"], "set/train/good/012b.png");
    scratch.ok("teach set/train/good --out b").says(taught["revision"].as_str().unwrap()).says("good parts in 1,000");
    scratch.fails("calibrate a set/train/good", "was fitted on");
}

#[test]
#[ignore = "downloads weights"]
fn a_small_flaw_on_a_long_strip_is_found_where_it_is() {
    let scratch = Scratch::new();
    let strip = |name: &str, seed: u64, flawed: Option<u64>| {
        let mut strip = RgbImage::new(4096, 256);
        for slot in 0..16 {
            let part = draw(16 * seed + slot, (flawed == Some(slot)).then_some(Flaw::Stain)).0;
            imageops::replace(&mut strip, &imageops::thumbnail(&part, 256, 256), 256 * slot as i64, 0);
        }
        scratch.write(name, gonogo::frame::to_png(&strip.into()).unwrap());
    };
    (0..10).for_each(|n| strip(&format!("good/{n}.png"), n, None));
    strip("bad.png", 99, Some(11));
    scratch.ok("teach good --out r --size 4096x256").says("working at 4096x256");
    let line = scratch.run("inspect r bad.png --json").exits(1).lines().remove(0);
    assert_eq!((number(&line["regions"][0]["x"]) / 256.0).floor(), 11.0, "{line}");
}
