//! A command as a list of arguments, and its bytes on the wire.

use std::fmt;

/// Builds a [`Command`]. Text is split into words; bytes and numbers are one argument each:
/// `cmd!("SET key", value, "EX", 10)`.
macro_rules! cmd {
    ($($arg:expr),+ $(,)?) => { $crate::support::Command::default()$(.with(&$arg))+ };
}
pub(crate) use cmd;

#[derive(Clone, Default, PartialEq, Eq)]
pub struct Command(pub Vec<Vec<u8>>);

impl Command {
    pub fn with(mut self, arg: impl Arg) -> Self {
        arg.append_to(&mut self.0);
        self
    }

    /// The first argument, in upper case.
    pub fn name(&self) -> String {
        String::from_utf8_lossy(&self.0[0]).to_uppercase()
    }

    pub fn encode(&self) -> Vec<u8> {
        let mut out = format!("*{}\r\n", self.0.len()).into_bytes();
        for arg in &self.0 {
            out.extend_from_slice(format!("${}\r\n", arg.len()).as_bytes());
            out.extend_from_slice(arg);
            out.extend_from_slice(b"\r\n");
        }
        out
    }
}

impl From<&str> for Command {
    fn from(words: &str) -> Self {
        Self::default().with(words)
    }
}

impl From<&Command> for Command {
    fn from(command: &Command) -> Self {
        command.clone()
    }
}

impl fmt::Debug for Command {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.iter().map(|arg| abridge(arg)).collect::<Vec<_>>().join(" "))
    }
}

/// Bytes as a failure message should show them: escaped, and cut short if they would flood it.
pub(super) fn abridge(bytes: &[u8]) -> String {
    match bytes.len() {
        1..=40 if bytes.iter().all(u8::is_ascii_graphic) => bytes.escape_ascii().to_string(),
        0..=60 => format!("\"{}\"", bytes.escape_ascii()),
        61..=600 if bytes.is_ascii() && bytes.contains(&b' ') => format!("{:?}", String::from_utf8_lossy(bytes)),
        len => format!("<{len} bytes: {}..{}>", bytes[..12].escape_ascii(), bytes[len - 6..].escape_ascii()),
    }
}

/// What [`cmd!`] accepts.
pub trait Arg {
    fn append_to(&self, args: &mut Vec<Vec<u8>>);
}

impl<T: Arg + ?Sized> Arg for &T {
    fn append_to(&self, args: &mut Vec<Vec<u8>>) {
        (**self).append_to(args);
    }
}

macro_rules! arg {
    (|$value:ident| $arguments:expr, for $($type:ty),+) => {$(
        impl Arg for $type {
            fn append_to(&self, args: &mut Vec<Vec<u8>>) {
                let $value = self;
                args.extend($arguments);
            }
        }
    )+};
}
arg!(|text| text.split_whitespace().map(Vec::from), for str, String);
arg!(|bytes| [bytes.to_vec()], for [u8], Vec<u8>);
arg!(|number| [number.to_string().into_bytes()], for i32, i64, u16, u64, usize);
arg!(|command| command.0.iter().cloned(), for Command);

impl<const N: usize> Arg for [u8; N] {
    fn append_to(&self, args: &mut Vec<Vec<u8>>) {
        args.push(self.to_vec());
    }
}
