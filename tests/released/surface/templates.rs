//! The parameters and outputs of the SAM templates, each of whose properties is on one line.

use super::{Surface, assert_breaks, read};

pub fn surface(read: impl Fn(&str) -> String) -> Surface {
    let mut surface = Surface::default();
    for path in ["template.yaml", "examples/subscriber/template.yaml"] {
        let (template, mut section, mut name) = (read(path), "", "");
        for line in template.lines().filter(|line| !line.trim_start().starts_with('#')) {
            let Some((key, value)) = line.split_once(':') else { continue };
            let (value, subject) = (value.trim().trim_matches('"'), format!("{path} {section} {name}"));
            match (key.len() - key.trim_start().len(), section, key.trim()) {
                (0, _, key) => section = key,
                (2, "Parameters", key) => {
                    name = key;
                    surface.add(path, format!("needs {name}"));
                }
                (2, _, key) => name = key,
                (4, "Parameters", "Type") => surface.add(&subject, format!("is a {value}")),
                (4, "Parameters", "Default") => {
                    surface.claims(path).remove(&format!("needs {name}"));
                    surface.add(&subject, format!("defaults to '{value}'"));
                }
                (4, "Parameters", "AllowedValues") => {
                    let values = value.trim_matches(['[', ']']).split(", ").map(|value| value.trim_matches('"'));
                    surface.claims(&subject).extend(values.map(|value| format!("takes {value}")));
                    surface.add(&subject, "needs a listed value");
                }
                (4, "Parameters", "AllowedPattern") => surface.add(&subject, format!("needs to match {value}")),
                (4, "Parameters", "MinValue" | "MinLength") => surface.add(&subject, format!("needs at least {value}")),
                (4, "Parameters", "MaxValue" | "MaxLength") => surface.add(&subject, format!("needs at most {value}")),
                (4, "Outputs", "Value") => surface.add(&subject, "has a value"),
                (4, "Outputs", "Condition") => surface.add(&subject, format!("needs {value}")),
                _ => {}
            }
        }
    }
    surface
}

#[test]
fn each_way_to_break_a_template_is_noticed() {
    let today = surface(read);
    for (old, new, expected) in [
        ("  FanOut:", "  Push:", "template.yaml Parameters FanOut is gone"),
        ("Default: iam", "Default: keys", "template.yaml Parameters AccessMode no longer defaults to 'iam'"),
        ("[iam, keys]", "[iam]", "template.yaml Parameters AccessMode no longer takes keys"),
        ("MinValue: 256", "MinValue: 512", "template.yaml Parameters FetchMemory now needs at least 512"),
        ("\nParameters:", "\nParameters:\n  Owner:\n    Type: String", "template.yaml now needs Owner"),
        ("  AdminUrl:", "  Url:", "template.yaml Outputs AdminUrl is gone"),
        ("\n  TableName:", "\n  TableName:\n    Condition: Asked", "template.yaml Outputs TableName now needs Asked"),
        ("\n  Topic:", "\n  Name:", "examples/subscriber/template.yaml Parameters Topic is gone"),
    ] {
        assert_breaks(&surface(|path| read(path).replace(old, new)), &today, expected);
    }
}
