//! What a person may have meant by a name that is not in use.

use std::time::Duration;

use percent_encoding::percent_decode_str;

use crate::{
    args::LockFormat,
    deployment::Deployment,
    failure::Failure,
    find::{find, in_use},
    report::Report,
};

/// The search scans every key, which on a large server takes longer than a person waits.
const SEARCH_TIME: Duration = Duration::from_secs(3);
const NAMES_SHOWN: usize = 3;

#[derive(Default)]
pub struct Hints {
    pub lines: Vec<String>,
    /// Whether something of this very name is in use elsewhere, so that "free" would mislead.
    pub is_elsewhere: bool,
}

/// A key of redbaton's own, as `redis-cli` prints it.
#[derive(Debug, PartialEq)]
pub struct PastedKey {
    pub prefix: String,
    pub name: String,
}

impl PastedKey {
    pub fn parse(text: &str) -> Option<Self> {
        let text = text.trim();
        let quoted = text.split_once('"').and_then(|(_, rest)| rest.strip_suffix('"'));
        let (prefix, rest) = quoted.unwrap_or(text).split_once(":{")?;
        let (name, suffix) = rest.split_once('}')?;
        // redis-cli writes a byte that is not ASCII as `\xc3`.
        let name = name.replace("\\\\", "%5C").replace("\\x", "%").replace("\\\"", "\"");
        let name = percent_decode_str(&name).decode_utf8().ok()?.into_owned();
        let is_key = !prefix.is_empty()
            && !name.is_empty()
            && (suffix.is_empty() || suffix.starts_with(':'));
        is_key.then(|| Self { prefix: prefix.into(), name })
    }
}

pub async fn search(deployment: &Deployment, name: &str) -> Hints {
    let mut hints = Hints::default();
    let search = async {
        hints.other_formats(deployment, name).await;
        hints.other_prefixes(deployment, name).await?;
        hints.other_names(deployment, name).await
    };
    if !matches!(tokio::time::timeout(SEARCH_TIME, search).await, Ok(Ok(()))) {
        hints.lines.push("the search of other prefixes and names did not finish".into());
    }
    hints
}

impl Hints {
    async fn other_formats(&mut self, deployment: &Deployment, name: &str) {
        for (format, flag) in [(LockFormat::Simple, "simple"), (LockFormat::Redisson, "redisson")] {
            let Ok(found) = find(deployment, name, format).await else { continue };
            // A key that never expires is data, which often has the name of the lock that guards it.
            if found.report.status.holders().iter().any(|holder| holder.time_left().is_some()) {
                self.is_elsewhere = true;
                self.lines.push(format!(
                    "the key {name} looks like a {flag} lock that is held: add --kind {flag}"
                ));
            }
        }
    }

    async fn other_prefixes(&mut self, deployment: &Deployment, name: &str) -> Result<(), Failure> {
        for prefix in deployment.client().prefixes_of(name).await? {
            let Ok(other) = deployment.under(&prefix) else { continue };
            if find(&other, name, LockFormat::Native)
                .await
                .is_ok_and(|found| !found.report.is_idle())
            {
                self.is_elsewhere |= !deployment.has_chosen_prefix();
                self.lines
                    .push(format!("{name} is in use under another prefix: add --prefix {prefix}"));
            }
        }
        Ok(())
    }

    async fn other_names(&mut self, deployment: &Deployment, name: &str) -> Result<(), Failure> {
        if name.contains(['*', '?']) {
            let matches = in_use(deployment, name).await?;
            self.is_elsewhere = true;
            let examples = if matches.is_empty() {
                String::new()
            } else {
                format!(", such as {}", names(&matches))
            };
            self.lines.push(format!(
                "only list takes a glob, and {name} matches {}{examples}",
                matches.len()
            ));
            return Ok(());
        }
        let mut near = in_use(deployment, "*").await?;
        near.retain(|report| is_near(name, &report.name));
        near.sort_by_cached_key(|report| strsim::damerau_levenshtein(name, &report.name));
        if !near.is_empty() {
            self.lines.push(format!("similar names are in use: {}", names(&near)));
        }
        Ok(())
    }
}

fn names(reports: &[Report]) -> String {
    let quoted = reports.iter().take(NAMES_SHOWN).map(|report| format!("\"{}\"", report.name));
    quoted.collect::<Vec<_>>().join(", ")
}

/// A slip of the finger, another case, stray space, or a part of the name.
fn is_near(typed: &str, name: &str) -> bool {
    let typed = typed.trim().to_lowercase();
    let name = name.trim().to_lowercase();
    let slips = if typed.chars().count() > 5 { 2 } else { 1 };
    (typed.len() > 2 && name.contains(&typed))
        || (typed.len().abs_diff(name.len()) <= 4 * slips
            && strsim::damerau_levenshtein(&typed, &name) <= slips)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_a_key_as_people_paste_it() {
        let key = Some(PastedKey { prefix: "a:b".into(), name: "é{1}".into() });
        for text in [
            "a:b:{é%7B1%7D}",
            " a:b:{é%7B1%7D}:queue\r\n",
            r#""a:b:{\xc3\xa9%7B1%7D}""#,
            r#"12) "a:b:{\xc3\xa9%7B1%7D}:once""#,
        ] {
            assert_eq!(PastedKey::parse(text), key, "{text}");
        }
        for text in ["job", ":{job}", "a:{}", "a:{job}s", "a:{job"] {
            assert_eq!(PastedKey::parse(text), None, "{text}");
        }
    }
}
