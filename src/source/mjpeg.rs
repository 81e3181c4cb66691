//! Cutting a stream of JPEGs into frames.

use anyhow::{Result, ensure};

const FRAME_BYTES: usize = 64 << 20;
const START: u8 = 0xd8;
const END: u8 = 0xd9;

/// It follows the segment lengths, since an EXIF thumbnail has start and end markers of its own.
#[derive(Default)]
pub struct Splitter {
    buffer: Vec<u8>,
    /// How far into the current frame has been read; 0 before its start is found.
    position: usize,
}

impl Splitter {
    pub fn push(&mut self, bytes: &[u8]) -> Result<()> {
        ensure!(
            self.buffer.len() <= FRAME_BYTES,
            "a frame is past the limit of {} MiB: is it MJPEG?",
            FRAME_BYTES >> 20
        );
        self.buffer.extend_from_slice(bytes);
        Ok(())
    }

    /// The next frame. One that is cut short by the start of another is given as it is, to be rejected.
    pub fn frame(&mut self) -> Option<Vec<u8>> {
        if self.position == 0 {
            let start = memchr::memmem::find(&self.buffer, &[0xff, START, 0xff]);
            self.buffer.drain(..start.unwrap_or(self.buffer.len().saturating_sub(2)));
            self.position = start.map(|_| 2)?;
        }
        let end = loop {
            let rest = self.buffer.get(self.position..)?;
            self.position += memchr::memchr(0xff, rest).unwrap_or(rest.len());
            self.position += match self.buffer[self.position..] {
                [_, END, ..] => break self.position + 2,
                [_, START, ..] => break self.position,
                [_, 0xff, ..] => 1,
                // A stuffed byte or a restart marker.
                [_, 0 | 1 | 0xd0..=0xd7, ..] => 2,
                [_, _, high, low, ..] => 2 + usize::from(u16::from_be_bytes([high, low])),
                _ => return None,
            };
        };
        self.position = 0;
        Some(self.buffer.drain(..end).collect())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn frames_survive_any_chunking_thumbnails_and_junk() {
        let mut rng = fastrand::Rng::with_seed(9);
        for _ in 0..50 {
            let (mut stream, mut frames) = (Vec::new(), Vec::new());
            for cut in [false, true, false, false] {
                let noise = image::RgbImage::from_fn(24, 24, |_, _| [rng.u8(..); 3].into());
                let mut frame = crate::frame::to_jpeg(&noise, 90).unwrap();
                frame.splice(2..2, [0xff, 0xe1, 0, 7, 0xff, START, 0xff, 0xff, END]);
                frame.truncate(frame.len() - if cut { 20 } else { 0 });
                stream.extend(&frame);
                stream.extend(if cut { &b""[..] } else { b"\r\n--boundary\r\n" });
                frames.push(frame);
            }
            let (mut splitter, mut found) = (Splitter::default(), Vec::new());
            for chunk in stream.chunks(rng.usize(1..700)) {
                splitter.push(chunk).unwrap();
                found.extend(std::iter::from_fn(|| splitter.frame()));
            }
            assert_eq!(found, frames);
        }
    }
}
