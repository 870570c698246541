mod rules;
mod seeds;
mod shared;
