use crate::support::{
    Scratch, number,
    parts::{blot_mask, png},
};

/// Ten good parts and four bad ones, with masks unless `masks` is empty.
fn data_set(scratch: &Scratch, [good, bad, masks]: [&str; 3]) {
    (0..10).for_each(|n| scratch.write(&format!("{good}/{n}.png"), png(200 + n, false)));
    for n in 0..4 {
        scratch.write(&format!("{bad}/{n}.png"), png(300 + n, true));
        let mask = image::DynamicImage::from(blot_mask(if n % 2 == 0 { 1 } else { 255 }, 0));
        let (name, mask) =
            if n < 2 { (format!("{n}_mask.png"), mask) } else { (format!("{n}.PNG"), mask.into_rgb8().into()) };
        if !masks.is_empty() {
            scratch.write(&format!("{masks}/{name}"), gonogo::frame::to_png(&mask).unwrap());
        }
    }
}

#[test]
fn each_layout_gives_the_same_figures_and_several_give_their_mean() {
    let scratch = Scratch::with_recipe();
    data_set(&scratch, ["all/a/test/good", "all/a/test/blot", "all/a/ground_truth/blot"]);
    data_set(&scratch, ["all/b/OK", "all/b/Ng", "all/b/masks"]);
    let one = scratch.ok("eval all/a --recipe recipes/red --json").json();
    assert_eq!([&one["image"]["auroc"], &one["image"]["recall"], &one["image"]["false_reject_rate"]], [1.0, 1.0, 0.0]);
    assert!(
        number(&one["pixel"]["auroc"]) > 0.999
            && number(&one["pixel"]["aupimo"]) > 0.99
            && number(&one["pixel"]["aupro"]) > 0.99
    );
    assert_eq!(
        number(&one["scores"]["test/blot/0.png"]),
        scratch.run("inspect recipes/red all/a/test/blot/0.png --json").scores()[0]
    );
    let both = scratch.ok("eval all --recipe recipes/red --json").json();
    assert_eq!([&both["categories"]["b"]["pixel"]["aupr"], &both["mean"]["pixel"]["aupr"]], [&one["pixel"]["aupr"]; 2]);
    scratch.ok("eval all --recipe recipes/red").says("mean").says("4 of 4 defective parts were caught");
    scratch.ok("eval all/a --recipe recipes/red --calibrate-on-test").says("Optimistic");
    scratch.fails("eval good --recipe recipes/red", "not a labelled folder");
}

#[test]
fn what_is_missing_is_named_and_never_counted_as_good() {
    let scratch = Scratch::with_recipe();
    data_set(&scratch, ["set/normal", "set/anomaly", ""]);
    let bare = scratch.ok("eval set --recipe recipes/red --json").json();
    assert!(bare["pixel"]["auroc"].is_null() && bare["undefined"]["pixel.auroc"].as_str().unwrap().contains("mask"));

    data_set(&scratch, ["set/normal", "set/anomaly", "set/ground_truth/anomaly"]);
    std::fs::remove_file(scratch.path("set/ground_truth/anomaly/0_mask.png")).unwrap();
    blot_mask(0, 0).save(scratch.path("set/ground_truth/anomaly/1_mask.png")).unwrap();
    scratch.write("set/normal/0.png", "junk");
    scratch.write("set/normal/1.png", png(3, false));
    let ran = scratch.ok("eval set --recipe recipes/red");
    ran.says("anomaly/0.png: it has no mask")
        .says("anomaly/1.png: its mask is empty")
        .says("normal/0.png: it is not")
        .says("normal/1.png: calibrated");
    let figures = scratch.ok("eval set --recipe recipes/red --json").json();
    assert_eq!([&figures["image"]["good"], &figures["image"]["defective"]], [9, 4]);
    assert_eq!(figures["pixel"]["aupimo_by_image"].as_object().unwrap().len(), 2);

    (2..10).for_each(|n| std::fs::remove_file(scratch.path(format!("set/normal/{n}.png"))).unwrap());
    scratch.ok("eval set --recipe recipes/red").says("100,000 pixels");
    std::fs::remove_dir_all(scratch.path("set/anomaly")).unwrap();
    let one_class = scratch.ok("eval set --recipe recipes/red --json --out report").json();
    assert!(
        one_class["image"]["auroc"].is_null()
            && one_class["image"]["recall"].is_null()
            && one_class["image"]["accuracy"] == 1.0
    );
}

#[test]
fn names_stay_text_in_the_report_and_the_csv() {
    let scratch = Scratch::with_recipe();
    data_set(&scratch, ["set/test/good", "set/test/=1+1", ""]);
    scratch.write("set/test/=1+1/<script>alert(1).png", png(9999, false));
    scratch.ok("eval set --recipe recipes/red --out report");
    let (page, csv) = (scratch.read("report/report.html"), scratch.read("report/scores.csv"));
    assert!(page.contains("&lt;script&gt;alert(1).png") && !page.contains("<script>alert"));
    assert!(
        page.find("Escaped") < page.find("Caught</b>") && page.contains("gonogo calibrate recipes/red --threshold=")
    );
    assert!(csv.contains(",defective,'=1+1,") && csv.lines().count() == 16, "{csv}");
}
