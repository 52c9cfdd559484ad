//! The parts of the docs that are made from the code. `make docs` writes them.

use std::collections::BTreeMap;

use morsel::command::COMMANDS;

#[test]
fn the_table_of_commands_is_that_of_the_code() {
    let mut rows = BTreeMap::<_, Vec<String>>::new();
    for command in COMMANDS {
        rows.entry(command.treatment.describe()).or_default().push(command.name.to_uppercase());
    }
    let rows = rows.iter().map(|((treatment, how), names)| format!("| {treatment} | {how} | {} |\n", names.join(" ")));
    let table = format!("| Treatment | How | Commands |\n|---|---|---|\n{}", rows.collect::<String>());

    let path = concat!(env!("CARGO_MANIFEST_DIR"), "/docs/commands.md");
    let page = std::fs::read_to_string(path).expect("the page");
    let (before, rest) = page.split_once("<!-- treatments -->\n").expect("the start of the table");
    let (_, after) = rest.split_once("<!-- /treatments -->").expect("the end of the table");
    let expected = format!("{before}<!-- treatments -->\n{table}<!-- /treatments -->{after}");
    if std::env::var_os("MORSEL_WRITE_DOCS").is_some() {
        return std::fs::write(path, expected).expect("write the page");
    }
    assert!(page == expected, "docs/commands.md is out of date: run `make docs`");
}
