//! `redis://`, `rediss://`, `redis+sentinel://` and `unix://` URLs.

use std::fmt;
use std::str::FromStr;

use percent_encoding::percent_decode_str;
use secrecy::SecretString;
use url::Host;

use crate::net::Address;

const REDIS_PORT: u16 = 6379;
const SENTINEL_PORT: u16 = 26379;

/// A parsed URL. Both `Display` and `Debug` leave out the user and the password.
#[derive(Clone)]
pub struct Url {
    pub address: Address,
    pub tls: bool,
    pub user: Option<String>,
    pub password: Option<SecretString>,
    /// If set, they say where Redis is, and `address` is only the first of them.
    pub sentinels: Option<SentinelGroup>,
}

#[derive(Clone, Debug)]
pub struct SentinelGroup {
    pub addresses: Vec<Address>,
    /// By which they know the primary.
    pub name: String,
    /// Once loaded, the one from `upstream.sentinel_password_file`.
    pub password: Option<SecretString>,
}

/// Never quotes the URL: in a malformed one, any part may be the password.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum InvalidUrl {
    #[error("expected redis://HOST:PORT, rediss://HOST:PORT or unix:///PATH")]
    Form,
    #[error(
        "expected redis+sentinel://HOST:PORT,HOST:PORT/NAME, with the name by which the Sentinels know the primary"
    )]
    SentinelForm,
    #[error("{0} (in a password, write / as %2F, ? as %3F and # as %23)")]
    Syntax(#[from] url::ParseError),
    #[error("takes no path or options (in a password, write / as %2F, ? as %3F and # as %23)")]
    Trailing,
    #[error("must not name a database other than 0: each client chooses its own with SELECT")]
    Database,
    #[error("is not UTF-8 once percent-decoded (write a literal % as %25)")]
    Encoding,
}

impl Default for Url {
    fn default() -> Self {
        let address = Address::Tcp { host: "127.0.0.1".to_owned(), port: REDIS_PORT };
        Self { address, tls: false, user: None, password: None, sentinels: None }
    }
}

impl FromStr for Url {
    type Err = InvalidUrl;

    fn from_str(text: &str) -> Result<Self, InvalidUrl> {
        if let Some((scheme @ ("redis" | "rediss"), rest)) = text.split_once("+sentinel://") {
            return sentinel_url(scheme, rest);
        }
        // Redis clients write unix://user:password@/path, but the URL standard wants a host after credentials.
        let url = match text.strip_prefix("unix://") {
            Some(rest) if !rest.starts_with('/') => url::Url::parse(&text.replacen("@/", "@localhost/", 1))?,
            _ => url::Url::parse(text).map_err(|error| match error {
                url::ParseError::RelativeUrlWithoutBase => InvalidUrl::Form,
                other => other.into(),
            })?,
        };
        let address = match url.scheme() {
            "redis" | "rediss" => tcp_address(&url)?,
            "unix" => unix_address(&url)?,
            _ => return Err(InvalidUrl::Form),
        };
        if url.query().is_some() || url.fragment().is_some() {
            return Err(InvalidUrl::Trailing);
        }
        Ok(Self {
            address,
            tls: url.scheme() == "rediss",
            user: Some(decode(url.username())?).filter(|user| !user.is_empty()),
            password: url.password().map(decode).transpose()?.map(SecretString::from),
            sentinels: None,
        })
    }
}

/// The URL standard has no lists of hosts, so each is read as a URL of its own.
fn sentinel_url(scheme: &str, rest: &str) -> Result<Url, InvalidUrl> {
    let (credentials, rest) = rest.split_at(rest.rfind('@').map_or(0, |at| at + 1));
    let is_name = |name: &str| !name.is_empty() && !name.contains(['/', '?', '#']);
    let (hosts, name) = rest.split_once('/').filter(|(_, name)| is_name(name)).ok_or(InvalidUrl::SentinelForm)?;
    let parse = |host: &str| {
        let has_port = host.contains(':') && !host.ends_with(']');
        let port = if has_port { String::new() } else { format!(":{SENTINEL_PORT}") };
        format!("{scheme}://{credentials}{host}{port}").parse::<Url>()
    };
    let mut urls = hosts.split(',').map(parse).collect::<Result<Vec<_>, _>>()?;
    let group = SentinelGroup {
        addresses: urls.iter().map(|url| url.address.clone()).collect(),
        name: decode(name)?,
        password: None,
    };
    Ok(Url { sentinels: Some(group), ..urls.swap_remove(0) })
}

fn tcp_address(url: &url::Url) -> Result<Address, InvalidUrl> {
    let host = match url.host().ok_or(InvalidUrl::Form)? {
        Host::Ipv6(address) => address.to_string(),
        host => host.to_string(),
    };
    match url.path().trim_matches('/') {
        "" | "0" => Ok(Address::Tcp { host, port: url.port().unwrap_or(REDIS_PORT) }),
        path if path.parse::<u32>().is_ok() => Err(InvalidUrl::Database),
        _ => Err(InvalidUrl::Trailing),
    }
}

fn unix_address(url: &url::Url) -> Result<Address, InvalidUrl> {
    // In unix://run/redis.sock, "run" is a host, and dropping it would name another file.
    if !matches!(url.host_str(), None | Some("localhost")) || !url.path().starts_with('/') || url.path() == "/" {
        return Err(InvalidUrl::Form);
    }
    Ok(Address::Unix(decode(url.path())?.into()))
}

fn decode(part: &str) -> Result<String, InvalidUrl> {
    percent_decode_str(part).decode_utf8().map(String::from).map_err(|_| InvalidUrl::Encoding)
}

impl fmt::Display for Url {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(SentinelGroup { addresses, name, .. }) = &self.sentinels {
            let hosts: Vec<String> = addresses.iter().map(Address::to_string).collect();
            return write!(f, "{}+sentinel://{}/{name}", if self.tls { "rediss" } else { "redis" }, hosts.join(","));
        }
        match &self.address {
            Address::Unix(path) => write!(f, "unix://{}", path.display()),
            address if self.tls => write!(f, "rediss://{address}"),
            address => write!(f, "redis://{address}"),
        }
    }
}

impl fmt::Debug for Url {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

#[cfg(test)]
mod tests {
    use secrecy::ExposeSecret;

    use super::*;

    #[test]
    fn each_form_gives_its_address_and_shows_no_credentials() {
        for (text, shown) in [
            ("redis://cache", "redis://cache:6379"),
            ("redis://app:secret@cache:7000/0", "redis://cache:7000"),
            ("rediss://:secret@[::1]:7000/", "rediss://[::1]:7000"),
            ("unix:///run/my%20redis.sock", "unix:///run/my redis.sock"),
            ("unix://app:secret@/run/redis.sock", "unix:///run/redis.sock"),
            ("rediss+sentinel://app:secret@a,[::1],c:1/main", "rediss+sentinel://a:26379,[::1]:26379,c:1/main"),
            ("unix:/run/redis.sock", "unix:///run/redis.sock"),
        ] {
            let url: Url = text.parse().unwrap();
            assert_eq!(format!("{url} {url:?}"), format!("{shown} {shown}"));
        }
    }

    #[test]
    fn the_user_and_the_password_are_percent_decoded() {
        let url: Url = "redis://my%20app:p%40ss%2Fw:o@rd@cache".parse().unwrap();
        assert_eq!(url.user.as_deref(), Some("my app"));
        assert_eq!(url.password.unwrap().expose_secret(), "p@ss/w:o@rd");
    }

    #[test]
    fn a_url_that_could_be_misread_is_refused() {
        for (text, expected) in [
            ("", InvalidUrl::Form),
            ("cache:6379", InvalidUrl::Form),
            ("127.0.0.1:6379", InvalidUrl::Form),
            ("http://cache", InvalidUrl::Form),
            ("redis://", InvalidUrl::Form),
            ("unix://run/redis.sock", InvalidUrl::Form),
            ("redis+sentinel://a,b", InvalidUrl::SentinelForm),
            ("redis+sentinel://a,b/main/3", InvalidUrl::SentinelForm),
            ("redis://cache/3", InvalidUrl::Database),
            ("redis://cache?db=3", InvalidUrl::Trailing),
            ("redis://app:12/34@cache", InvalidUrl::Trailing),
            ("redis://app:12#34@cache", InvalidUrl::Trailing),
            ("redis://:%ff@cache", InvalidUrl::Encoding),
        ] {
            assert_eq!(text.parse::<Url>().unwrap_err(), expected, "{text}");
        }
    }
}
