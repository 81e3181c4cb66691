//! The vector code against plain definitions. It stands apart from the unit tests so that running it on each ARM does
//! not compile the library again.

mod bayer;
mod operators;
mod scoring;
