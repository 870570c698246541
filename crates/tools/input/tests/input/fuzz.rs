//! Runs the fuzz target's check on seeded mutations, so that it keeps working between real runs.

#[path = "../../../../../fuzz/checks/input.rs"]
mod input;
#[path = "../../../../../fuzz/checks/smoke.rs"]
mod smoke;

#[test]
fn mutated_files_are_read_or_refused() {
    smoke::run(input::seeds(), input::check);
}
