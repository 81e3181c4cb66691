//! `import`, `calibrate`, `inspect` and `bench`.

use gonogo::model::Builder;
use serde_json::Value;

use crate::support::{
    Scratch, assert_close, number,
    parts::{BLOT, blot_mask, blurrer, redness},
};

fn verdicts(lines: &[Value]) -> String {
    lines.iter().map(|line| &line["verdict"].as_str().unwrap()[..1]).collect()
}

#[test]
fn a_reject_has_a_region_on_its_flaw_and_a_pass_looks_calm() {
    let scratch = Scratch::with_recipe();
    let lines = scratch.run("inspect recipes/red mixed --json --heatmaps heat").exits(1).lines();
    assert_eq!(verdicts(&lines), "prprpr");
    assert_eq!(lines[0]["regions"], serde_json::json!([]));
    let region = ["x", "y", "width", "height"].map(|key| number(&lines[1]["regions"][0][key]));
    assert_close(&region, &[BLOT.0, BLOT.1, BLOT.2, BLOT.2].map(f64::from), 5.0);
    let picture = |name: &str| image::open(scratch.path(name)).unwrap();
    assert_eq!(picture("heat/0.heat.png"), picture("mixed/0.png"));
    assert_ne!(picture("heat/1.heat.png"), picture("mixed/1.png"));
    scratch.ok("inspect recipes/red mixed/0.png");
    scratch.fails("inspect recipes/red mixed/0.png nothing.png", "nothing.png");
    let bench = scratch.ok("bench recipes/red mixed --seconds 1 --json").json();
    assert!(number(&bench["fps"]) > 0.0 && number(&bench["latency_ms"]["p99"]) >= number(&bench["latency_ms"]["p50"]));
}

#[test]
fn an_autoencoder_scores_the_same_however_it_is_exported() {
    let scratch = Scratch::with_parts();
    let scores = |shape: [usize; 4], channels_last: bool, flags: &str| {
        scratch.write("model.onnx", blurrer(shape, channels_last));
        assert_eq!(
            scratch.ok(&format!("import model.onnx good --out r --force --json --size 64x48 {flags}")).json()["kind"],
            "reconstruction"
        );
        scratch.run("inspect r mixed --json").exits(1).scores()
    };
    let tiled = scores([0, 3, 24, 32], false, "");
    assert!(tiled[1] > 1.5 * tiled[0]);
    assert_close(&scores([0, 24, 32, 3], true, ""), &tiled, 1e-5);
    assert_close(&scores([4, 3, 24, 32], false, ""), &tiled, 1e-5);
    assert_close(&scores([1, 0, 0, 3], true, "--tile 32x24"), &tiled, 1e-5);
    assert_close(&scores([1, 3, 24, 32], false, "--scale 255 --mean 120,110,100 --std 60"), &tiled, 1e-4);
    assert_close(&scores([0, 1, 0, 0], false, ""), &scores([1, 48, 64, 1], true, ""), 1e-5);
}

#[test]
fn what_the_graph_leaves_open_is_asked_for_by_flag() {
    let scratch = Scratch::with_parts();
    scratch.write("open.onnx", blurrer([0; 4], false));
    scratch.fails("import open.onnx good --out r", "--layout");
    scratch.fails("import open.onnx good --out r --layout nchw", "--channels");
    let mut graph = Builder::default();
    let negated = graph.op("Neg", &[Builder::INPUT]);
    scratch.write("grey.onnx", graph.finish(&[1, 1, 48, 64], &negated, &[1, 1, 48, 64]).to_bytes());
    scratch.fails("import grey.onnx good --out r", "--kind");
    scratch.ok("import grey.onnx good --out r --kind map");
    scratch.write("odd.onnx", redness([1, 3, 48, 64], |graph, map| graph.op("Frobnicate", &[&map])));
    scratch.fails("import odd.onnx good --out s", "no operator Frobnicate");
    scratch.fails("import good/00.png good --out s", "not an ONNX model");
}

#[test]
fn a_clamp_is_undone_and_a_threshold_at_a_ceiling_is_refused() {
    let scratch = Scratch::with_recipe();
    let clamp = |graph: &mut Builder, map: String| {
        let [low, high] = [0.0, 0.105].map(|bound| graph.scalar(bound));
        graph.op("Clip", &[&map, &low, &high])
    };
    scratch.write("clamped.onnx", redness([1, 3, 48, 64], clamp));
    scratch.ok("import clamped.onnx good --out r");
    assert_eq!(
        scratch.run("inspect r mixed --json").scores(),
        scratch.run("inspect recipes/red mixed --json").scores()
    );
    scratch.fails("import clamped.onnx good --out s --output output --threshold 0.2", "ceiling");
    scratch.fails("import clamped.onnx good --out s --output output --sigma 0", "no calibration");
}

#[test]
fn a_model_that_gives_no_number_passes_nothing() {
    let scratch = Scratch::with_parts();
    let root_of_the_rest = |graph: &mut Builder, map: String| {
        let half = graph.scalar(0.5);
        let rest = graph.op("Sub", &[&half, &map]);
        graph.op("Sqrt", &[&rest])
    };
    scratch.write("nan.onnx", redness([1, 3, 48, 64], root_of_the_rest));
    scratch.ok("import nan.onnx good --out r --threshold 9");
    let line = scratch.run("inspect r mixed/1.png --json").exits(2).lines().remove(0);
    assert_eq!([&line["verdict"], &line["score"], &line["reason"]], [&"reject".into(), &Value::Null, &"model".into()]);
}

#[test]
fn the_region_and_the_mask_decide_what_is_seen_at_any_resolution() {
    let scratch = Scratch::with_parts();
    blot_mask(1, 4).save(scratch.path("mask.png")).unwrap();
    image::open(scratch.path("mixed/1.png"))
        .unwrap()
        .resize_exact(256, 192, image::imageops::Nearest)
        .save(scratch.path("large.png"))
        .unwrap();
    let judge = |flags: &str| {
        scratch.ok(&format!("import redness.onnx good --out r --force --threshold 0.3 {flags}"));
        scratch.run("inspect r mixed/1.png large.png --json").lines()
    };
    assert_eq!(verdicts(&judge("--ignore mask.png")), "pp");
    assert_eq!(verdicts(&judge("--roi 0,0,64,96")), "pp");
    let seen = judge("--roi 64,8,64,48");
    assert_close(&[0, 1].map(|line| number(&seen[line]["regions"][0]["x"])), &[BLOT.0, 2 * BLOT.0].map(f64::from), 5.0);
    scratch.fails("import redness.onnx good --out s --roi 100,0,64,96", "inside");
}

#[test]
fn a_changed_recipe_is_refused_until_it_is_calibrated_from_images() {
    let scratch = Scratch::with_recipe();
    let file = "recipes/red/calibration.toml";
    scratch.write("recipes/red/notes.txt", "ours");
    scratch.edit(file, "value = 0.3", "# Agreed with the customer.\nvalue = 2");
    scratch.write(file, format!("\u{feff}{}", scratch.read(file).replace('\n', "\r\n")));
    scratch.ok("inspect recipes/red mixed");
    scratch.edit(file, "sigma = 2.0", "sigma = 1.0");
    scratch.fails("inspect recipes/red mixed", "fingerprint");
    scratch.fails("calibrate recipes/red", "fingerprint");
    scratch.ok("calibrate recipes/red good --quantile 0.99").says("needs 99 images");
    scratch.run("inspect recipes/red mixed").exits(1);
    assert!(
        scratch.read(file).contains("# Agreed with the customer.") && scratch.read("recipes/red/notes.txt") == "ours"
    );
    assert_eq!(scratch.ok("calibrate recipes/red --method mahalanobis --json").json()["method"], "mahalanobis");

    scratch.write("recipes/red/reference.jpg", crate::support::parts::jpeg(1, true));
    scratch.fails("inspect recipes/red mixed", "reference frame scores");
    scratch.edit(file, "format = 1", "format = 2");
    scratch.fails("inspect recipes/red mixed", "upgrade gonogo");
}

#[test]
fn nothing_is_overwritten_and_limits_are_named() {
    let scratch = Scratch::with_recipe();
    scratch.fails("import redness.onnx good --out recipes/red", "--force");
    scratch.fails("import redness.onnx good --out good --force", "not a recipe");
    scratch.fails("import redness.onnx good --out r --size 90000", "past the limit");
    scratch.fails("import redness.onnx good --out r --size 4000 --stride 1", "tiles are past the limit");
    scratch.fails("import redness.onnx good --out r --sigma 1e9", "sigma");
    scratch.fails("import redness.onnx good --out r --quantile 95", "between 0 and 1");
    scratch.fails("teach mixed --out r", "at least 10");
    scratch.fails("teach good --out r --weights redness.onnx", "not the pinned file");
    (0..20).for_each(|n| scratch.write(&format!("copies/{n}.png"), crate::support::parts::png(0, false)));
    scratch.fails("import redness.onnx copies --out r", "identical");
    assert!(!scratch.path("r").exists());
}

#[test]
fn a_recipe_of_format_1_still_opens_with_its_revision() {
    let scratch = Scratch::with_parts();
    let stored = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/stored/recipe-1");
    assert!(scratch.command("cp", "-r").args([stored, "r"]).status().unwrap().success());
    assert_eq!(verdicts(&scratch.run("inspect r mixed --json").lines()), "prprpr");
    assert_eq!(scratch.ok("calibrate r --json").json()["revision"], "61554d25");
}
