//! Image files as people really save them.

use gonogo::frame::to_jpeg;
use image::{DynamicImage, imageops};

use crate::support::{
    Scratch, assert_close,
    parts::{jpeg, part, png},
};

/// `jpeg` with an EXIF orientation.
fn oriented(mut jpeg: Vec<u8>, orientation: u8) -> Vec<u8> {
    let exif = [b"\xff\xe1\0\x22Exif\0\0MM\0*\0\0\0\x08\0\x01\x01\x12\0\x03\0\0\0\x01\0", &[orientation][..], &[0; 6]]
        .concat();
    jpeg.splice(2..2, exif);
    jpeg
}

/// `jpeg` as many webcams send it. Our encoder uses the standard tables.
fn without_huffman_tables(mut jpeg: Vec<u8>) -> Vec<u8> {
    let mut at = 2;
    while jpeg[at + 1] != 0xda {
        let end = at + 2 + usize::from(u16::from_be_bytes([jpeg[at + 2], jpeg[at + 3]]));
        if jpeg[at + 1] == 0xc4 { drop(jpeg.drain(at..end)) } else { at = end }
    }
    jpeg
}

#[test]
fn every_format_gives_the_same_score_and_strays_are_not_parts() {
    let (scratch, picture) = (Scratch::with_recipe(), DynamicImage::from(part(7, true)));
    for stray in ["Thumbs.db", ".DS_Store", "._a.png", "__MACOSX/a.png", "notes.txt"] {
        scratch.write(&format!("all/{stray}"), "junk");
    }
    let forms: [(&str, DynamicImage); 4] = [
        ("a.PNG", picture.to_rgba8().into()),
        ("b.png", picture.to_rgb16().into()),
        ("c.Tiff", picture.to_rgb16().into()),
        ("d.bmp", picture.clone()),
    ];
    forms.iter().for_each(|(name, form)| form.save(scratch.path("all").join(name)).unwrap());
    picture.save(scratch.path("all/e.webp")).unwrap();
    scratch.write("all/f.jpg", png(7, true));
    let scores = scratch.run("inspect recipes/red all --json").exits(1).scores();
    assert_close(&scores, &[scores[0]; 6], 2e-3);

    scratch.write("jpeg/a.JPEG", jpeg(7, true));
    scratch.write("jpeg/b.jpg", without_huffman_tables(jpeg(7, true)));
    scratch.write("jpeg/c.jpg", oriented(to_jpeg(&imageops::rotate270(&part(7, true)), 90).unwrap(), 6));
    let lines = scratch.run("inspect recipes/red jpeg --json").exits(1).lines();
    assert_eq!(lines[0]["score"], lines[1]["score"]);
    assert_eq!(lines[0]["regions"][0]["x"], lines[2]["regions"][0]["x"]);
}

#[test]
fn what_cannot_be_inspected_is_an_error_and_never_a_pass() {
    let (scratch, whole) = (Scratch::with_recipe(), jpeg(1, false));
    let mut huge = whole.clone();
    let frame_header = huge.windows(2).position(|marker| marker == [0xff, 0xc0]).unwrap();
    huge[frame_header + 5..frame_header + 9].fill(0xf0);
    let cases = [
        (whole[..whole.len() * 2 / 3].to_vec(), "cut off"),
        ([&whole[..whole.len() * 2 / 3], &[0xff, 0xd9]].concat(), "cut off"),
        (png(1, false)[..9000].to_vec(), "cut off"),
        (Vec::new(), "empty"),
        (b"not a picture".into(), "not a PNG"),
        (huge, "megapixels"),
        (to_jpeg(&imageops::rotate90(&part(1, false)), 90).unwrap(), "aspect ratio"),
    ];
    for (bytes, cause) in cases {
        scratch.write("part.jpg", bytes);
        let line = scratch.run("inspect recipes/red part.jpg --json").exits(2).says(cause).lines().remove(0);
        assert!(line["verdict"] == "reject" && line["score"].is_null(), "{line}");
    }
}

#[test]
fn damage_anywhere_in_a_file_never_crashes() {
    let (scratch, mut rng) = (Scratch::with_recipe(), fastrand::Rng::with_seed(19));
    for n in 0..300 {
        let mut bytes = if n % 2 == 0 { jpeg(n, false) } else { png(n, false) };
        (0..3).for_each(|_| bytes[rng.usize(..700)] = rng.u8(..));
        scratch.write(&format!("damaged/{n}.jpg"), bytes);
    }
    assert_eq!(scratch.run("inspect recipes/red damaged --json").exits(2).lines().len(), 300);
}

#[test]
fn the_decode_scale_is_the_recipe_s() {
    let scratch = Scratch::with_recipe();
    for n in 0..3 {
        scratch.write(
            &format!("large/{n}.jpg"),
            to_jpeg(&imageops::resize(&part(n, false), 512, 384, imageops::Nearest), 90).unwrap(),
        );
    }
    scratch.ok("import redness.onnx large --out r");
    assert!(
        scratch.read("r/calibration.toml").contains("jpeg_reduction = 4")
            && scratch.read("recipes/red/calibration.toml").contains("jpeg_reduction = 1")
    );
    let [scaled, whole] =
        ["r", "recipes/red"].map(|recipe| scratch.run(&format!("inspect {recipe} large --json")).scores());
    assert_close(&scaled, &whole, 0.01);
    assert_ne!(scaled, whole);
}
