//! Running the trunk on the tiles of each good image, and of a shifted and relit copy of it.

use anyhow::Result;

use super::{
    bank::Patches,
    heads::{Features, Trunk},
};
use crate::{
    frame::{Preparer, WorkingImage},
    learn::GoodImages,
    model::{Builder, Network, Session, Tiling},
    recipe::Calibration,
};

/// The most that a copy is shifted, as a share of the side, and that its brightness changes.
const SHIFT: f64 = 0.04;
const GAIN: f64 = 0.15;
/// Steps of a low-discrepancy sequence in three dimensions, so that even ten copies cover those ranges.
const STEPS: [f64; 3] = [0.819_172_513_4, 0.671_043_606_7, 0.549_700_477_9];

#[derive(Clone, Copy)]
pub struct View {
    pub image: usize,
    pub varied: bool,
    pub tile: usize,
}

pub struct Views<'a> {
    calibration: &'a Calibration,
    heads: Vec<Features>,
    network: Network,
    pub tiling: Tiling,
    /// By tile, head and cell: whether any of it or its neighbours is inspected.
    wanted: Vec<bool>,
}

/// What one thread reuses from view to view.
#[derive(Default)]
pub struct Looker {
    preparer: Preparer,
    /// The image in `preparer`.
    prepared: Option<usize>,
    /// Its copy, and the image that this is of.
    copy: (WorkingImage, Option<usize>),
    session: Session,
}

impl<'a> Views<'a> {
    pub fn new(trunk: &Trunk, calibration: &'a Calibration, ignored: Option<&[bool]>) -> Result<Self> {
        let (wiring, size) = (&calibration.model, calibration.prepare.size);
        let tiling = Tiling::new(size, wiring.tile, wiring.stride, wiring.margin)?;
        let ((width, height), mut wanted) = (size.dims(), Vec::new());
        for ((left, top), head) in (0..tiling.count())
            .flat_map(|tile| trunk.heads.iter().map(move |head| (tile, head)))
            .map(|(tile, head)| (tiling.corner(tile), head))
        {
            let (side, columns) = ((wiring.tile.width / head.grid.width) as usize, head.grid.width as usize);
            let around = |start: usize, cell: usize, end: usize| {
                (start + cell * side).saturating_sub(side)..end.min(start + (cell + 2) * side)
            };
            let inspected = |cell: usize, ignored: &[bool]| {
                around(top, cell / columns, height)
                    .any(|y| ignored[y * width..][around(left, cell % columns, width)].contains(&false))
            };
            wanted.extend((0..head.grid.area()).map(|cell| ignored.is_none_or(|ignored| inspected(cell, ignored))));
        }
        let network = Network::load(&trunk.for_teaching(), wiring.layout.shape(1, 3, wiring.tile), Builder::OUTPUT)?;
        Ok(Self { calibration, heads: trunk.heads.clone(), network, tiling, wanted })
    }

    /// Each tile of an image, for each of `varied`.
    pub fn of(&self, image: usize, varied: &'static [bool]) -> impl Iterator<Item = View> + use<> {
        let tiles = self.tiling.count();
        varied.iter().flat_map(move |&varied| (0..tiles).map(move |tile| View { image, varied, tile }))
    }

    /// Each head's patches in turn.
    pub fn look(&self, looker: &mut Looker, good: &GoodImages, view: View) -> Result<Vec<f32>> {
        if looker.prepared.replace(view.image) != Some(view.image) {
            good.images[view.image]
                .prepare(&mut looker.preparer, &self.calibration.prepare)
                .inspect_err(|_| looker.prepared = None)?;
        }
        if view.varied && looker.copy.1.replace(view.image) != Some(view.image) {
            let [right, down, gain] = STEPS.map(|step| 2.0 * (0.5 + (view.image + 1) as f64 * step).fract() - 1.0);
            let (image, pixels) =
                (&looker.preparer.image, |share: f64, side: u32| (SHIFT * share * f64::from(side)).round() as isize);
            image.vary(
                (pixels(right, image.size.width), pixels(down, image.size.height)),
                (1.0 + GAIN * gain) as f32,
                &mut looker.copy.0,
            );
        }
        let image = if view.varied { &looker.copy.0 } else { &looker.preparer.image };
        let fill = |input: &mut [f32]| self.calibration.model.gather(image, self.tiling.corner(view.tile), input);
        self.network.run(&mut looker.session, fill, <[f32]>::to_vec)
    }

    pub fn append(&self, view: View, mut features: &[f32], patches: &mut [Patches]) {
        let mut wanted = self.wanted[view.tile * self.wanted.len() / self.tiling.count()..].iter();
        for (head, patches) in self.heads.iter().zip(patches) {
            patches.values.extend(features.split_off(..head.grid.area() * head.channels).unwrap_or_default());
            patches
                .images
                .extend(wanted.by_ref().take(head.grid.area()).map(|wanted| wanted.then_some(view.image as u32)));
        }
    }

    /// Each head's mean over the wanted cells of all images, whose `distances` are by tile, head and cell.
    pub fn mean_distances(&self, distances: &[Vec<f32>]) -> Vec<f32> {
        let head_of = self
            .heads
            .iter()
            .enumerate()
            .flat_map(|(index, head)| std::iter::repeat_n(index, head.grid.area()))
            .cycle();
        let mut sums = vec![(0.0, 0.0); self.heads.len()];
        for ((&distance, _), head) in
            distances.iter().flatten().zip(self.wanted.iter().cycle()).zip(head_of).filter(|((_, wanted), _)| **wanted)
        {
            sums[head] = (sums[head].0 + f64::from(distance), sums[head].1 + 1.0);
        }
        sums.into_iter().map(|(sum, count)| ((sum / count) as f32).max(1e-3)).collect()
    }
}
