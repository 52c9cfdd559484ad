//! A notation that keeps tables of cases short.

use super::{Command, MIB, json, payload};

/// A value of a few chunks, which morsel handles whole.
pub fn big() -> Vec<u8> {
    payload(1, 200_000)
}

pub fn other() -> Vec<u8> {
    payload(2, 150_001)
}

/// A value that morsel has to stream.
pub fn huge() -> Vec<u8> {
    payload(3, 6 * MIB + 5)
}

/// Parses commands separated by `;`. The words `$big`, `$other` and `$huge` stand for those values,
/// `$json` for one that compresses well, and text between backticks is one argument.
pub fn commands(case: &str) -> Vec<Command> {
    let mut commands = vec![Command::default()];
    for (index, part) in case.split('`').enumerate() {
        let spaced = part.replace(';', " ; ");
        let words = if index % 2 == 1 { vec![part] } else { spaced.split_whitespace().collect() };
        for word in words {
            let args = &mut commands.last_mut().expect("a command").0;
            match word {
                ";" => commands.push(Command::default()),
                "$big" => args.push(big()),
                "$other" => args.push(other()),
                "$json" => args.push(json(4, 200_000)),
                "$huge" => args.push(huge()),
                _ => args.push(word.into()),
            }
        }
    }
    commands
}
