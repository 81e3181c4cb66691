//! Real kernel drivers, real systemd and real ARM binaries, under QEMU. The guests' scripts are in `tests/rigs`.

use std::fs;

use serde_json::Value;

use crate::support::{BINARY, Ran, Scratch, assert_close, number, parts::jpeg};

const ROOT: &str = env!("CARGO_MANIFEST_DIR");
/// Each build's name in Debian and in Rust, and how QEMU runs it.
const ARMS: [(&str, &str, &str); 2] = [
    ("arm64", "aarch64-unknown-linux-gnu", "qemu-aarch64 -cpu cortex-a53 -L /usr/aarch64-linux-gnu"),
    ("armhf", "armv7-unknown-linux-gnueabihf", "qemu-arm -cpu cortex-a7 -L /usr/arm-linux-gnueabihf"),
];

fn box_binary(target: &str) -> String {
    format!("{ROOT}/target/cross/{target}/box/gonogo")
}

/// With the recipe `red`, and JPEGs in `frames/` of which the odd ones are bad.
fn share() -> Scratch {
    let scratch = Scratch::with_recipe();
    (0..8).for_each(|n| scratch.write(&format!("frames/{n}.jpg"), jpeg(n, n % 2 == 1)));
    scratch
}

fn boot(scratch: &Scratch, guest: &str, script: &str) {
    for (from, to) in [(script, "test.sh"), ("common.sh", "common.sh"), ("belt.py", "belt.py")] {
        fs::copy(format!("{ROOT}/tests/rigs/{from}"), scratch.path(to)).unwrap();
    }
    if guest == "x86" {
        Ran::of(scratch.command("strip", "-o gonogo").arg(BINARY)).exits(0);
    }
    let ran = Ran::of(&mut scratch.command(&format!("{ROOT}/tests/rigs/guest.sh"), &format!("{guest} .")))
        .exits(0)
        .says("all done");
    println!("{}", ran.stdout);
}

fn lines(scratch: &Scratch, name: &str) -> Vec<Value> {
    scratch.read(name).lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

/// Checks each captured picture of vivid's colour bars.
fn assert_bars(scratch: &Scratch, count: usize) {
    // Its 75% bars, by which of red, green and blue are lit. Its grey is BT.709 luma.
    const BARS: [[u8; 3]; 8] = [[1, 1, 1], [1, 1, 0], [0, 1, 1], [0, 1, 0], [1, 0, 1], [1, 0, 0], [0, 0, 1], [0, 0, 0]];
    let pictures = gonogo::files::images_in(&scratch.path("bars")).unwrap();
    assert_eq!(pictures.len(), count);
    for path in pictures {
        let picture = image::open(&path).unwrap();
        let (grey, picture) = (!picture.color().has_color(), picture.into_rgb8());
        for (bar, lit) in (0..).zip(BARS) {
            let colour = lit.map(|lit| 191.0 * f64::from(lit));
            let expected =
                if grey { [0.2126 * colour[0] + 0.7152 * colour[1] + 0.0722 * colour[2]; 3] } else { colour };
            let found = picture.get_pixel((2 * bar + 1) * picture.width() / 16, picture.height() * 3 / 4).0;
            assert!(
                found.iter().zip(expected).all(|(&a, b)| (f64::from(a) - b).abs() < 4.0),
                "{}: bar {bar} is {found:?}",
                path.display()
            );
        }
    }
}

#[test]
#[ignore = "needs the x86 guest"]
fn cameras_give_the_right_picture_in_every_format_and_the_scores_of_inspect() {
    let scratch = share();
    boot(&scratch, "x86", "formats.sh");
    assert_bars(&scratch, 30);
    let published: Vec<f64> = lines(&scratch, "published").iter().map(|result| number(&result["score"])).collect();
    assert_close(&published, &scratch.run("inspect recipes/red frames --json").scores(), 1e-6);
}

#[test]
#[ignore = "needs the x86 guest"]
fn no_camera_or_disk_fault_passes_a_part_and_each_heals() {
    let scratch = share();
    let wide =
        |n: u8| gonogo::frame::to_jpeg(&image::RgbImage::from_pixel(320, 180, [40 * n, 0, 0].into()), 90).unwrap();
    (0..3).for_each(|n| scratch.write(&format!("wide/{n}.jpg"), wide(n)));
    scratch.ok("import redness.onnx wide --out recipes/bars --threshold 5");
    boot(&scratch, "x86", "faults.sh");
}

#[test]
#[ignore = "needs the x86 guest"]
fn each_part_gets_its_own_pulse_and_a_dead_station_gives_none() {
    boot(&share(), "x86", "gpio.sh");
}

#[test]
#[ignore = "needs the x86 guest"]
fn the_package_runs_under_systemd() {
    let scratch = share();
    scratch.ok("manuals manuals");
    Ran::of(scratch.command("strip", "-o gonogo").arg(BINARY)).exits(0);
    Ran::of(&mut scratch.command(&format!("{ROOT}/cross/package.sh"), "amd64 gonogo manuals")).exits(0);
    fs::rename(
        format!("{ROOT}/target/debian/gonogo_{}_amd64.deb", env!("CARGO_PKG_VERSION")),
        scratch.path("gonogo.deb"),
    )
    .unwrap();
    boot(&scratch, "x86", "package.sh");
}

#[test]
#[ignore = "needs cross/build.sh"]
fn both_arm_builds_are_under_25_mb() {
    for (arch, target, _) in ARMS {
        let bytes = fs::metadata(box_binary(target)).unwrap().len();
        assert!(bytes < 25_000_000, "{arch} is {bytes} bytes");
    }
}

#[test]
#[ignore = "needs cross/build.sh and the ARM guest"]
fn both_arm_builds_capture_from_vivid() {
    let scratch = Scratch::new();
    ARMS.iter().for_each(|(arch, target, _)| _ = fs::copy(box_binary(target), scratch.path(arch)).unwrap());
    let drawn =
        |n: u8| gonogo::frame::to_png(&image::RgbImage::from_pixel(320, 180, [10 * n, 0, 0].into()).into()).unwrap();
    (0..3).for_each(|n| scratch.write(&format!("good/{n}.png"), drawn(n)));
    scratch.write("redness.onnx", crate::support::parts::redness([1, 3, 48, 64], |_, map| map));
    scratch.ok("import redness.onnx good --out red");
    boot(&scratch, "arm", "arm.sh");
}

#[test]
#[ignore = "needs cross/build.sh and QEMU, and downloads weights"]
fn both_arm_builds_score_as_x86_does() {
    let scratch = crate::teach::exported(10);
    scratch.ok("teach set/train/good --out taught");
    for recipe in ["taught".into(), format!("{ROOT}/assets/demo")] {
        let arguments = format!("inspect {recipe} set/test/good/000.png set/test/dent/000.png --json");
        let expected = scratch.run(&arguments).scores();
        for (_, target, runner) in ARMS {
            let (qemu, flags) = runner.split_once(' ').unwrap();
            assert_close(
                &Ran::of(&mut scratch.command(qemu, &format!("{flags} {} {arguments}", box_binary(target))))
                    .exits(1)
                    .scores(),
                &expected,
                1e-3,
            );
        }
    }
}
