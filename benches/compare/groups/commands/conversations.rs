//! Commands that need more than one connection, or whose replies must be parsed.

use std::time::Duration;

use crate::figures::Figures;
use crate::load::repeat;
use crate::stack::Stack;
use crate::support::{Protocol, Reply, cmd};

pub const SCANNED_KEYS: usize = 500;

pub fn publish(stack: &Stack, message: &[u8], depth: usize, duration: Duration) -> Figures {
    let (mut publisher, mut subscriber) = (stack.client(), stack.client());
    assert_eq!(subscriber.call("SUBSCRIBE news").items()[2], Reply::Int(1));
    let requests = cmd!("PUBLISH news", message).encode().repeat(depth);
    let delivery = Reply::array([Reply::bulk("message"), Reply::bulk("news"), Reply::bulk(message)]);
    repeat(stack, duration, || {
        publisher.write(&requests);
        for _ in 0..depth {
            assert_eq!(publisher.read(), Reply::Int(1));
            assert_eq!(subscriber.read(), delivery);
        }
        depth
    })
}

/// An operation is a whole iteration: a single page would look better the more of it morsel hid.
pub fn scan(stack: &Stack, value: &[u8], duration: Duration) -> Figures {
    let mut client = stack.client();
    for key in 0..SCANNED_KEYS {
        client.ok(cmd!("SET", key, value));
    }
    repeat(stack, duration, || {
        assert_eq!(client.scan("COUNT 100").len(), SCANNED_KEYS);
        1
    })
}

pub fn connect(stack: &Stack, value: &[u8], duration: Duration) -> Figures {
    stack.client().ok(cmd!("SET key", value));
    let value = Reply::bulk(value);
    repeat(stack, duration, || {
        assert_eq!(stack.client().speaking(Protocol::Resp3).call("GET key"), value);
        1
    })
}
