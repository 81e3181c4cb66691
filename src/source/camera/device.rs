//! A V4L2 device node and its ioctls.
//!
//! The v4l crate's safe layer has no multi-planar capture, and panics on names that are not UTF-8, on unknown control
//! types (<https://github.com/raymanfx/libv4l-rs/issues/98>) and on errors while closing. So only its bindings are used.

#![allow(unsafe_code)]

use std::{
    fs::File,
    io,
    os::{fd::AsRawFd, unix::fs::OpenOptionsExt},
    path::Path,
};

use anyhow::{Result, anyhow, ensure};
use v4l::{
    capability::Flags,
    sys::*,
    v4l2::vidioc::{self, _IOC_TYPE},
};

use crate::{
    frame::{Colour, Matrix},
    geometry::Size,
};

// The kernel's sizes, which are part of each ioctl's number.
#[cfg(target_pointer_width = "64")]
const _: () = assert!(size_of::<v4l2_buffer>() == 88 && size_of::<v4l2_format>() == 208);
#[cfg(target_arch = "arm")]
const _: () = assert!(size_of::<v4l2_buffer>() == 68 && size_of::<v4l2_format>() == 204);

pub struct Device {
    pub file: File,
    pub multi_planar: bool,
    pub card: String,
    pub driver: String,
}

/// What the driver is set to deliver.
#[derive(Clone, Debug)]
pub struct Format {
    pub code: String,
    pub size: Size,
    pub stride: usize,
    pub colour: Colour,
}

/// A C struct of integers, unions and raw pointers.
pub trait Plain: Sized {
    fn zeroed() -> Self {
        // SAFETY: all-zero bytes are valid for each of the types below.
        unsafe { std::mem::zeroed() }
    }
}
macro_rules! plain {
    ($($name:ty),*) => { $(impl Plain for $name {})* };
}
plain!(u32, v4l2_capability, v4l2_format, v4l2_pix_format, v4l2_pix_format_mplane, v4l2_fmtdesc, v4l2_frmsizeenum);
plain!(v4l2_frmivalenum, v4l2_streamparm, v4l2_queryctrl, v4l2_querymenu, v4l2_control, v4l2_requestbuffers);
plain!(v4l2_buffer, v4l2_plane);

pub fn text(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes.split(|&byte| byte == 0).next().unwrap_or_default()).trim().to_owned()
}

fn fourcc(code: &str) -> u32 {
    u32::from_le_bytes(std::array::from_fn(|i| code.as_bytes().get(i).copied().unwrap_or(b' ')))
}

impl Device {
    pub fn open(path: &Path) -> Result<Self> {
        let name = path.display();
        let file =
            File::options().read(true).write(true).custom_flags(libc::O_NONBLOCK).open(path).map_err(|error| {
                let hint = match error.kind() {
                    io::ErrorKind::NotFound => "; `gonogo cameras` lists those that are plugged in",
                    io::ErrorKind::PermissionDenied => "; the user must be in the `video` group",
                    _ => "",
                };
                anyhow!("cannot open the camera {name}: {error}{hint}")
            })?;
        let mut device = Self { file, multi_planar: false, card: String::new(), driver: String::new() };
        let about = device
            .call(vidioc::VIDIOC_QUERYCAP, v4l2_capability::zeroed())
            .map_err(|_| anyhow!("{name} is not a camera"))?;
        let can = Flags::from_bits_truncate(about.device_caps);
        ensure!(
            can.intersects(Flags::VIDEO_CAPTURE | Flags::VIDEO_CAPTURE_MPLANE) && can.contains(Flags::STREAMING),
            "{name} does not capture video; `gonogo cameras` lists the nodes that do"
        );
        (device.multi_planar, device.card, device.driver) =
            (!can.contains(Flags::VIDEO_CAPTURE), text(&about.card), text(&about.driver));
        Ok(device)
    }

    /// Makes an ioctl, and gives its argument back as the driver left it. A pointer in it must be to live memory.
    pub fn call<T: Plain>(&self, request: _IOC_TYPE, mut argument: T) -> io::Result<T> {
        assert_eq!((request as usize >> 16) & 0x3fff, size_of::<T>(), "an ioctl's number states its argument's size");
        loop {
            // SAFETY: the argument is live, and of the size that the request reads and writes.
            match unsafe { v4l::v4l2::ioctl(self.file.as_raw_fd(), request, (&raw mut argument).cast()) } {
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                outcome => return outcome.map(|()| argument),
            }
        }
    }

    pub fn buffer_type(&self) -> u32 {
        if self.multi_planar {
            v4l2_buf_type_V4L2_BUF_TYPE_VIDEO_CAPTURE_MPLANE
        } else {
            v4l2_buf_type_V4L2_BUF_TYPE_VIDEO_CAPTURE
        }
    }

    fn list<T: Plain>(&self, request: _IOC_TYPE, entry: impl Fn(u32) -> T) -> impl Iterator<Item = T> {
        (0..1024).map_while(move |index| self.call(request, entry(index)).ok())
    }

    pub fn codes(&self) -> Vec<String> {
        let entry = |index| v4l2_fmtdesc { index, type_: self.buffer_type(), ..Plain::zeroed() };
        self.list(vidioc::VIDIOC_ENUM_FMT, entry).map(|format| text(&format.pixelformat.to_le_bytes())).collect()
    }

    /// The sizes on offer, each as the least and greatest of a range.
    pub fn sizes(&self, code: &str) -> Vec<[Size; 2]> {
        let entry = |index| v4l2_frmsizeenum { index, pixel_format: fourcc(code), ..Plain::zeroed() };
        let range = |size: v4l2_frmsizeenum| {
            // SAFETY: both views of the union are plain integers.
            let (one, range) = unsafe { (size.__bindgen_anon_1.discrete, size.__bindgen_anon_1.stepwise) };
            match size.type_ == v4l2_frmsizetypes_V4L2_FRMSIZE_TYPE_DISCRETE {
                true => [Size::new(one.width, one.height); 2],
                false => [Size::new(range.min_width, range.min_height), Size::new(range.max_width, range.max_height)],
            }
        };
        self.list(vidioc::VIDIOC_ENUM_FRAMESIZES, entry).map(range).collect()
    }

    /// The frame rates on offer; of a range, the highest.
    pub fn rates(&self, code: &str, Size { width, height }: Size) -> Vec<f64> {
        let entry = |index| v4l2_frmivalenum { index, pixel_format: fourcc(code), width, height, ..Plain::zeroed() };
        // SAFETY: plain integers; a range starts with its shortest interval.
        let interval = |entry: v4l2_frmivalenum| unsafe { entry.__bindgen_anon_1.discrete };
        self.list(vidioc::VIDIOC_ENUM_FRAMEINTERVALS, entry).map(interval).filter_map(rate).collect()
    }

    pub fn format(&self) -> io::Result<Format> {
        self.call(vidioc::VIDIOC_G_FMT, v4l2_format { type_: self.buffer_type(), ..Plain::zeroed() })
            .map(|format| self.read(format))
    }

    /// Asks for a format, and returns the one that was granted.
    pub fn set_format(&self, code: &str, Size { width, height }: Size) -> io::Result<Format> {
        let mut format = v4l2_format { type_: self.buffer_type(), ..Plain::zeroed() };
        let (pixelformat, field) = (fourcc(code), v4l2_field_V4L2_FIELD_NONE);
        if self.multi_planar {
            format.fmt.pix_mp = v4l2_pix_format_mplane { width, height, pixelformat, field, ..Plain::zeroed() };
        } else {
            let priv_ = V4L2_PIX_FMT_PRIV_MAGIC;
            format.fmt.pix = v4l2_pix_format { width, height, pixelformat, field, priv_, ..Plain::zeroed() };
        }
        self.call(vidioc::VIDIOC_S_FMT, format).map(|format| self.read(format))
    }

    fn read(&self, format: v4l2_format) -> Format {
        // SAFETY: every view of these unions is plain integers.
        let (pix, stride, encoding, range) = unsafe {
            let (pix, planes) = (format.fmt.pix, format.fmt.pix_mp);
            if self.multi_planar {
                let pix = v4l2_pix_format { colorspace: planes.colorspace, ..pix };
                (
                    pix,
                    planes.plane_fmt[0].bytesperline,
                    planes.__bindgen_anon_1.ycbcr_enc.into(),
                    planes.quantization.into(),
                )
            } else {
                (pix, pix.bytesperline, pix.__bindgen_anon_1.ycbcr_enc, pix.quantization)
            }
        };
        // Both layouts start with the width, height and format.
        let code = text(&pix.pixelformat.to_le_bytes());
        let colour = colour(&code, pix.colorspace, encoding, range);
        Format { code, size: Size::new(pix.width, pix.height), stride: stride as usize, colour }
    }

    /// Asks for a frame rate if one is given, and returns the rate in force if the driver states it.
    pub fn negotiate_rate(&self, wanted: Option<f64>) -> Option<f64> {
        let mut parameters = v4l2_streamparm { type_: self.buffer_type(), ..Plain::zeroed() };
        let set = wanted.and_then(|fps| {
            parameters.parm.capture.timeperframe =
                v4l2_fract { numerator: 1000, denominator: (fps * 1000.0).round() as u32 };
            self.call(vidioc::VIDIOC_S_PARM, parameters).ok()
        });
        let granted = set.or_else(|| self.call(vidioc::VIDIOC_G_PARM, parameters).ok())?;
        // SAFETY: plain integers.
        rate(unsafe { granted.parm.capture.timeperframe })
    }
}

fn rate(interval: v4l2_fract) -> Option<f64> {
    Some(f64::from(interval.denominator) / f64::from(interval.numerator)).filter(|rate| rate.is_normal())
}

/// Fills in what the driver leaves at "default" as `videodev2.h` does, but for grey: cameras that give it use the full range.
#[allow(non_upper_case_globals)]
fn colour(code: &str, space: u32, encoding: u32, range: u32) -> Colour {
    let matrix = match (encoding, space) {
        (v4l2_ycbcr_encoding_V4L2_YCBCR_ENC_709 | v4l2_ycbcr_encoding_V4L2_YCBCR_ENC_XV709, _)
        | (0, v4l2_colorspace_V4L2_COLORSPACE_REC709 | v4l2_colorspace_V4L2_COLORSPACE_DCI_P3) => Matrix::Bt709,
        (v4l2_ycbcr_encoding_V4L2_YCBCR_ENC_BT2020 | v4l2_ycbcr_encoding_V4L2_YCBCR_ENC_BT2020_CONST_LUM, _)
        | (0, v4l2_colorspace_V4L2_COLORSPACE_BT2020) => Matrix::Bt2020,
        (v4l2_ycbcr_encoding_V4L2_YCBCR_ENC_SMPTE240M, _) | (0, v4l2_colorspace_V4L2_COLORSPACE_SMPTE240M) => {
            Matrix::Smpte240
        }
        _ => Matrix::Bt601,
    };
    let limited_range = match range {
        v4l2_quantization_V4L2_QUANTIZATION_DEFAULT => {
            matches!(code, "YUYV" | "UYVY" | "NV12" | "NM12") && space != v4l2_colorspace_V4L2_COLORSPACE_JPEG
        }
        range => range == v4l2_quantization_V4L2_QUANTIZATION_LIM_RANGE,
    };
    Colour { matrix, limited_range }
}
