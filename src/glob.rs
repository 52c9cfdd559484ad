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

/// The one key that `pattern` matches, if it has no wildcard and no class.
pub fn literal(mut pattern: &[u8]) -> Option<Vec<u8>> {
    let mut key = Vec::new();
    loop {
        match pattern {
            [] => return Some(key),
            [b'*' | b'?' | b'[', ..] => return None,
            [b'\\', byte, rest @ ..] | [byte, rest @ ..] => {
                key.push(*byte);
                pattern = rest;
            }
        }
    }
}

/// The parts of a pattern: each is a star, or stands for one byte.
pub fn tokens(mut pattern: &[u8]) -> impl Iterator<Item = &[u8]> {
    std::iter::from_fn(move || {
        let rest = match pattern {
            [] => return None,
            [b'[', b'^', class @ ..] | [b'[', class @ ..] => search_class(class, 0).1,
            [b'\\', _, rest @ ..] | [_, rest @ ..] => rest,
        };
        pattern.split_off(..pattern.len() - rest.len())
    })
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

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;
    use proptest::sample::select;
    use proptest::test_runner::RngSeed;

    use super::*;

    #[track_caller]
    fn check(pattern: &str, accepted: &[&str], refused: &[&str]) {
        for text in accepted {
            assert!(matches(pattern.as_bytes(), text.as_bytes()), "{pattern:?} should match {text:?}");
        }
        for text in refused {
            assert!(!matches(pattern.as_bytes(), text.as_bytes()), "{pattern:?} should not match {text:?}");
        }
    }

    #[test]
    fn wildcards_classes_and_escapes_work_as_the_keys_command_documents() {
        check("h?llo", &["hello", "hallo"], &["hllo", "heello", "Hello"]);
        check("h*llo", &["hllo", "heeeello", "hllollo"], &["hllox"]);
        check("h[ae]llo", &["hello", "hallo"], &["hillo"]);
        check("h[^e]llo", &["hallo"], &["hello", "hllo"]);
        check("h[a-b]llo", &["hallo", "hbllo"], &["hcllo", "h-llo"]);
        check(r"h\*[\]]", &["h*]"], &["ha]"]);
    }

    #[test]
    fn braces_slashes_and_exclamation_marks_are_ordinary() {
        check("{a,b}*", &["{a,b}/c/d"], &["a", "b"]);
        check("[!a]", &["!", "a"], &["b"]);
    }

    #[test]
    fn malformed_patterns_mean_what_they_mean_to_redis() {
        check("[ab", &["a", "b"], &["[ab"]);
        check("[]", &[], &["]", "[]"]);
        check("[^", &["x"], &["xx"]);
        check("[z-a]", &["m"], &["-"]);
        check("[a-]", &["]", "_", "a"], &["-"]);
        check(r"a\", &[r"a\"], &["a"]);
    }

    #[test]
    fn the_empty_key_matches_only_a_lone_star_or_the_empty_pattern() {
        check("*", &["", "a"], &[]);
        check("", &[""], &["a"]);
        check("**", &["a"], &[""]);
    }

    #[test]
    fn a_range_compares_signed_bytes() {
        assert!(matches(b"[a-\xff]", b"0"));
        assert!(!matches(b"[a-\xff]", b"z"));
    }

    #[test]
    fn many_stars_do_not_take_exponential_time() {
        check(&format!("{}b", "a*".repeat(1_000)), &[], &[&"a".repeat(100_000)]);
    }

    /// The definition of a star, with no shortcut: it may take any number of bytes.
    fn matches_by_trying_every_split(pattern: &[u8], text: &[u8]) -> bool {
        match (pattern, text) {
            ([b'*', rest @ ..], _) => (0..=text.len()).any(|taken| matches_by_trying_every_split(rest, &text[taken..])),
            (_, []) => pattern.is_empty(),
            (_, [byte, later @ ..]) => {
                match_token(pattern, *byte).is_some_and(|rest| matches_by_trying_every_split(rest, later))
            }
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            cases: 20_000,
            rng_seed: RngSeed::Fixed(6380),
            failure_persistence: None,
            ..ProptestConfig::default()
        })]

        #[test]
        fn going_back_only_to_the_latest_star_loses_no_match(
            pattern in vec(select(&br"aaabb****?[]^-\"[..]), 0..9),
            text in vec(select(&b"aaabbb]-"[..]), 1..9),
        ) {
            prop_assert_eq!(matches(&pattern, &text), matches_by_trying_every_split(&pattern, &text));
        }

        #[test]
        fn a_literal_pattern_matches_its_key_alone(
            pattern in vec(select(&br"aab*?[]\\\"[..]), 0..4),
            text in vec(select(&br"aab*[]\"[..]), 0..3),
        ) {
            if let Some(key) = literal(&pattern) {
                prop_assert!(matches(&pattern, &key));
                prop_assert_eq!(matches(&pattern, &text), key == text);
            }
        }

        #[test]
        fn an_escaped_key_matches_itself_and_nothing_longer(key in vec(any::<u8>(), 0..12), extra: u8) {
            let pattern: Vec<u8> = key.iter().flat_map(|&byte| [b'\\', byte]).collect();
            prop_assert!(matches(&pattern, &key));
            prop_assert!(!matches(&pattern, &[&key[..], &[extra]].concat()));
        }
    }
}
