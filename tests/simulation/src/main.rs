//! Runs a range of seeds: `cargo run --release -p wadi-simulation -- FIRST COUNT`.

use std::process::ExitCode;

fn main() -> ExitCode {
    let numbers: Result<Vec<u64>, _> = std::env::args().skip(1).map(|argument| argument.parse()).collect();
    let Ok(&[first, count]) = numbers.as_deref() else {
        eprintln!("usage: seeds FIRST COUNT");
        return ExitCode::from(2);
    };
    let runs = wadi_simulation::simulate_all(first..first.saturating_add(count));
    let (acknowledged, failed, unknown) =
        runs.iter().fold((0, 0, 0), |sum, run| (sum.0 + run.fates.0, sum.1 + run.fates.1, sum.2 + run.fates.2));
    println!("{} seeds; {acknowledged} records acknowledged, {failed} failed, {unknown} unknown", runs.len());
    println!("{} shared transactions", runs.iter().map(|run| run.shared_transactions).sum::<usize>());
    match runs.iter().find(|run| !run.problems.is_empty()) {
        Some(run) => {
            eprint!("{run}");
            ExitCode::FAILURE
        }
        None => ExitCode::SUCCESS,
    }
}
