//! The largest inputs gonogo accepts. Each is checked before memory is set aside for it.

/// Pixels in one frame or mask.
pub const IMAGE_PIXELS: u64 = 64_000_000;
/// Bytes in one image file.
pub const IMAGE_BYTES: u64 = 512 << 20;
/// Bytes in a model, side files included.
pub const MODEL_BYTES: u64 = 1 << 30;
/// Bytes in any one tensor that a model computes.
pub const TENSOR_BYTES: u64 = 2 << 30;
/// Bytes in a config or calibration file.
pub const TEXT_BYTES: u64 = 16 << 20;
/// Pixels in the working image.
pub const WORKING_PIXELS: u64 = 4096 * 4096;
/// Shortest side of the working image: one vector of the widest SIMD unit.
pub const WORKING_SIDE_MIN: u32 = 16;
/// Tiles that the model runs on for one frame.
pub const TILES: usize = 65_536;
/// Standard deviation of the smoothing, in working pixels.
pub const SIGMA: f32 = 32.0;
/// Side of the SSIM window.
pub const SSIM_WINDOW: usize = 31;
/// Regions in one result; the strongest are kept.
pub const REGIONS: usize = 16;
/// Bytes in a part id.
pub const PART_ID_BYTES: usize = 256;
/// Worker threads.
pub const THREADS: usize = 256;
