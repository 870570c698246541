mod bounds;
mod csv;
mod detection;
mod encodings;
mod fuzz;
mod json;
mod keys;
mod support;
