//! The vector code against the definitions written plainly in `f64`.

use fastrand::Rng;
use gonogo::{
    frame::{Mask, WorkingImage},
    geometry::Size,
    scoring::*,
};

fn window(size: Size, at: usize, radius: isize) -> impl Iterator<Item = (isize, isize, usize)> {
    let (width, height) = size.dims();
    let (x, y) = ((at % width) as isize, (at / width) as isize);
    (-radius..=radius).flat_map(move |dy| {
        (-radius..=radius).map(move |dx| (dx, dy, mirror(y + dy, height) * width + mirror(x + dx, width)))
    })
}

fn plain_error(x: &WorkingImage, y: &WorkingImage, settings: &Scoring, at: usize) -> f64 {
    let area = x.size.area();
    let errors = x.values.chunks(area).zip(y.values.chunks(area)).map(|(a, b)| {
        let pairs: Vec<_> = window(x.size, at, settings.ssim_window as isize / 2)
            .map(|(.., i)| (f64::from(a[i]), f64::from(b[i])))
            .collect();
        let n = pairs.len() as f64;
        let sum = |term: &dyn Fn(f64, f64) -> f64| pairs.iter().map(|&(a, b)| term(a, b)).sum::<f64>();
        let (ma, mb) = (sum(&|a, _| a) / n, sum(&|_, b| b) / n);
        let variances = sum(&|a, b| (a - ma).powi(2) + (b - mb).powi(2)) / (n - 1.0);
        let covariance = sum(&|a, b| (a - ma) * (b - mb)) / (n - 1.0);
        let ssim =
            (2.0 * ma * mb + 1e-4) * (2.0 * covariance + 9e-4) / ((ma * ma + mb * mb + 1e-4) * (variances + 9e-4));
        0.84 * (1.0 - ssim) + 0.16 * f64::from((a[at] - b[at]).abs())
    });
    errors.sum::<f64>() / x.channels() as f64
}

fn maps_of(raw: Plane) -> Maps {
    let mut maps = Maps::default();
    maps.raw = raw;
    maps
}

fn random_plane(rng: &mut Rng) -> Plane {
    let size = Size::new(rng.u32(16..80), rng.u32(16..24));
    Plane { size, values: (0..size.area()).map(|_| rng.f32() - 0.5).collect() }
}

#[test]
fn mirroring_repeats_the_edge() {
    assert_eq!((-4..7).map(|i| mirror(i, 3)).collect::<Vec<_>>(), [2, 2, 1, 0, 0, 1, 2, 2, 1, 0, 0]);
}

#[test]
fn the_error_map_is_its_definition_even_on_white() {
    let mut rng = Rng::with_seed(3);
    for (channels, ssim_window, base, spread) in
        [(3, 7, 0.0, 1.0), (1, 7, 0.99, 0.01), (3, 11, 0.0, 0.01), (1, 3, 0.4, 0.2)]
    {
        let size = Size::new(rng.u32(16..50), rng.u32(16..24));
        let [x, y] = [(); 2].map(|()| WorkingImage {
            size,
            values: (0..size.area() * channels).map(|_| base + spread * rng.f32()).collect(),
        });
        let settings = Scoring { ssim_window, ..Scoring::default() };
        let mut maps = Maps::default();
        Scorer::new(&settings, size, None).unwrap().compare(&x, &y, &mut maps);
        for (at, &found) in maps.raw.values.iter().enumerate() {
            let expected = plain_error(&x, &y, &settings, at);
            assert!((f64::from(found) - expected).abs() < 5e-5, "{found} is not {expected}");
        }
    }
}

#[test]
fn smoothing_and_pooling_are_their_definitions() {
    let mut rng = Rng::with_seed(4);
    for (sigma, masked) in [(0.0, false), (0.7, true), (2.0, false), (2.0, true), (6.0, false)] {
        let raw = random_plane(&mut rng);
        let ignored: Vec<bool> = raw.values.iter().map(|_| masked && rng.f32() < 0.3).collect();
        let weight = |dx: isize, dy: isize| (-((dx * dx + dy * dy) as f64) / (2.0 * sigma * sigma + 1e-30)).exp();
        let smooth = |at: usize| {
            let taps = || window(raw.size, at, (4.0 * sigma + 0.5) as isize);
            let kept =
                taps().filter(|&(.., i)| !ignored[i]).map(|(dx, dy, i)| weight(dx, dy) * f64::from(raw.values[i]));
            kept.sum::<f64>() / taps().map(|(dx, dy, _)| weight(dx, dy)).sum::<f64>()
        };
        let mut sorted: Vec<f64> = (0..ignored.len()).filter(|&at| !ignored[at]).map(smooth).collect();
        sorted.sort_by(|a, b| b.total_cmp(a));
        for (pooling, count) in [(Pooling::TopK, sorted.len() / 32), (Pooling::Max, 1), (Pooling::Mean, sorted.len())] {
            let settings = Scoring { sigma, pooling, top_fraction: 1.0 / 32.0, ..Scoring::default() };
            let mask = masked.then(|| Mask { size: raw.size, marked: ignored.clone() });
            let score = Scorer::new(&settings, raw.size, mask).unwrap().score(&mut maps_of(raw.clone()));
            let expected = sorted[..count].iter().sum::<f64>() / count as f64;
            assert!((score - expected).abs() < 1e-6, "{pooling:?} at sigma {sigma}: {score} is not {expected}");
        }
    }
}

#[test]
fn one_value_that_is_not_finite_spoils_the_score() {
    let mut rng = Rng::with_seed(5);
    for bad in [f32::NAN, -f32::NAN, f32::INFINITY, f32::NEG_INFINITY] {
        for pooling in [Pooling::TopK, Pooling::Max, Pooling::Mean] {
            let mut raw = random_plane(&mut rng);
            let at = rng.usize(..raw.values.len());
            raw.values[at] = bad;
            let scorer = Scorer::new(&Scoring { sigma: 0.0, pooling, ..Scoring::default() }, raw.size, None).unwrap();
            assert!(!scorer.score(&mut maps_of(raw)).is_finite());
        }
    }
}

#[test]
fn bilinear_resizing_uses_pixel_centres() {
    let mut plane = Plane::default();
    Bilinear::default().resize(&[0.0, 4.0, 8.0, 12.0], Size::square(2), Size::square(4), &mut plane);
    assert_eq!(plane.values, [0., 1., 3., 4., 2., 3., 5., 6., 6., 7., 9., 10., 8., 9., 11., 12.]);
}

#[test]
fn components_agree_with_flooding() {
    let mut rng = Rng::with_seed(6);
    for _ in 0..200 {
        let (size, density) = (Size::new(rng.u32(1..20), rng.u32(1..20)), rng.f32());
        let marked: Vec<bool> = (0..size.area()).map(|_| rng.f32() < density).collect();
        let (mut flooded, mut count) = (vec![None; marked.len()], 0);
        for start in (0..marked.len()).filter(|&at| marked[at]) {
            let (mut open, fresh) = (vec![start], flooded[start].is_none());
            while let Some(at) = open.pop() {
                if marked[at] && flooded[at].is_none() {
                    flooded[at] = Some(count);
                    open.extend(window(size, at, 1).map(|(.., i)| i));
                }
            }
            count += usize::from(fresh);
        }
        let (runs, found) = components(&marked, size.width as usize);
        let mut labels = vec![None; marked.len()];
        for run in runs {
            labels[run.row * size.width as usize..][run.columns].fill(Some(run.region));
        }
        assert_eq!((labels, found), (flooded, count));
    }
}

#[test]
fn the_quantile_rejects_the_share_it_promises() {
    let mut rng = Rng::with_seed(7);
    let (mut total, mut covered) = (0.0, 0);
    for _ in 0..2000 {
        let scores: Vec<f64> = (0..39).map(|_| rng.f64()).collect();
        let threshold = Threshold::default().fitted(&scores).unwrap();
        let [low, high] = threshold.expectation(&scores).unwrap().interval;
        total += 1.0 - threshold.value;
        covered += usize::from((low..high).contains(&(1.0 - threshold.value)));
    }
    assert!((total / 2000.0 - 0.05).abs() < 0.003, "{total}");
    assert!((1870..1930).contains(&covered), "{covered}");
}

#[test]
fn few_or_identical_scores() {
    let scores = [1.0, 2.0, 3.0, 6.0];
    let threshold = Threshold::default().fitted(&scores).unwrap();
    let expectation = threshold.expectation(&scores).unwrap();
    assert_eq!((threshold.value, expectation.images_needed), (6.0, Some(19)));
    assert!((expectation.rate - 0.2).abs() < 1e-12);
    let mahalanobis = Threshold { method: Method::Mahalanobis, ..Threshold::default() };
    assert_eq!(mahalanobis.fitted(&scores).unwrap().value, 3.0 + 3.0 * 3.5f64.sqrt());
    for same in [0.0, 0.1] {
        assert!(Threshold::default().fitted(&[same; 30]).is_err());
    }
}
