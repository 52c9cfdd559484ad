//! Redis's glob patterns, as `KEYS` and `SCAN … MATCH` read them.
//!
//! Path-glob crates will not do: they give `/` and `{}` a meaning, and reject patterns that Redis accepts.

/// Whether `KEYS pattern` would list a key named `text`. Takes at most `pattern.len() * text.len()` steps.
pub fn matches(pattern: &[u8], text: &[u8]) -> bool {
    // Redis's matcher lets no star match the empty key, but its commands skip the matcher for a lone star.
    if text.is_empty() {
        return pattern.is_empty() || pattern == b"*";
    }

    let (mut pattern, mut text) = (pattern, text);
    // Every other token takes exactly one byte, so only the latest star ever needs to take more.
    let mut latest_star = None;
    while let [byte, later_text @ ..] = text {
        if let [b'*', after_star @ ..] = pattern {
            if after_star.is_empty() {
                return true;
            }
            pattern = after_star;
            latest_star = Some((after_star, later_text));
        } else if let Some(later_pattern) = match_token(pattern, *byte) {
            (pattern, text) = (later_pattern, later_text);
        } else if let Some((after_star, untaken)) = latest_star {
            (pattern, text) = (after_star, untaken);
            latest_star = untaken.get(1..).map(|untaken| (after_star, untaken));
        } else {
            return false;
        }
    }
    pattern.iter().all(|&token| token == b'*')
}

/// What follows the pattern's first token, if that token accepts `byte`.
fn match_token(pattern: &[u8], byte: u8) -> Option<&[u8]> {
    match pattern {
        [] => None,
        [b'?', rest @ ..] => Some(rest),
        [b'[', b'^', class @ ..] => {
            let (found, rest) = search_class(class, byte);
            (!found).then_some(rest)
        }
        [b'[', class @ ..] => {
            let (found, rest) = search_class(class, byte);
            found.then_some(rest)
        }
        [b'\\', literal, rest @ ..] | [literal, rest @ ..] => (*literal == byte).then_some(rest),
    }
}

/// Whether a class holds `byte`, and what follows the class. One that is never closed ends with the pattern.
fn search_class(mut class: &[u8], byte: u8) -> (bool, &[u8]) {
    let mut found = false;
    loop {
        class = match class {
            [] => return (found, class),
            [b']', rest @ ..] => return (found, rest),
            [b'\\', member, rest @ ..] => {
                found |= *member == byte;
                rest
            }
            [from, b'-', to, rest @ ..] => {
                // Redis compares C chars, which are signed on x86, and takes the ends in either order.
                let (from, to) = (from.cast_signed(), to.cast_signed());
                found |= (from.min(to)..=from.max(to)).contains(&byte.cast_signed());
                rest
            }
            [member, rest @ ..] => {
                found |= *member == byte;
                rest
            }
        };
    }
}
