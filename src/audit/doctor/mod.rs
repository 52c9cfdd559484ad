//! `morsel doctor`: is this Redis fit for morsel, and is the data whole?

mod access;
mod data;
mod functions;
mod server;

use super::{Error, Job, Result};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Verdict {
    Fine,
    /// The server would not say.
    Unknown,
    Warning,
    Failure,
}

#[derive(Debug)]
pub struct Finding {
    pub check: &'static str,
    pub verdict: Verdict,
    pub text: String,
    /// Every warning and failure has one.
    pub fix: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Depth {
    /// Reads no key.
    Quick,
    Full,
    /// Also frees the orphans that it finds.
    Repair,
}

impl Finding {
    fn fine(check: &'static str, text: impl Into<String>) -> Self {
        Self { check, verdict: Verdict::Fine, text: text.into(), fix: None }
    }

    fn unknown(check: &'static str, text: impl Into<String>) -> Self {
        Self { verdict: Verdict::Unknown, ..Self::fine(check, text) }
    }

    fn warning(check: &'static str, text: impl Into<String>, fix: impl Into<String>) -> Self {
        Self { check, verdict: Verdict::Warning, text: text.into(), fix: Some(fix.into()) }
    }

    fn failure(check: &'static str, text: impl Into<String>, fix: impl Into<String>) -> Self {
        Self { verdict: Verdict::Failure, ..Self::warning(check, text, fix) }
    }
}

pub async fn run(job: &Job, depth: Depth, mut tell: impl FnMut(Finding)) -> Result<()> {
    let info = job.info().await?;
    if depth == Depth::Repair {
        job.require_primary().await?;
    }
    let (version, rights) = (server::version(&info), access::own_rights(job).await);
    let can_read_data = version.verdict == Verdict::Fine && rights.verdict == Verdict::Fine;
    tell(version);
    tell(rights);
    tell(access::tenants(job).await);
    tell(functions::libraries(job).await);
    server::check_each(job).await?.into_iter().for_each(&mut tell);
    match depth {
        Depth::Quick => {}
        _ if !can_read_data => tell(Finding::unknown("data", "not checked until the failures above are fixed")),
        _ => match data::check(job, depth == Depth::Repair).await {
            Err(Error::Redis(error)) if error.starts_with("NOPERM") && depth == Depth::Full => {
                tell(Finding::unknown("data", format!("not checked: {error}")));
            }
            findings => findings?.into_iter().for_each(tell),
        },
    }
    Ok(())
}

/// The first word of Redis's refusal, which is all that a reader needs.
fn refusal(command: &str, error: &Error) -> String {
    let by = if error.to_string().starts_with("NOPERM") { "for this user" } else { "on this server" };
    format!("{command} is closed {by}")
}
