//! The cameras on this box, and what each offers.

use std::path::{Path, PathBuf};

use serde::Serialize;

use super::{controls::Control, device::Device, known_code};
use crate::geometry::Size;

#[derive(Serialize)]
pub struct CameraInfo {
    pub device: PathBuf,
    /// Names that survive a reboot.
    pub stable_paths: Vec<PathBuf>,
    pub name: String,
    pub driver: String,
    pub multi_planar: bool,
    pub formats: Vec<FormatInfo>,
    pub controls: Vec<Control>,
}

#[derive(Serialize)]
pub struct FormatInfo {
    pub code: String,
    pub supported: bool,
    pub sizes: Vec<SizeInfo>,
}

#[derive(Serialize)]
pub struct SizeInfo {
    pub size: Size,
    /// The least size, where any up to `size` may be had.
    pub from: Option<Size>,
    pub fps: Vec<f64>,
}

fn entries(folder: &str) -> Vec<PathBuf> {
    let mut paths: Vec<_> =
        Path::new(folder).read_dir().into_iter().flatten().flatten().map(|entry| entry.path()).collect();
    paths.sort_by_key(|path| (path.as_os_str().len(), path.clone()));
    paths
}

/// Every video node, described or with the reason that it is no usable camera.
pub fn survey() -> Vec<anyhow::Result<CameraInfo>> {
    let links = [entries("/dev/v4l/by-id"), entries("/dev/v4l/by-path")].concat();
    let describe = |path: PathBuf| {
        let device = Device::open(&path)?;
        let format = |code: String| {
            let size = |[least, size]: [Size; 2]| SizeInfo {
                size,
                from: (least != size).then_some(least),
                fps: device.rates(&code, size),
            };
            FormatInfo {
                sizes: device.sizes(&code).into_iter().map(size).collect(),
                supported: known_code(&code).is_ok(),
                code,
            }
        };
        Ok(CameraInfo {
            stable_paths: links
                .iter()
                .filter(|link| link.canonicalize().is_ok_and(|target| target == path))
                .cloned()
                .collect(),
            formats: device.codes().into_iter().map(format).collect(),
            controls: device.controls(),
            multi_planar: device.multi_planar,
            name: device.card,
            driver: device.driver,
            device: path,
        })
    };
    entries("/dev")
        .into_iter()
        .filter(|path| path.as_os_str().as_encoded_bytes().starts_with(b"/dev/video"))
        .map(describe)
        .collect()
}
