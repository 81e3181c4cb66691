//! Milliseconds from a camera frame in each format to a 448x320 working image, on one thread, as a Markdown table.

use std::time::Instant;

use anyhow::Result;
use gonogo::{
    frame::{Colour, Filter, Frame, PixelFormat, Preparation, Preparer, RawLayout, to_jpeg},
    geometry::{Rect, Size},
    source::synthetic,
};

const SIZES: [Size; 3] = [Size::new(640, 480), Size::new(1920, 1440), Size::new(4000, 3000)];
const WORKING: Size = Size::new(448, 320);

fn frame(code: &str, size: Size) -> Result<Frame> {
    let part = synthetic::draw(0, None).0;
    let Some(format) = PixelFormat::from_fourcc(code) else {
        let tiled = image::RgbImage::from_fn(size.width, size.height, |x, y| {
            *part.get_pixel(x % part.width(), y % part.height())
        });
        return to_jpeg(&tiled, 85).map(Frame::encoded);
    };
    let stride = size.width as usize * format.pixel_bytes();
    let bytes = part.iter().cycle().take(stride * size.height as usize * 3 / 2).copied().collect();
    Ok(Frame { bytes, raw: Some(RawLayout { format, size, stride, colour: Colour::default() }) })
}

fn main() -> Result<()> {
    println!("| Format | {} |\n|---|---|---|---|", SIZES.map(|size| size.to_string()).join(" | "));
    for code in ["MJPG", "YUYV", "UYVY", "NV12", "RGB3", "BGR3", "RGGB", "GREY", "Y16"] {
        print!("| {code} |");
        for size in SIZES {
            let (roi, aspect, jpeg_reduction) =
                (Rect::whole(size), [size.aspect(); 2], Preparation::reduction_for(size, WORKING));
            let how = Preparation {
                frame: size,
                aspect,
                roi,
                size: WORKING,
                channels: 3,
                filter: Filter::Bilinear,
                jpeg_reduction,
            };
            let (frame, mut preparer, mut best) = (frame(code, size)?, Preparer::default(), f64::MAX);
            for _ in 0..9 {
                let start = Instant::now();
                preparer.prepare(&frame, &how)?;
                best = best.min(start.elapsed().as_secs_f64() * 1e3);
            }
            print!(" {best:.1} |");
        }
        println!();
    }
    Ok(())
}
