//! Results on standard output.

use std::io::{self, Write};

use anyhow::Result;

/// Like `println!`, but a closed pipe is an error to return, not a panic.
macro_rules! say {
    ($($format:tt)*) => {
        $crate::cli::output::line(&format!($($format)*))
    };
}
pub(super) use say;

/// Names come from outside, and must not drive the terminal or pass for lines of their own.
pub fn printable(text: &str) -> String {
    text.chars().flat_map(|c| if c.is_control() { c.escape_default().collect() } else { vec![c] }).collect()
}

pub fn line(text: &str) -> Result<()> {
    Ok(writeln!(io::stdout(), "{}", printable(text))?)
}

pub fn json(value: &impl serde::Serialize) -> Result<()> {
    Ok(writeln!(io::stdout(), "{}", serde_json::to_string(value)?)?)
}

/// The first column to the left, the others to the right.
pub fn table(rows: &[Vec<String>]) -> Result<()> {
    let width = |column: usize| {
        rows.iter().filter_map(|row| row.get(column)).map(|cell| cell.chars().count()).max().unwrap_or(0)
    };
    let widths: Vec<usize> = (0..rows.first().map_or(0, Vec::len)).map(width).collect();
    let pad = |(column, (cell, &width)): (usize, (&String, &usize))| {
        if column == 0 { format!("{cell:width$}") } else { format!("{cell:>width$}") }
    };
    rows.iter().try_for_each(|row| line(&row.iter().zip(&widths).enumerate().map(pad).collect::<Vec<_>>().join("  ")))
}

pub fn is_closed_pipe(error: &anyhow::Error) -> bool {
    let of_csv = error
        .downcast_ref::<csv::Error>()
        .and_then(|error| if let csv::ErrorKind::Io(error) = error.kind() { Some(error) } else { None });
    error.downcast_ref::<io::Error>().or(of_csv).is_some_and(|error| error.kind() == io::ErrorKind::BrokenPipe)
}
