//! Milliseconds for the second run on one tile of each recipe's model, with tract's own operators and with ours.
//! `benches/instructions.sh` runs it on a clock that ticks once an instruction.

use std::{path::Path, time::Instant};

use anyhow::Result;
use gonogo::{
    model::{Network, Onnx, Session},
    recipe::{Calibration, Recipe},
};

fn main() -> Result<()> {
    for folder in std::env::args().skip(1).filter(|argument| argument != "--bench") {
        let recipe = Recipe::read(Path::new(&folder))?;
        let (onnx, Calibration { model, prepare, .. }) = (Onnx::parse(&recipe.model)?, &recipe.calibration);
        for (name, load) in ["tract's", "ours"].into_iter().zip([Network::load_stock, Network::load]) {
            let network = load(&onnx, model.layout.shape(1, prepare.channels, model.tile), &model.output)?;
            let mut session = Session::default();
            let mut run = || network.run(&mut session, |input| input.fill(0.5), |_| ());
            run()?;
            let start = Instant::now();
            run()?;
            println!("{folder}, {name}: {:.1}", start.elapsed().as_secs_f64() * 1e3);
        }
    }
    Ok(())
}
