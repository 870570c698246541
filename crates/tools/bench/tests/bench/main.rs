//! Short modelled runs. Time is virtual, so their figures are the same on any machine.

mod bill;
mod model;
