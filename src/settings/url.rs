//! `redis://`, `rediss://` and `unix://` URLs.

use std::fmt;
use std::str::FromStr;

use percent_encoding::percent_decode_str;
use secrecy::SecretString;
use url::Host;

use crate::net::Address;

const REDIS_PORT: u16 = 6379;

/// A parsed URL. Both `Display` and `Debug` leave out the user and the password.
#[derive(Clone)]
pub struct Url {
    pub address: Address,
    pub tls: bool,
    pub user: Option<String>,
    pub password: Option<SecretString>,
}

/// Never quotes the URL: in a malformed one, any part may be the password.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum InvalidUrl {
    #[error("expected redis://HOST:PORT, rediss://HOST:PORT or unix:///PATH")]
    Form,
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
        Self { address, tls: false, user: None, password: None }
    }
}

impl PartialEq for Url {
    fn eq(&self, other: &Self) -> bool {
        let [ours, theirs] = [self, other].map(|url| url.password.as_ref().map(secrecy::ExposeSecret::expose_secret));
        (&self.address, self.tls, &self.user, ours) == (&other.address, other.tls, &other.user, theirs)
    }
}

impl FromStr for Url {
    type Err = InvalidUrl;

    fn from_str(text: &str) -> Result<Self, InvalidUrl> {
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
        })
    }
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
