//! Who may see the pages that name keys.

use std::net::IpAddr;

use base64::prelude::{BASE64_STANDARD, Engine};
use hyper::StatusCode;
use hyper::header::{self, HeaderValue};
use secrecy::{ExposeSecret, SecretString};
use subtle::ConstantTimeEq;

use super::{Request, Response, plain};

/// `None` if the request may be served.
pub(super) fn refusal(request: &Request, is_local: bool, token: Option<&SecretString>) -> Option<Response> {
    let Some(token) = token else {
        let reason = "this page names keys, so it answers only on loopback, unless admin.token is set";
        return (!is_local || !is_meant_for_loopback(request)).then(|| plain(StatusCode::FORBIDDEN, reason));
    };
    if offered_token(request).is_some_and(|offered| offered.ct_eq(token.expose_secret().as_bytes()).into()) {
        return None;
    }
    let mut refusal =
        plain(StatusCode::UNAUTHORIZED, "give admin.token as a bearer token, or as the password of any user");
    refusal.headers_mut().insert(header::WWW_AUTHENTICATE, HeaderValue::from_static("Basic realm=\"morsel\""));
    Some(refusal)
}

/// A reverse proxy on this host connects over loopback for others. So does a browser, for a site whose name has been
/// pointed at 127.0.0.1.
fn is_meant_for_loopback(request: &Request) -> bool {
    let headers = request.headers();
    let is_loopback = |host: &HeaderValue| {
        let authority = hyper::http::uri::Authority::try_from(host.as_bytes());
        authority.is_ok_and(|it| {
            let address = it.host().trim_matches(['[', ']']).parse::<IpAddr>();
            it.host().eq_ignore_ascii_case("localhost")
                || address.is_ok_and(|ip| ip.is_loopback() || ip.is_unspecified())
        })
    };
    !["forwarded", "x-forwarded-for"].iter().any(|name| headers.contains_key(*name))
        && headers.get(header::HOST).is_none_or(is_loopback)
}

fn offered_token(request: &Request) -> Option<Vec<u8>> {
    let (scheme, credentials) = request.headers().get(header::AUTHORIZATION)?.to_str().ok()?.split_once(' ')?;
    if scheme.eq_ignore_ascii_case("bearer") {
        return Some(credentials.into());
    }
    let mut pair = BASE64_STANDARD.decode(credentials).ok().filter(|_| scheme.eq_ignore_ascii_case("basic"))?;
    Some(pair.split_off(memchr::memchr(b':', &pair)? + 1))
}
