//! The rule that would have a big hash or set sliced.

use crate::settings::Settings;

const LONGEST_PATTERN: usize = 100;

pub(super) fn advice(key: &[u8], settings: &Settings) -> String {
    match settings.rule_for(key) {
        Some(rule) if rule.slice => "slice it with morsel migrate".to_owned(),
        Some(rule) => format!("add slice = true to the rule for {:?}, then run morsel migrate", rule.pattern),
        None => format!("add the rule {{ match = {:?}, slice = true }}, then run morsel migrate", pattern_for(key)),
    }
}

/// Matches the key, and those that differ from it in parts with digits. The first part always stays.
fn pattern_for(key: &[u8]) -> String {
    let literal = |&byte: &u8| match byte {
        b'*' | b'?' | b'[' | b']' | b'\\' => format!("\\{}", char::from(byte)),
        b' '..=b'~' => char::from(byte).to_string(),
        _ => "?".to_owned(),
    };
    let part = |(index, part): (usize, &[u8])| match index > 0 && part.iter().any(u8::is_ascii_digit) {
        true => "*".to_owned(),
        false => part.iter().map(literal).collect(),
    };
    let parts: Vec<String> =
        key[..key.len().min(LONGEST_PATTERN)].split(|&byte| byte == b':').enumerate().map(part).collect();
    parts.join(":") + if key.len() > LONGEST_PATTERN || key.is_empty() { "*" } else { "" }
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_pattern_matches_the_key_and_its_like() {
        for (key, expected) in
            [(&b"cart:42"[..], "cart:*"), (b"v2:u7:tags", "v2:*:tags"), (b"online", "online"), (b"a*\xff\n", "a\\*??")]
        {
            assert_eq!(super::pattern_for(key), expected);
            assert!(crate::glob::matches(expected.as_bytes(), key));
        }
    }
}
