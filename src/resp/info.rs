//! The reply to INFO.

use std::str::FromStr;

use super::frame;

pub struct Info(pub String);

impl Info {
    pub fn parse(reply: &[u8]) -> Option<Self> {
        Some(Self(String::from_utf8_lossy(frame::bulk(reply)?).into_owned()))
    }

    pub fn get<T: FromStr>(&self, name: &str) -> Option<T> {
        self.0.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(':')?.parse().ok())
    }

    pub fn is(&self, name: &str, value: &str) -> bool {
        self.get::<String>(name).is_some_and(|found| found == value)
    }

    /// The lines such as `db3:keys=5,…`: the number after `stem`, and the rest.
    pub fn numbered<'a>(&'a self, stem: &'a str) -> impl Iterator<Item = (u32, &'a str)> {
        self.0.lines().filter_map(move |line| {
            let (number, rest) = line.strip_prefix(stem)?.split_once(':')?;
            Some((number.parse().ok()?, rest))
        })
    }

    /// `Redis 7.0.15` or `Valkey 9.1.0`.
    pub fn server(&self) -> String {
        match self.get::<String>("valkey_version") {
            Some(version) => format!("Valkey {version}"),
            None => format!("Redis {}", self.get::<String>("redis_version").unwrap_or_default()),
        }
    }
}

/// One value of a list such as `keys=5,expires=0`.
pub fn part<T: FromStr>(list: &str, name: &str) -> Option<T> {
    list.split(',').find_map(|pair| pair.strip_prefix(name)?.strip_prefix('=')?.parse().ok())
}
