//! Milliseconds for the first run on one tile of each recipe's model, with tract's own operators and with ours.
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
            let start = Instant::now();
            network.run(&mut Session::default(), |input| input.fill(0.5), |_| ())?;
            println!("{folder}, {name}: {:.1}", start.elapsed().as_secs_f64() * 1e3);
        }
    }
    Ok(())
}
