//! The synthetic parts as a data set.

use std::path::Path;

use anyhow::{Result, ensure};

use crate::{
    cli::output::say,
    cores, files,
    frame::to_png,
    progress::Progress,
    source::synthetic::{Flaw, draw},
};

const TRAIN: usize = 200;
const TEST_GOOD: usize = 40;
const EACH_FLAW: usize = 10;

pub fn export(root: &Path) -> Result<()> {
    let taken = root.read_dir().is_ok_and(|mut entries| entries.next().is_some());
    ensure!(!taken, "{} is not empty: export to a new folder", root.display());
    let classes = [("train", None, TRAIN), ("test", None, TEST_GOOD)]
        .into_iter()
        .chain(Flaw::ALL.map(|flaw| ("test", Some(flaw), EACH_FLAW)));
    let parts: Vec<_> =
        classes.flat_map(|(split, flaw, count)| (0..count).map(move |number| (split, flaw, number))).collect();
    let write = |(): &mut (), (seed, &(split, flaw, number)): (u64, &(&str, Option<Flaw>, usize))| {
        let ((picture, mask), class) = (draw(seed, flaw), flaw.map_or("good", Flaw::name));
        let mask = flaw.map(|_| (format!("ground_truth/{class}/{number:03}_mask.png"), mask.into()));
        [(format!("{split}/{class}/{number:03}.png"), picture.into())].into_iter().chain(mask).try_for_each(
            |(name, picture)| {
                files::create_folder(files::parent_of(&root.join(&name)))?;
                files::write(&root.join(name), to_png(&picture)?)
            },
        )
    };
    let progress = Progress::on_terminal();
    progress.begin("Drawing", parts.len());
    cores::for_each_in_order((0..).zip(&parts), cores::available(), write, |written| {
        written.map(|()| progress.advance(1))
    })?;
    progress.clear();
    let root = root.display();
    say!("Wrote {} parts to {root}. Try:", parts.len())?;
    say!("  gonogo teach {root}/train/good --out flange")?;
    say!("  gonogo eval {root} --recipe flange --out report")
}
