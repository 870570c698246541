//! Prints the records in a file, each after its key: `cargo run -p wadi-input --example read FILE [KEY_FIELD]`.

use std::fs::File;
use std::io::Write;
use std::path::PathBuf;
use std::process::ExitCode;

use wadi_input::{Options, Reader};

fn print_records() -> Result<(), Box<dyn std::error::Error>> {
    let path = PathBuf::from(std::env::args_os().nth(1).ok_or("name a file")?);
    let mut options = Options::default();
    options.key_field = std::env::args().nth(2);
    let mut reader = Reader::new(File::open(&path)?, Some(&path), options)?;
    let mut out = std::io::stdout().lock();
    while let Some(row) = reader.next() {
        reader.take_notices().iter().for_each(|notice| eprintln!("note: {notice}"));
        let record = row?.record;
        if let Some(key) = &record.key {
            out.write_all(&[key, &b"\t"[..]].concat())?;
        }
        out.write_all(&[record.value.as_deref().unwrap_or(b"null"), b"\n"].concat())?;
    }
    Ok(())
}

fn main() -> ExitCode {
    print_records().inspect_err(|error| eprintln!("error: {error}")).map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}
