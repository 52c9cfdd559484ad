//! A rule's glob means the same to Redis, to the proxy, and to the Lua pattern that scripts get in its place.

use crate::support::*;

#[test]
fn random_rules_match_the_keys_that_redis_would_list() {
    let mut rng = Rng(1);
    let mut text = |parts: &[&str], most| (0..rng.range(1..most)).map(|_| rng.pick(parts)).collect::<String>();
    let letters = ["a", "a", "b", "-", "%", ".", "]", "^", "$", "(", "\\", "\0", " "];
    let tokens = [&letters[..], &["*", "*", "*", "?", "?", "[", "[", "[^", "[a-b]", "[%-a]"]].concat();
    // Each rule has a number of its own in front, so that no other rule matches its keys.
    let globs: Vec<_> = (0..150).map(|rule| format!("{rule}:{}", text(&tokens, 5))).collect();
    let tails: Vec<_> = (0..30).map(|_| text(&letters, 4)).collect();
    let rule = |glob| format!("[[rule]]\nmatch = {}\nchunk_size = \"64\"\n", serde_json::to_string(glob).unwrap());
    let stack = Stack::with("", |morsel| morsel.config(&globs.iter().map(rule).collect::<String>()));
    let (mut client, mut direct, value, mut matches) = (stack.client(), stack.direct(), [b'v'; 70], 0);

    for write in [cmd!("MSET"), cmd!("EVAL", b"redis.call('MSET', unpack(ARGV))", 0)] {
        for (number, glob) in globs.iter().enumerate() {
            let keys: Vec<_> = tails.iter().map(|tail| format!("{number}:{tail}").into_bytes()).collect();
            client.ok("FLUSHALL");
            assert!(!client.call(keys.iter().fold(write.clone(), |it, key| it.with(key).with(value))).is_error(""));
            let listed = direct.call(cmd!("KEYS", glob.as_bytes()));
            let lengths = direct.pipeline(&keys.iter().map(|key| cmd!("STRLEN", key)).collect::<Vec<_>>());
            for (key, length) in keys.iter().map(Reply::bulk).zip(lengths) {
                let is_chunked = length == Reply::Int(MANIFEST_LEN as i64);
                assert_eq!(is_chunked, listed.items().contains(&key), "{glob:?} on {key:?} by {write:?}");
                matches += usize::from(is_chunked);
            }
        }
    }
    assert!(matches > 200, "only {matches} keys matched");
}
