//! AUPIMO (Bertoldo, Ameln, Vaidya and Akcay, BMVC 2024), exactly, from only the top pixels of the good images.

/// The shared false-positive rates that recall is averaged between.
pub const PIMO_BOUNDS: [f64; 2] = [1e-5, 1e-4];
const LEAST_GOOD_PIXELS: u64 = 100_000;
const CURVE_POINTS: usize = 41;

/// The highest pixels of the good images, each weighted by one over its image's size.
pub struct GoodPixels {
    top: Vec<(f32, u32)>,
    /// At most this many good images will be added.
    expected_images: usize,
    images: usize,
    pixels: u64,
    floor: f32,
    next_trim: usize,
}

impl GoodPixels {
    pub fn new(expected_images: usize) -> Self {
        Self { top: Vec::new(), expected_images, images: 0, pixels: 0, floor: f32::NEG_INFINITY, next_trim: 4096 }
    }

    /// Adds some pixels of an image that has `size` in all.
    pub fn add(&mut self, values: &[f32], size: usize) {
        for run in values.chunks(64) {
            if run.iter().fold(false, |any, &value| any | (value > self.floor)) {
                self.top.extend(run.iter().filter(|&&value| value > self.floor).map(|&value| (value, size as u32)));
            }
        }
        if self.top.len() >= self.next_trim {
            self.trim();
        }
    }

    /// Counts an image whose pixels have been added.
    pub fn count_image(&mut self, size: usize) {
        (self.images, self.pixels) = (self.images + 1, self.pixels + size as u64);
    }

    /// Keeps enough pixels to pass the upper bound, with a margin for rounding.
    fn trim(&mut self) {
        self.top.sort_unstable_by(|a, b| b.0.total_cmp(&a.0));
        let (mut total, enough) = (0.0, 1.001 * PIMO_BOUNDS[1] * self.expected_images as f64);
        let reaches = |&(_, size): &(f32, u32)| {
            total += f64::from(size).recip();
            total > enough
        };
        if let Some(last) = self.top.iter().position(reaches) {
            self.top.truncate(last + 1);
            self.floor = self.top[last].0;
        }
        self.next_trim = 4096.max(2 * self.top.len());
    }

    pub fn merge(&mut self, other: &Self) {
        self.top.extend(&other.top);
        (self.images, self.pixels) = (self.images + other.images, self.pixels + other.pixels);
    }

    /// The scale that defective images are measured on, or why there is none.
    pub fn into_scale(mut self) -> Result<PimoScale, String> {
        if self.pixels < LEAST_GOOD_PIXELS {
            return Err(format!("it needs 100,000 pixels of good images, and there are {}", self.pixels));
        }
        self.trim();
        let mut rate = 0.0;
        let step = |&(value, size): &(f32, u32)| {
            rate += 1.0 / (f64::from(size) * self.images as f64);
            (value, rate)
        };
        Ok(PimoScale { steps: self.top.iter().map(step).collect() })
    }
}

/// Good pixels in falling order, each with the shared false-positive rate of it and those before it.
pub struct PimoScale {
    steps: Vec<(f32, f64)>,
}

/// What one defective image's defect pixels come to.
#[derive(Clone, Debug)]
pub struct PimoImage {
    pixels: u64,
    area: f64,
    /// How many pixels are first caught at each point of the curve.
    caught: [u64; CURVE_POINTS],
}

impl PimoScale {
    /// The lowest threshold whose shared false-positive rate is at most the lower bound.
    pub fn threshold_limit(&self) -> f32 {
        let index = self.steps.partition_point(|&(_, rate)| rate <= PIMO_BOUNDS[0] * (1.0 + 1e-9));
        self.steps[index.min(self.steps.len() - 1)].0
    }

    pub fn image(&self) -> PimoImage {
        PimoImage { pixels: 0, area: 0.0, caught: [0; CURVE_POINTS] }
    }

    /// Adds defect pixels. One is caught at every rate that tolerates all the good pixels at or above it.
    pub fn add(&self, image: &mut PimoImage, values: &[f32]) {
        let (limit, lowest) = (self.threshold_limit(), self.steps[self.steps.len() - 1].0);
        image.pixels += values.len() as u64;
        for &value in values.iter().filter(|&&value| value > lowest) {
            let position = if value > limit {
                0.0
            } else {
                let rate = self.steps[self.steps.partition_point(|&(good, _)| good >= value) - 1].1;
                (rate / PIMO_BOUNDS[0]).log(PIMO_BOUNDS[1] / PIMO_BOUNDS[0])
            };
            if position <= 1.0 {
                image.area += 1.0 - position;
                image.caught[(position * (CURVE_POINTS - 1) as f64).ceil() as usize] += 1;
            }
        }
    }
}

impl PimoImage {
    pub fn aupimo(&self) -> f64 {
        self.area / self.pixels as f64
    }

    /// Defect pixels above the threshold limit, and in all.
    pub fn at_limit(&self) -> (u64, u64) {
        (self.caught[0], self.pixels)
    }

    /// Recall, at even steps of the logarithm of the rate from one bound to the other.
    pub fn curve(&self) -> Vec<f64> {
        self.caught
            .iter()
            .scan(0, |total, count| Some(std::mem::replace(total, *total + count) + count))
            .map(|n| n as f64 / self.pixels as f64)
            .collect()
    }
}
