//! Prometheus's text format.

use std::fmt::{Display, Write};

#[derive(Default)]
pub struct Exposition(String);

/// The lines of one metric.
pub struct Family<'a> {
    text: &'a mut String,
    name: &'static str,
}

impl Exposition {
    pub const CONTENT_TYPE: &str = "text/plain; version=0.0.4; charset=utf-8";

    /// A counter if the name ends in `_total`, and otherwise a gauge.
    pub fn family(&mut self, name: &'static str, help: &str) -> Family<'_> {
        self.begin(name, if name.ends_with("_total") { "counter" } else { "gauge" }, help)
    }

    pub(super) fn histogram(&mut self, name: &'static str, help: &str) -> Family<'_> {
        self.begin(name, "histogram", help)
    }

    pub fn into_text(self) -> String {
        self.0
    }

    fn begin(&mut self, name: &'static str, kind: &str, help: &str) -> Family<'_> {
        _ = writeln!(self.0, "# HELP morsel_{name} {help}\n# TYPE morsel_{name} {kind}");
        Family { text: &mut self.0, name }
    }
}

impl Family<'_> {
    pub fn set(self, value: impl Display) {
        self.set_if_known(Some(value));
    }

    /// A gap in a graph is truer than a zero.
    pub fn set_if_known(mut self, value: Option<impl Display>) {
        value.into_iter().for_each(|value| self.line("", &[], value));
    }

    /// The labels must need no escaping.
    pub fn by(mut self, label: &str, values: impl IntoIterator<Item = (impl Display, impl Display)>) {
        values.into_iter().for_each(|(which, value)| self.line("", &[(label, &which.to_string())], value));
    }

    pub(super) fn line(&mut self, suffix: &str, labels: &[(&str, &str)], value: impl Display) {
        let labels: Vec<String> = labels.iter().map(|(label, which)| format!("{label}=\"{which}\"")).collect();
        let labels = if labels.is_empty() { String::new() } else { format!("{{{}}}", labels.join(",")) };
        _ = writeln!(self.text, "morsel_{}{suffix}{labels} {value}", self.name);
    }
}
