//! Demosaicing against its definition: each colour is the mean of its nearest samples.

use gonogo::{
    frame::{Colour, Frame, PixelFormat, RawLayout},
    geometry::Size,
};

#[test]
fn each_colour_is_the_mean_of_its_nearest_samples() {
    let mut rng = fastrand::Rng::with_seed(19);
    let mosaics = [("RGGB", [0, 1, 1, 2]), ("GRBG", [1, 0, 2, 1]), ("GBRG", [1, 2, 0, 1]), ("BA81", [2, 1, 1, 0])];
    for (code, colours) in mosaics.repeat(5) {
        let (width, height) = (rng.i32(2..150), rng.i32(2..7));
        let bytes: Vec<u8> = (0..width * height).map(|_| rng.u8(..)).collect();
        let (format, size) = (PixelFormat::from_fourcc(code).unwrap(), Size::new(width as u32, height as u32));
        let raw = Some(RawLayout { format, size, stride: width as usize, colour: Colour::default() });
        let picture = Frame { bytes: bytes.clone(), raw }.picture().unwrap().into_rgb8();
        let reflect = |i: i32, length: i32| i.abs().min(2 * (length - 1) - i);
        let colour = |x: i32, y: i32| colours[(2 * (y & 1) + (x & 1)) as usize];
        for (x, y, pixel) in picture.enumerate_pixels().map(|(x, y, pixel)| (x as i32, y as i32, pixel)) {
            for (channel, found) in pixel.0.into_iter().enumerate() {
                let reach = i32::from(colour(x, y) != channel);
                let samples: Vec<f64> = (y - reach..=y + reach)
                    .flat_map(|y| (x - reach..=x + reach).map(move |x| (x, y)))
                    .filter(|&(x, y)| colour(x, y) == channel)
                    .map(|(x, y)| bytes[(reflect(y, height) * width + reflect(x, width)) as usize].into())
                    .collect();
                let mean = samples.iter().sum::<f64>() / samples.len() as f64;
                assert_eq!(found, mean.round() as u8, "{code} {size} at {x}, {y}");
            }
        }
    }
}
