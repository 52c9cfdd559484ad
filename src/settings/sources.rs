//! Where settings come from, and which source wins.

use std::ffi::OsString;
use std::fs;
use std::path::{Path, PathBuf};

use config::{Config, File, FileFormat, Source, Value, ValueKind};

use super::Error;

/// Two underscores, because Kubernetes injects `MORSEL_PORT` and others for a Service named morsel.
const VARIABLE_PREFIX: &str = "MORSEL__";

const SECTIONS: [&str; 7] = ["server", "upstream", "storage", "limits", "audit", "admin", "log"];

/// The raw input of [`Settings::load`](super::Settings::load), weakest first. Not `Debug`: it may hold passwords.
#[derive(Clone, Default)]
pub struct Sources {
    pub file: Option<PathBuf>,
    /// The process's variables; those without the prefix are ignored.
    pub environment: Vec<(OsString, OsString)>,
    /// Values from the command line, by the name of the setting, such as `server.listen`.
    pub flags: Vec<(&'static str, String)>,
}

impl Sources {
    /// Variables and flags stay text until their setting parses them, so `007` is never read as a number.
    pub(super) fn merge(&self) -> Result<Config, Error> {
        let mut builder = Config::builder();
        if let Some(path) = &self.file {
            builder = builder.add_source(read_file(path)?);
        }
        for (name, value) in &self.environment {
            let name = name.to_string_lossy();
            let Some(unprefixed) = name.strip_prefix(VARIABLE_PREFIX) else { continue };
            let setting = setting_named(unprefixed).ok_or_else(|| {
                Error::invalid(
                    &*name,
                    format!("expected MORSEL__SECTION__NAME, with a section of {}", SECTIONS.join(", ")),
                )
            })?;
            let value = value.to_str().ok_or_else(|| Error::invalid(&*name, "the value is not UTF-8"))?;
            builder = builder.set_override(setting, value)?;
        }
        for (setting, value) in &self.flags {
            builder = builder.set_override(setting, value.as_str())?;
        }
        Ok(builder.build()?)
    }
}

/// `STORAGE__CHUNK_SIZE` is `storage.chunk_size`.
fn setting_named(variable: &str) -> Option<String> {
    let variable = variable.to_ascii_lowercase();
    let (section, name) = variable.split_once("__")?;
    let is_word = !name.is_empty() && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_');
    (SECTIONS.contains(&section) && is_word).then(|| format!("{section}.{name}"))
}

fn read_file(path: &Path) -> Result<Config, Error> {
    let text = fs::read_to_string(path).map_err(|cause| Error::Unreadable { path: path.to_owned(), cause })?;
    // `config` would report bad syntax by quoting the line, password and all.
    if let Err(error) = text.parse::<toml::Table>() {
        let offset = error.span().map_or(0, |span| span.start);
        let line = 1 + text.bytes().take(offset).filter(|&byte| byte == b'\n').count();
        return Err(Error::Syntax { path: path.to_owned(), line, reason: error.message().to_owned() });
    }
    let file = Config::builder().add_source(File::from_str(&text, FileFormat::Toml)).build()?;
    check_outline(&file)?;
    Ok(file)
}

/// Runs before the merge, in which an override would silently replace a misplaced `upstream = "…"`.
fn check_outline(file: &Config) -> Result<(), Error> {
    let is_table = |value: &Value| matches!(value.kind, ValueKind::Table(_));
    for (name, value) in file.collect()? {
        let reason = match (name.as_str(), &value.kind) {
            ("rule", ValueKind::Array(rules)) if rules.iter().all(is_table) => continue,
            ("rule", _) => "write each rule under its own [[rule]] heading".to_owned(),
            (section, ValueKind::Table(_)) if SECTIONS.contains(&section) => continue,
            _ => format!("settings go under one of the headings [{}] or [[rule]]", SECTIONS.join("], [")),
        };
        return Err(Error::invalid(name, reason));
    }
    Ok(())
}
