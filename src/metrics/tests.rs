use fastrand::Rng;

use super::*;

fn assert_near(found: f64, expected: f64, tolerance: f64) {
    assert!((found - expected).abs() <= tolerance, "{found} is not {expected}");
}

#[test]
fn a_small_case_worked_by_hand() {
    let ranking = Ranking::of_parts(vec![(0.1, false), (0.4, false), (0.35, true), (0.8, true)]).unwrap();
    assert_near(ranking.auroc, 0.75, 1e-12);
    assert_near(ranking.average_precision, 0.5 + 0.5 * 2.0 / 3.0, 1e-12);
    assert_near(ranking.aupr, 0.5 + 0.5 * (0.5 + 2.0 / 3.0) / 2.0, 1e-12);
    assert_eq!((ranking.crossover_threshold, ranking.crossover), (0.4, [0.5, 0.5]));
    let [low, high] = wilson(3, 20).unwrap();
    assert_near(low, 0.0524, 1e-4);
    assert_near(high, 0.3604, 1e-4);
}

#[test]
fn auroc_is_the_share_of_pairs_in_order_with_ties_counted_half() {
    let mut rng = Rng::with_seed(13);
    for _ in 0..100 {
        let mut parts: Vec<_> = (0..rng.usize(..40)).map(|_| (f64::from(rng.u8(..6)), rng.bool())).collect();
        parts.extend([(2.0, true), (3.0, false)]);
        let of = |class: bool| parts.iter().filter(move |part| part.1 == class).map(|part| part.0);
        let pairs: Vec<f64> =
            of(true).flat_map(|bad| of(false).map(move |good| (bad - good).clamp(-0.5, 0.5) + 0.5)).collect();
        assert_near(Ranking::of_parts(parts).unwrap().auroc, pairs.iter().sum::<f64>() / pairs.len() as f64, 1e-12);
    }
}

#[test]
fn one_class_defines_no_ranking_and_no_recall() {
    assert!(Ranking::of_parts(vec![(0.1, false), (0.2, false)]).is_none());
    assert!(Ranking::of_parts(vec![(0.1, true)]).is_none());
    let good_only = Confusion::count([(false, true), (false, false)]);
    assert_eq!([good_only.recall(), good_only.precision(), good_only.f1()], [None; 3]);
    assert_eq!((good_only.false_reject_rate(), wilson(0, 0)), (Some(0.5), None));
}

#[test]
fn binning_moves_no_figure_by_1e_4_at_any_scale() {
    let mut rng = Rng::with_seed(14);
    for (scale, offset) in [(1.0, 0.0), (1e-6, 0.0), (300.0, -200.0), (0.1, 0.45)] {
        let mut draw =
            |shift: f32| (0..20_000).map(|_| offset + scale * (rng.f32() * rng.f32() + shift)).collect::<Vec<_>>();
        let (good, bad) = (draw(0.0), draw(0.2));
        let (mut histogram, mut other) = (Histogram::default(), Histogram::default());
        histogram.add_negatives(&good);
        other.add_positives(&bad, bad.len());
        histogram.merge(&other);
        let parts = good.iter().map(|&v| (v.into(), false)).chain(bad.iter().map(|&v| (v.into(), true))).collect();
        let (binned, exact) = (Ranking::of(histogram.levels()).unwrap(), Ranking::of_parts(parts).unwrap());
        assert_near(binned.auroc, exact.auroc, histogram.auroc_error_bound());
        assert_near(binned.auroc, exact.auroc, 1e-4);
        assert_near(binned.aupr, exact.aupr, 1e-4);
        assert_near(binned.average_precision, exact.average_precision, 2e-4);
    }
}

#[test]
fn aupro_weighs_a_small_region_like_a_large_one() {
    let mut histogram = Histogram::default();
    histogram.add_negatives(&[[0.5; 15].as_slice(), &[0.1; 85]].concat());
    histogram.add_positives(&[0.9; 99], 99);
    histogram.add_positives(&[0.3], 1);
    assert_near(Ranking::of(histogram.levels()).unwrap().aupro.unwrap(), (0.15 * 0.5 + 0.15) / 0.3, 1e-9);
}

#[test]
fn aupimo_is_its_definition_with_ties_and_unequal_images() {
    let mut rng = Rng::with_seed(15);
    let mut draw = |count: usize, low: f32| {
        (0..count).map(|_| ((low + (1.0 - low) * rng.f32()) * 2e5).floor()).collect::<Vec<_>>()
    };
    let (images, defect) = ([draw(90_001, 0.0), draw(310_003, 0.0)], draw(300, 0.9998));
    let mut good = GoodPixels::new(2);
    for image in &images {
        let mut one = GoodPixels::new(2);
        image.chunks(1000).for_each(|row| one.add(row, image.len()));
        one.count_image(image.len());
        good.merge(&one);
    }
    let scale = good.into_scale().unwrap();
    let mut found = scale.image();
    scale.add(&mut found, &defect);

    let above =
        |values: &[f32], threshold: f32| values.iter().filter(|&&v| v > threshold).count() as f64 / values.len() as f64;
    let rates: Vec<_> = (199_900..200_000)
        .map(|t| (t as f32, images.iter().map(|image| above(image, t as f32)).sum::<f64>() / 2.0))
        .collect();
    let threshold = |rate: f64| rates.iter().find(|(_, shared)| *shared <= rate).unwrap().0;
    let recalls = (0..20_000).map(|i| above(&defect, threshold(1e-5 * 10f64.powf((f64::from(i) + 0.5) / 20_000.0))));
    assert_near(found.aupimo(), recalls.sum::<f64>() / 20_000.0, 1e-4);
    assert_eq!(scale.threshold_limit(), threshold(1e-5));
    assert_near(found.curve()[0], above(&defect, threshold(1e-5)), 1e-12);
}

#[test]
fn too_few_good_pixels_define_no_aupimo() {
    let mut good = GoodPixels::new(1);
    good.add(&vec![0.5; 99_999], 99_999);
    good.count_image(99_999);
    assert!(good.into_scale().is_err_and(|reason| reason.contains("99999")));
}
