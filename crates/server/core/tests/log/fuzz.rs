//! Runs the fuzz target's check on seeded mutations, so that it keeps working between real runs.

#[path = "../../../../../fuzz/checks/smoke.rs"]
mod smoke;
#[path = "../../../../../fuzz/checks/stored.rs"]
mod stored;

#[test]
fn mutated_stored_values_open_or_are_named_as_damaged() {
    smoke::run(stored::seeds(), stored::check);
}
