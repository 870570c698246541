//! The commands and their flags, from `wadi --help`.

use std::collections::{BTreeMap, BTreeSet};

use super::{Surface, assert_breaks};
use crate::harness::{Ran, Running, wadi};

/// For each flag, as in `wadi cost --tier`, values that it takes.
pub type Values = BTreeMap<String, BTreeSet<String>>;

/// Clap checks the values that come before `--help`, and then runs nothing.
fn ask(line: &str) -> Ran {
    let words: Vec<_> = line.split(' ').skip(1).chain(["--help"]).collect();
    Running::start(&mut wadi(&words)).finish()
}

/// The help of every command, by its words.
pub fn helps() -> BTreeMap<String, String> {
    let (mut helps, mut unread) = (BTreeMap::new(), vec![String::from("wadi")]);
    while let Some(command) = unread.pop() {
        let help = ask(&command).ok();
        let listed = help.lines().skip_while(|line| *line != "Commands:").skip(1).take_while(|line| !line.is_empty());
        let names = listed.filter_map(|line| line[2..].split(' ').next()).filter(|name| !matches!(*name, "" | "help"));
        unread.extend(names.map(|name| format!("{command} {name}")));
        helps.insert(command, help);
    }
    helps
}

/// The entry of each argument and flag, on one line. The flags are named, and the arguments numbered.
fn entries(help: &str) -> Vec<(String, String)> {
    let (mut entries, mut arguments) = (Vec::<(String, String)>::new(), 0);
    for line in help.lines().skip_while(|line| !line.starts_with("Usage:")) {
        let (text, indent) = (line.trim(), line.len() - line.trim_start().len());
        let flag = text.split([' ', '[', '.']).find(|word| word.starts_with("--"));
        if let Some(flag) = flag.filter(|_| text.starts_with('-') && indent <= 6) {
            entries.push((flag.into(), text.into()));
        } else if text.starts_with(['<', '[']) && indent == 2 {
            arguments += 1;
            entries.push((format!("argument {arguments}"), text.into()));
        } else if let Some((_, entry)) = entries.last_mut().filter(|_| indent > 0) {
            *entry += &format!(" {text}");
        }
    }
    entries
}

fn claims(entry: &str) -> BTreeSet<String> {
    let mut claims = BTreeSet::new();
    let synopsis = entry.split("  ").next().unwrap();
    if let Some((short, _)) = synopsis.split_once(", --") {
        claims.insert(format!("has the short form {short}"));
    }
    if entry.starts_with('-') && synopsis.contains('<') {
        claims.insert("takes a value".into());
        claims.extend((!synopsis.contains('[')).then(|| "needs a value".into()));
    }
    for note in entry.split('[').filter_map(|rest| rest.split_once(']')?.0.split_once(": ")) {
        match note {
            ("env", variable) => claims.extend(variable.split('=').next().map(|name| format!("reads {name}"))),
            ("default", value) => claims.extend([format!("defaults to {value}")]),
            ("alias" | "aliases", names) => claims.extend(names.split(", ").map(|name| format!("is also {name}"))),
            ("possible values", values) => claims.extend(values.split(", ").map(|value| format!("takes {value}"))),
            _ => {}
        }
    }
    claims
}

/// The flags that every command has, which are recorded once.
fn global_flags(helps: &BTreeMap<String, String>) -> Vec<String> {
    entries(&helps["wadi"]).into_iter().map(|(flag, _)| flag).filter(|flag| flag != "--version").collect()
}

pub fn surface(helps: &BTreeMap<String, String>) -> Surface {
    let (mut surface, global) = (Surface::default(), global_flags(helps));
    for (command, help) in helps {
        let (entries, usage) = (entries(help), help.lines().find(|line| line.starts_with("Usage:")).unwrap());
        // Of a choice, as in `<--to <TO>|--offset <OFFSET>>`, only the first is seen, so that a choice can grow.
        let needed =
            usage.split([' ', '<']).filter(|word| word.starts_with("--")).flat_map(|word| word.split('|').next());
        surface.claims(command).extend(needed.map(|flag| format!("needs {flag}")));
        if global.iter().all(|flag| entries.iter().any(|(name, _)| name == flag)) {
            surface.add(command, "takes the global flags");
        }
        for (name, entry) in entries.iter().filter(|(name, _)| command == "wadi" || !global.contains(name)) {
            surface.claims(command).extend(entry.starts_with('<').then(|| format!("needs {name}")));
            surface.claims(&format!("{command} {name}")).extend(claims(entry));
        }
    }
    surface
}

/// Most flags give their values in prose. So this tries each word of a flag's help, and of its complaint.
pub fn values(helps: &BTreeMap<String, String>) -> Values {
    let (mut values, global) = (Values::new(), global_flags(helps));
    for (command, help) in helps {
        for (flag, entry) in entries(help).iter().filter(|(name, _)| name.starts_with('-') && !global.contains(name)) {
            let flag = format!("{command} {flag}");
            let complaint = ask(&format!("{flag}=?")).err;
            if complaint.contains("invalid value") {
                let words = [entry, &complaint].into_iter().flat_map(|text| text.split([' ', '\n']));
                let words: BTreeSet<_> = words.map(|word| word.trim_matches(|c: char| !c.is_alphanumeric())).collect();
                let taken = words.into_iter().filter(|word| word.contains(char::is_alphabetic));
                for word in taken.filter(|word| ask(&format!("{flag}={word}")).code == Some(0)) {
                    values.entry(flag.clone()).or_default().insert(word.into());
                }
            }
        }
    }
    values
}

pub fn refused(values: &Values) -> Vec<String> {
    let lines = values.iter().flat_map(|(flag, values)| values.iter().map(move |value| format!("{flag}={value}")));
    lines.filter(|line| ask(line).code != Some(0)).map(|line| format!("{line} is refused")).collect()
}

#[test]
fn each_way_to_break_a_command_is_noticed() {
    let helps = helps();
    let today = surface(&helps);
    for (command, old, new, expected) in [
        ("wadi produce", "--key-field", "--key", "--key-field is gone"),
        ("wadi produce", "-H, --header", "    --header", "--header no longer has the short form -H"),
        ("wadi produce", "--quiet", "--quiet <LEVEL>", "--quiet now needs a value"),
        ("wadi produce", "  [FILE]", "  <FILE>", "now needs argument 2"),
        ("wadi produce", "[OPTIONS]", "--format <FORMAT>", "now needs --format"),
        ("wadi produce", "--stack", "--heap", "no longer takes the global flags"),
        ("wadi dev", "WADI_ADMIN_KEY", "WADI_ROOT_KEY", "--admin-key no longer reads WADI_ADMIN_KEY"),
        ("wadi dev", "wadi-data]", "data]", "--data no longer defaults to wadi-data"),
        ("wadi group reset", "--to-offset", "--at", "--offset no longer is also --to-offset"),
        ("wadi completions", "bash,", "", "argument 1 no longer takes bash"),
    ] {
        let mut changed = helps.clone();
        changed.insert(command.into(), helps[command].replace(old, new));
        assert_breaks(&surface(&changed), &today, &format!("{command} {expected}"));
    }
    let fewer = helps.into_iter().filter(|(command, _)| command != "wadi topic list").collect();
    assert_breaks(&surface(&fewer), &today, "wadi topic list is gone");
    let tiers = [("wadi topic create --tier".into(), ["inline".into(), "gold".into()].into())];
    assert_eq!(refused(&tiers.into()), ["wadi topic create --tier=gold is refused"]);
}
