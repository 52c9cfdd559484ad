//! Loading as a whole: precedence, refusals, secrets and the shipped files.

use std::time::Duration;

use secrecy::ExposeSecret;
use tempfile::NamedTempFile;

use super::*;

const DEFAULTS_FILE: &str = include_str!("../../config/morsel.toml");

fn file_with(text: &str) -> NamedTempFile {
    let file = NamedTempFile::new().unwrap();
    std::fs::write(&file, text).unwrap();
    file
}

/// Goes as far as `morsel serve` does before it binds.
fn load(toml: &str, variables: &[(&str, &str)], flags: &[(&'static str, &str)]) -> Result<Settings, Error> {
    let file = file_with(toml);
    let settings = Settings::load(&Sources {
        file: Some(file.path().to_owned()),
        environment: variables.iter().map(|&(name, value)| (name.into(), value.into())).collect(),
        flags: flags.iter().map(|&(setting, value)| (setting, value.to_owned())).collect(),
    })?;
    settings.upstream.connector()?;
    settings.server.tls()?;
    Ok(settings)
}

fn from_toml(toml: &str) -> Settings {
    load(toml, &[], &[]).unwrap()
}

fn refusal(toml: &str) -> String {
    load(toml, &[], &[]).expect_err(toml).to_string()
}

#[test]
fn no_source_at_all_gives_the_defaults() {
    assert_eq!(format!("{:#?}", Settings::load(&Sources::default()).unwrap()), format!("{:#?}", Settings::default()));
}

#[test]
fn the_example_file_equals_the_defaults() {
    assert_eq!(format!("{:#?}", from_toml(DEFAULTS_FILE)), format!("{:#?}", Settings::default()));
}

#[test]
fn the_example_file_and_the_docs_show_every_setting() {
    let docs = include_str!("../../docs/configuration.md");
    let dump = format!("{:#?}", Settings::default());
    let mut section = "";
    let mut seen = 0;
    for (field, _) in dump.lines().filter_map(|line| line.split_once(": ")) {
        let name = field.trim_start();
        match field.len() - name.len() {
            4 => section = name,
            8 => {
                let text = DEFAULTS_FILE.split("\n[").find(|text| text.starts_with(section)).expect(section);
                let is_shown = |line: &str| line.trim_start_matches("# ").starts_with(&format!("{name} = "));
                assert!(text.lines().any(is_shown), "config/morsel.toml lacks {section}.{name}");
                assert!(docs.contains(&format!("| `{section}.{name}` |")), "the docs lack {section}.{name}");
                seen += 1;
            }
            _ => {}
        }
    }
    assert!(seen > 20, "only {seen} settings were found in:\n{dump}");
}

#[test]
fn the_strict_file_sets_the_customary_limit() {
    assert_eq!(from_toml(include_str!("../../config/strict.toml")).chunk_size_for(b"any"), Some(10_240));
}

#[test]
fn a_file_saved_on_windows_reads_the_same() {
    assert_eq!(from_toml("\u{feff}[storage]\r\nchunk_size = 100\r\n").storage.chunk_size, 100);
}

#[test]
fn flags_override_variables_which_override_the_file() {
    let toml = "[storage]\nchunk_size = 100\ngrace = '1s'\nprefix = 'file:'";
    let variables = [("MORSEL__STORAGE__CHUNK_SIZE", "200"), ("MORSEL__STORAGE__GRACE", "2s")];
    let storage = load(toml, &variables, &[("storage.chunk_size", "300")]).unwrap().storage;
    assert_eq!((storage.chunk_size, storage.grace, &*storage.prefix), (300, Duration::from_secs(2), "file:"));
}

#[test]
fn a_variable_takes_the_type_of_its_setting() {
    let variables = [
        ("MORSEL__SERVER__ALLOW_KEYS", "false"),
        ("MORSEL__SERVER__PROTECTED_MODE", "no"),
        ("MORSEL__LIMITS__MAX_CLIENTS", "7"),
        ("MORSEL__STORAGE__PREFIX", "007"),
        ("MORSEL__STORAGE__MODE", "READ"),
    ];
    let Settings { server, limits, storage, .. } = load("", &variables, &[]).unwrap();
    assert_eq!((server.allow_keys, server.protected_mode, limits.max_clients), (false, false, 7));
    assert_eq!((&*storage.prefix, storage.mode), ("007", Mode::Read));
}

#[test]
fn the_variables_that_kubernetes_injects_are_ignored() {
    let variables = [("MORSEL_PORT", "tcp://192.0.2.1:6380"), ("MORSEL_SERVICE_HOST", "192.0.2.1")];
    assert_eq!(load("", &variables, &[]).unwrap().server.listen, Server::default().listen);
}

#[test]
fn a_wrong_value_is_refused_by_the_name_of_its_setting() {
    for (setting, value) in [
        ("server.listen", "6380"),
        ("server.protected_mode", "'maybe'"),
        ("server.shutdown_timeout", "10"),
        ("server.tls_client_ca", "'ca.crt'"),
        ("upstream.url", "'redis://127.0.0.1/2'"),
        ("upstream.url", "'redis://lone@127.0.0.1'"),
        ("upstream.password_file", "'/no/such/file'"),
        ("upstream.tls_ca", "'ca.crt'"),
        ("upstream.connect_timeout", "'0s'"),
        ("storage.chunk_size", "63"),
        ("storage.chunk_size", "'513MiB'"),
        ("storage.chunk_size", "[64]"),
        ("storage.mode", "'write'"),
        ("storage.prefix", "''"),
        ("storage.prefix", "'{tag}'"),
        ("storage.prefix", &format!("'{}'", "p".repeat(65))),
        ("storage.grace", "'5M'"),
        ("limits.max_clients", "-1"),
        ("limits.max_clients", "1.5"),
        ("limits.client_buffer", "0"),
        ("audit.pace", "0"),
        ("audit.pace", "101"),
        ("audit.scan_interval", "'5ms'"),
        ("admin.listen", "9380"),
        ("admin.token", "'short'"),
        ("admin.token_file", "'/no/such/file'"),
        ("log.level", "'loud'"),
        ("log.level", "''"),
        ("log.format", "'xml'"),
    ] {
        let message = refusal(&format!("{setting} = {value}"));
        assert!(message.starts_with(&format!("{setting}: ")), "{setting} = {value} gave {message:?}");
    }
}

#[test]
fn a_misplaced_or_unknown_name_is_refused_by_that_name() {
    for (toml, start) in [
        ("[storage]\nchunksize = 64", "storage: unknown field `chunksize`"),
        ("[cluster]\nlisten = ''", "cluster: "),
        ("chunk_size = 64", "chunk_size: "),
        ("[rule]\nmatch = '*'", "rule: "),
        ("[[rule]]\nmatch = '*'\n[[rule]]\nmatch = '*'\nsplit = true", "rule[1]: unknown field `split`"),
        ("[[rule]]\nmatch = '*'\ncompress = 'gzip'", "rule[0].compress: expected \"lz4\" or \"zstd\""),
        ("[[rule]]\nmatch = '*'\nchunk = false\nspread = true", "rule[0].spread: contradicts chunk = false"),
        ("[[rule]]\nmatch = '*'\nslice_above = 10", "rule[0].slice_above: needs slice = true"),
        ("[[rule]]\nmatch = '*'\nslice = true\nslice_above = 5001", "rule[0].slice_above: must be at most 5000"),
        ("[[rule]]\nchunk = false", "rule[0].match: "),
        ("[[rule]]\nmatch = '*'\nchunk_size = 1", "rule[0].chunk_size: "),
        ("[[rule]]\nmatch = '*'\nchunk = false\nchunk_size = 64", "rule[0].chunk_size: "),
    ] {
        let message = refusal(toml);
        assert!(message.starts_with(start), "{toml:?} gave {message:?}");
    }
}

#[test]
fn an_unknown_variable_is_refused_by_its_name() {
    for (variable, start) in [
        ("MORSEL__STORAGE__CHUNKSIZE", "storage: unknown field `chunksize`"),
        ("MORSEL__STORAGE_CHUNK_SIZE", "MORSEL__STORAGE_CHUNK_SIZE: "),
        ("MORSEL__RULE__MATCH", "MORSEL__RULE__MATCH: "),
    ] {
        let message = load("", &[(variable, "64")], &[]).unwrap_err().to_string();
        assert!(message.starts_with(start), "{variable} gave {message:?}");
    }
}

#[test]
fn a_tls_file_that_cannot_serve_is_refused_by_the_name_of_its_setting() {
    let not_pem = file_with("not a certificate");
    let path = not_pem.path().display();
    for (toml, setting) in [
        (format!("[server]\ntls_cert = '{path}'"), "server.tls_key: "),
        (format!("[server]\ntls_key = '{path}'"), "server.tls_cert: "),
        (format!("[server]\ntls_cert = '{path}'\ntls_key = '{path}'"), "server.tls_cert: "),
        (format!("[upstream]\nurl = 'rediss://localhost'\ntls_ca = '{path}.missing'"), "upstream.tls_ca: "),
    ] {
        let message = refusal(&toml);
        assert!(message.starts_with(setting), "{toml:?} gave {message:?}");
    }
}

#[test]
fn bad_syntax_is_reported_with_its_line() {
    let message = refusal("[storage]\n\nchunk_size = 10KiB");
    assert!(message.contains(", line 3: "), "{message}");
}

#[test]
fn no_refusal_repeats_a_password() {
    for toml in [
        "upstream = 'redis://:hunter2@localhost'",
        "rule = ['redis://:hunter2@localhost']",
        "[upstream]\nurl = redis://:hunter2@localhost",
        "[upstream]\nurl = 'redis://:hunter2@localhost",
        "[upstream]\nurl = 'redis://app:hunter2/x@localhost'",
        "[upstream]\nurl = 'redis://hunter2@localhost'",
        "[upstream]\nurl = 'redis://:hunter2@localhost/9'",
        "[upstream]\npassword = 'hunter2'",
        "[upstream]\npassword_file = 'hunter2'",
        "[server]\nlisten = 'redis://:hunter2@localhost:6380'",
        "[server]\nallow_keys = 'hunter2'",
    ] {
        let error = load(toml, &[], &[]).expect_err(toml);
        assert!(!format!("{error} {error:?}").contains("hunter2"), "{toml:?} gave {error:?}");
    }
}

#[test]
fn printing_settings_shows_no_password() {
    let settings = from_toml("upstream.url = 'redis://app:hunter2@localhost'");
    let printed = format!("{settings:?} {} {:?}", settings.upstream, settings.upstream.credentials().unwrap());
    assert!(!printed.contains("hunter2"), "{printed}");
}

#[test]
fn the_password_file_is_read_at_load_time_without_its_line_ending() {
    let file = file_with("\u{feff}007 \r\n");
    let settings = from_toml(&format!("[upstream]\nurl = 'redis://app@localhost'\npassword_file = {:?}", file.path()));
    drop(file);
    let credentials = settings.upstream.credentials().unwrap();
    assert_eq!((credentials.user.as_deref(), credentials.password.expose_secret()), (Some("app"), "007 "));
}

#[test]
fn two_passwords_are_refused() {
    let file = file_with("one");
    let message = refusal(&format!("[upstream]\nurl = 'redis://:two@localhost'\npassword_file = {:?}", file.path()));
    assert_eq!(message, "upstream.password_file: upstream.url has a password too");
}

#[test]
fn the_first_matching_rule_chooses_the_chunk_size() {
    let mut settings = from_toml(
        "rule = [{ match = 'Page:raw:*', chunk = false }, { match = 'Page:home' }, { match = 'Page:*', chunk_size = 64 }]",
    );
    assert_eq!(settings.chunk_size_for(b"Page:raw:1"), None);
    assert_eq!(settings.chunk_size_for(b"Page:home"), Some(65_536));
    assert_eq!(settings.chunk_size_for(b"Page:1"), Some(64));
    assert_eq!(settings.chunk_size_for(b"page:1"), Some(65_536));

    settings.storage.mode = Mode::Read;
    assert_eq!(settings.chunk_size_for(b"Page:1"), None);
}
