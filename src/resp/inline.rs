//! The words of an inline command, with Redis's quoting.

/// `None` if a quote is not closed, or is closed in the middle of a word.
pub fn split(mut line: &[u8]) -> Option<Vec<Vec<u8>>> {
    let mut words = Vec::new();
    loop {
        while line.first().is_some_and(|&byte| is_space(byte)) {
            line = &line[1..];
        }
        if line.is_empty() {
            return Some(words);
        }
        let bare = line.iter().position(|byte| b" \r\t\"'".contains(byte)).unwrap_or(line.len());
        let mut word = line[..bare].to_vec();
        line = &line[bare..];
        if let [quote @ (b'"' | b'\''), rest @ ..] = line {
            line = unquote(*quote, rest, &mut word)?;
        }
        words.push(word);
    }
}

fn is_space(byte: u8) -> bool {
    byte.is_ascii_whitespace() || byte == 0x0b
}

fn unquote<'a>(quote: u8, mut text: &'a [u8], word: &mut Vec<u8>) -> Option<&'a [u8]> {
    let hex = |digit: u8| char::from(digit).to_digit(16).map(|value| value as u8);
    loop {
        let (byte, used) = match (quote, text) {
            (b'"', &[b'\\', b'x', high, low, ..]) if let (Some(high), Some(low)) = (hex(high), hex(low)) => {
                (high << 4 | low, 4)
            }
            (b'"', &[b'\\', escaped, ..]) => {
                (b"nrtba".iter().position(|&name| name == escaped).map_or(escaped, |at| b"\n\r\t\x08\x07"[at]), 2)
            }
            (b'\'', [b'\\', b'\'', ..]) => (b'\'', 2),
            (_, [first, rest @ ..]) if *first == quote => {
                return rest.first().is_none_or(|&next| is_space(next)).then_some(rest);
            }
            (_, &[byte, ..]) => (byte, 1),
            (_, []) => return None,
        };
        word.push(byte);
        text = &text[used..];
    }
}
