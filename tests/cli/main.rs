//! The binary as its users meet it, with nothing installed but Rust.

#[cfg(all(feature = "demo", feature = "train"))]
mod demo;
mod eval;
mod images;
mod recipes;
mod station;
#[path = "../support/mod.rs"]
mod support;
mod web;
