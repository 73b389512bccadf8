//! Keeps credentials out of packages, lock files, logs and messages.
//!
//! What counts as a credential follows from a value's type: `/t/WORD/` is a token in a channel's URL and a plain path
//! in any other. Redaction applies to strings before they are serialized, so it cannot damage a document's syntax.
//!
//! The functions of `rattler_redaction` give different results. They re-serialize a parsed URL, whereas lock files
//! store its original spelling. They also drop the whole query and the user name of an SSH URL, which a source needs.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use itertools::Itertools;
use percent_encoding::percent_decode_str;
use rattler_redaction::DEFAULT_REDACTION_STR;
use regex::{Captures, Regex, RegexBuilder, regex};
use serde_json::Value;

/// Replaces a secret in a log or a message.
pub const MASK: &str = DEFAULT_REDACTION_STR;
/// Masking a value as short as `1` would corrupt the text and protect nothing.
const MIN_SECRET_LENGTH: usize = 4;
/// A shorter secret would occur in files by chance.
const MIN_SEARCHED_LENGTH: usize = 8;
/// A user name of this length that has no password is an access token.
const MIN_TOKEN_LENGTH: usize = 20;

/// One credential in a URL.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
struct Credential {
    /// The substring of the URL that contains the credential, such as `://user:password@` or `?token=abc`.
    original: String,
    /// The same substring without the credential.
    replacement: String,
}

impl Credential {
    fn from_path_token(base: &str, token: &str) -> Self {
        Self { original: format!("{base}/t/{token}/"), replacement: format!("{base}/") }
    }

    /// Lists the passwords and tokens in this credential, as the URL spells them.
    fn list_values(&self) -> Vec<&str> {
        let mut values = Vec::new();
        if let Some(user_info) = self.original.strip_prefix("://").and_then(|rest| rest.strip_suffix('@')) {
            let (user, password) = user_info.split_once(':').unwrap_or((user_info, ""));
            if is_token(user) {
                values.push(user);
            }
            if !is_placeholder(password) {
                values.push(password);
            }
        } else if let Some(suffix) = self.original.strip_prefix(self.replacement.as_str()) {
            match suffix.strip_prefix("t/") {
                Some(path_token) => values.push(path_token.trim_end_matches('/')),
                None => values.push(suffix),
            }
        }
        values
    }

    /// Whether `value` occurs in the secret part of this credential.
    fn contains_secret(&self, value: &str) -> bool {
        let Some(user_info) = self.original.strip_prefix("://") else {
            return self.original.contains(value) && !self.replacement.contains(value);
        };
        // The user name before a password is public.
        let is_user_name = user_info.split_once(':').is_some_and(|(user, _)| user == value);
        !is_user_name && user_info.contains(value)
    }
}

/// The credentials of a set of URLs.
#[derive(Debug, Clone, Default)]
pub struct UrlCredentials {
    credentials: BTreeSet<Credential>,
}

impl UrlCredentials {
    /// Adds the user information of `url`, its secret query parameters, and a `/t/TOKEN/` in a known token format.
    pub fn add_source_url(&mut self, url: &str) {
        if !url.contains("://") {
            return;
        }
        // The user name of an SSH URL is not a credential.
        let user_info_pattern = regex!(r"^(?:[\w-]+\+)?(?:https?|ftp|s3|oci)://([^/]*@)|^\w+://([^/:]*:[^/]*@)");
        if let Some(captures) = user_info_pattern.captures(url) {
            let user_info = captures.get(1).or(captures.get(2)).map_or("", |group| group.as_str());
            self.credentials.insert(Credential { original: format!("://{user_info}"), replacement: "://".to_owned() });
        }
        let parameter_pattern =
            regex!(r"(?i)([?&](?:[\w-]*(?:token|signature|password|secret|credential|api[_-]?key)|sig|jwt)=)[^&#]+");
        for captures in parameter_pattern.captures_iter(url) {
            let credential = Credential { original: captures[0].to_owned(), replacement: captures[1].to_owned() };
            self.credentials.insert(credential);
        }
        let token_pattern = regex!(r"^[^/]+//([^/@]*@)*([^/]+)/t/(\w\w-[0-9a-f-]{36}|[0-9a-f]{32,})/");
        if let Some(captures) = token_pattern.captures(url) {
            self.credentials.insert(Credential::from_path_token(&captures[2], &captures[3]));
        }
    }

    /// Adds the same credentials as [`Self::add_source_url`], and a `/t/TOKEN/` of any format anywhere in the path.
    pub fn add_channel_url(&mut self, url: &str) {
        self.add_source_url(url);
        let token_pattern = regex!(r"^(?:[\w-]+\+)?https?://([^/@]*@)*([^?#]+?)/t/([\w.-]+)/");
        if let Some(captures) = token_pattern.captures(url) {
            self.credentials.insert(Credential::from_path_token(&captures[2], &captures[3]));
        }
    }

    /// Lists the passwords and tokens, both as the URLs spell them and percent-decoded.
    fn list_values(&self) -> Vec<String> {
        let mut values = Vec::new();
        for value in self.credentials.iter().flat_map(Credential::list_values) {
            values.push(value.to_owned());
            values.push(percent_decode_str(value).decode_utf8_lossy().into_owned());
        }
        values.retain(|value| value.len() >= MIN_SEARCHED_LENGTH);
        values
    }

    /// Whether a variable's `value` supplied one of the credentials, alone or with the rest of its URL.
    pub fn is_supplied_by(&self, value: &str) -> bool {
        let overlaps_value =
            |credential: &Credential| credential.contains_secret(value) || value.contains(&credential.original);
        value.len() >= MIN_SECRET_LENGTH && self.credentials.iter().any(overlaps_value)
    }

    /// Removes these credentials from `text`, and a literal password or access token from any URL in it.
    pub fn remove_from(&self, text: &str) -> String {
        let mut text = text.to_owned();
        if !text.contains("://") {
            return text;
        }
        for credential in &self.credentials {
            text = text.replace(&credential.original, &credential.replacement);
        }
        remove_literal_user_info(&text)
    }
}

/// Removes the user information from each URL in `text` that has a literal password or access token.
fn remove_literal_user_info(text: &str) -> String {
    // `$`, braces and angle brackets denote a value that is supplied elsewhere.
    let pattern = regex!(r#"\b((?:https?|ftp|s3|oci)://)([^/\s"'`$<>{}\\,;()\[\]?#]+)@([\w\[$][\w.-]*(?:://|@)?)"#);
    let redact_match = |captures: &Captures| {
        let (original, [scheme, user_info, host]) = captures.extract();
        // A host must follow the `@`, which distinguishes a URL from `sed s@https://old@https://new@`.
        let is_host = !host.ends_with(['/', '@']);
        if is_host && is_literal_credential(user_info) { format!("{scheme}{host}") } else { original.to_owned() }
    };
    pattern.replace_all(text, redact_match).into_owned()
}

fn is_literal_credential(user_info: &str) -> bool {
    let Some((user, password)) = user_info.split_once(':') else { return is_token(user_info) };
    let is_port = regex!(r"^\d{2,5}(@|$)").is_match(password);
    is_token(user) || (!is_placeholder(password) && !is_port)
}

/// Whether the user name of a URL is an access token. A host name is not.
fn is_token(user: &str) -> bool {
    user.len() >= MIN_TOKEN_LENGTH && !regex!(r"^[a-z\d.@-]+\.[a-z]{2,}$").is_match(user)
}

/// Whether a URL's password is a documentation placeholder, or a constant that a protocol prescribes.
fn is_placeholder(password: &str) -> bool {
    regex!(r"(?i)^(pass|passwd|password|pwd|anonymous|x-oauth-basic|x*|\*+)$").is_match(password)
}

pub fn redact_source_url(url: &str) -> String {
    let mut credentials = UrlCredentials::default();
    credentials.add_source_url(url);
    credentials.remove_from(url)
}

pub fn redact_channel_url(url: &str) -> String {
    let mut credentials = UrlCredentials::default();
    credentials.add_channel_url(url);
    credentials.remove_from(url)
}

/// Applies `redact` to each string in `value`, and to no key, number or boolean.
pub fn redact_strings(value: &mut Value, redact: &impl Fn(&str) -> String) {
    match value {
        Value::String(text) => *text = redact(text),
        Value::Array(items) => {
            for item in items {
                redact_strings(item, redact);
            }
        }
        Value::Object(map) => {
            for item in map.values_mut() {
                redact_strings(item, redact);
            }
        }
        _ => {}
    }
}

/// Values that must reach no log, message or package.
#[derive(Debug, Clone, Default)]
pub struct Secrets {
    /// Each line of each secret, since logs are masked line by line.
    lines: BTreeSet<String>,
    /// Matches any of `lines`, also as a shell, JSON or a URL escapes it.
    pattern: Option<Regex>,
    pub url_credentials: UrlCredentials,
}

impl Secrets {
    /// Whether a variable is treated as a secret although the recipe does not list it as one.
    pub fn is_likely_secret(name: &str, value: &str) -> bool {
        let secret_name = regex!(
            r"(?i)(TOKEN|SECRET|PASSW(OR)?D|PASSPHRASE|CREDENTIALS?|APIKEY)\d*($|_)|(^|_)(KEY|AUTH|PAT|PASS|JWT)\d*($|_)|._PWD$"
        );
        // These variables configure the location of a secret, or whether it is used.
        let setting_name = regex!(
            r"(?i)_(FILE|PATH|DIR|SOCK|URL|NAME|USER|USERNAME|TYPE|METHOD|MODE|SIZE|LENGTH|LIMIT|BACKEND|PROVIDER|SCHEME|MECHANISM|ALGORITHM|FORMAT|HOST|ENDPOINT|DOMAIN|REALM|PREFIX|TIMEOUT|VERSION|LEVEL|STORE|LIBRARY|PLUGIN)$|(^|_)(CACHE|PUBLIC|SORT)_KEY$|(^|_)(BUILD|COMPILER|LTO|OPT|PGO)_PASS$|^(WITH|USE|ENABLE)_(AUTH|JWT)$|_(IMPL|LANG)$"
        );
        let setting_value = regex!(r"(?i)^(true|false|none|null|auto|default|enabled?|disabled?)$");
        let known_token = regex!(r"^(gh[pousr]_|github_pat_|glpat-|pypi-Ag|hf_|pfx_)[\w-]{20,}$");
        let has_secret_name = secret_name.is_match(name) && !setting_name.is_match(name);
        let is_directory = name.ends_with("_PWD") && value.starts_with('/');
        let is_url_with_credentials = value.contains("://") && redact_source_url(value) != value;
        let is_named_secret =
            has_secret_name && value.len() >= MIN_SECRET_LENGTH && !is_directory && !setting_value.is_match(value);
        is_named_secret || known_token.is_match(value) || is_url_with_credentials
    }

    pub fn add_secret(&mut self, value: &str) {
        let mut credentials = UrlCredentials::default();
        credentials.add_source_url(value);
        self.add_credentials(&credentials);
        self.add_lines(value);
    }

    pub fn add_credentials(&mut self, credentials: &UrlCredentials) {
        self.url_credentials.credentials.extend(credentials.credentials.iter().cloned());
        for value in credentials.list_values() {
            self.add_lines(&value);
        }
    }

    fn add_lines(&mut self, value: &str) {
        let previous_count = self.lines.len();
        self.lines.extend(split_secret_lines(value).map(str::to_owned));
        if self.lines.len() == previous_count {
            return;
        }
        let longest_first = self.lines.iter().sorted_by_key(|line| Reverse(line.len()));
        let pattern = longest_first.map(|line| line.chars().map(build_character_pattern).join("")).join("|");
        let regex = RegexBuilder::new(&pattern).size_limit(usize::MAX).build();
        self.pattern = Some(regex.expect("an escaped pattern is valid"));
    }

    pub fn occur_in(&self, text: &str) -> bool {
        self.pattern.as_ref().is_some_and(|pattern| pattern.is_match(text))
            || self.url_credentials.credentials.iter().any(|credential| text.contains(&credential.original))
    }

    /// Whether the whole of `value` is one of the secrets.
    pub fn contains(&self, value: &str) -> bool {
        let mut lines = split_secret_lines(value).peekable();
        lines.peek().is_some() && lines.all(|line| self.lines.contains(line))
    }

    /// Masks every secret. For human-readable text, and for the parts of a recipe where a template can insert a secret.
    pub fn mask_all(&self, text: &str) -> String {
        let text = self.url_credentials.remove_from(text);
        match &self.pattern {
            Some(pattern) => pattern.replace_all(&text, MASK).into_owned(),
            None => text,
        }
    }

    /// Masks a machine-readable string. Secrets short enough to occur by chance, as in a digest, are left unchanged.
    pub fn mask_long_secrets(&self, text: &str) -> String {
        let text = self.url_credentials.remove_from(text);
        let Some(pattern) = &self.pattern else { return text };
        let mask_match = |captures: &Captures| {
            let secret = &captures[0];
            if secret.len() < MIN_SEARCHED_LENGTH { secret.to_owned() } else { MASK.to_owned() }
        };
        pattern.replace_all(&text, mask_match).into_owned()
    }

    /// Lists the values to search for in packaged files.
    pub fn list_search_values(&self) -> impl Iterator<Item = Vec<u8>> {
        // The first and last line of a PEM key are the same in every key.
        let is_searched = |line: &&String| line.len() >= MIN_SEARCHED_LENGTH && !line.starts_with("-----");
        self.lines.iter().filter(is_searched).map(|line| line.clone().into_bytes())
    }
}

/// Splits a secret into its trimmed, non-empty lines.
fn split_secret_lines(value: &str) -> impl Iterator<Item = &str> {
    value.lines().map(str::trim).filter(|line| !line.is_empty())
}

/// Builds a pattern that matches `character` literally, or as bash's trace, `printf %q`, JSON or percent-encoding escapes it.
fn build_character_pattern(character: char) -> String {
    let text = character.to_string();
    if character.is_ascii_alphanumeric() {
        return text;
    }
    let percent_encoded = text.bytes().map(|byte| format!("%{byte:02X}")).join("");
    let octal = text.bytes().map(|byte| format!(r"\\{byte:03o}")).join("");
    let other_escapes = match character {
        '\'' => r#"|(?:'\\+'+|'"'"')"#.to_owned(),
        '\t' => r"|\\t".to_owned(),
        _ if character.is_ascii() => String::new(),
        _ => format!(r"|\\u{:04x}", u32::from(character)),
    };
    format!(r"(?:(?i:{percent_encoded})|{octal}{other_escapes}|\\*{})", regex::escape(&text))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_credentials_are_removed_from_urls() {
        let token = "ab-01234567-89ab-cdef-0123-456789abcdef";
        for (url, expected_source, expected_channel) in [
            (
                "https://me:p@ss@host/t/to-ken/c?token=abc&x=1",
                "https://host/t/to-ken/c?token=&x=1",
                "https://host/c?token=&x=1",
            ),
            ("https://host/t/my-topic/12", "https://host/t/my-topic/12", "https://host/12"),
            (&format!("https://host/t/{token}/a.conda"), "https://host/a.conda", "https://host/a.conda"),
            ("https://host/api/t/secret/c", "https://host/api/t/secret/c", "https://host/api/c"),
            ("https://short@host/a@b", "https://host/a@b", "https://host/a@b"),
            ("ssh://git@host/a.git", "ssh://git@host/a.git", "ssh://git@host/a.git"),
            ("git@host:a/b.git", "git@host:a/b.git", "git@host:a/b.git"),
            ("https://host/a?monkey=1", "https://host/a?monkey=1", "https://host/a?monkey=1"),
        ] {
            assert_eq!(redact_source_url(url), expected_source);
            assert_eq!(redact_channel_url(url), expected_channel);
        }
    }

    #[test]
    fn only_literal_passwords_are_removed_from_other_text() {
        let remove = |text| UrlCredentials::default().remove_from(text);
        assert_eq!(remove("curl https://me:hunter2@host/a"), "curl https://host/a");
        for text in [
            r#"["https://host","me@mail"]"#,
            "https://host:8080,me@mail",
            "sed 's@https://downloads.example.org@https://mirror.example.org@' 's@http://host:8080@new@'",
            "sed s@https://downloads.example.org@$MIRROR@ http://user:password@localhost",
            "https://host/a?api_key=demo https://forum/t/topic/1 https://me@host/",
            "https://me:$PASSWORD@host https://me:${{ env.get('T') }}@host",
        ] {
            assert_eq!(remove(text), text);
        }
    }

    #[test]
    fn secrets_are_recognized_by_whole_words() {
        for (name, value, expected) in [
            ("GITHUB_PAT", "abcdef123", true),
            ("PGPASSWORD", "abcdef123", true),
            ("AWS_SECRET_ACCESS_KEY", "abcdef123", true),
            ("INDEX", "https://me:pw@host/simple", true),
            ("ANY", "ghp_0123456789abcdefghijklmn", true),
            ("TOKENIZERS_PARALLELISM", "false", false),
            ("TOKENIZER", "sentencepiece", false),
            ("MAX_TOKENS", "4096", false),
            ("USE_AUTH", "true", false),
            ("PGO_PASS", "generate", false),
            ("DB_PASS", "generate", true),
            ("ORIG_PWD", "/home/user", false),
            ("AUTH_BACKEND", "kerberos", false),
            ("SSH_AUTH_SOCK", "/run/agent.sock", false),
            ("PATH", "/usr/bin:/bin", false),
            ("PWD", "/home/user", false),
            ("FORUM", "https://forum/t/topic/1", false),
        ] {
            assert_eq!(Secrets::is_likely_secret(name, value), expected, "{name}");
        }
    }

    #[test]
    fn a_secret_is_masked_however_it_is_quoted() {
        let mut secrets = Secrets::default();
        secrets.add_secret("a'b \"c\"/é$1");
        for quoted in [
            "a'b \"c\"/é$1",
            "a'\\''b \"c\"/é$1",
            "a\\'b\\ \\\"c\\\"/é\\$1",
            "a%27b%20%22c%22%2f%C3%A9%241",
            "a'b \\\"c\\\"/\\u00e9$1",
        ] {
            assert_eq!(secrets.mask_all(&format!("<{quoted}>")), "<********>", "{quoted}");
        }
    }

    #[test]
    fn short_secrets_are_masked_only_in_human_readable_text() {
        let mut secrets = Secrets::default();
        secrets.add_secret("beef");
        secrets.add_secret("first-line\nsecond-line\n");
        for (text, expected_masked, expected_redacted) in [
            ("00beef00", "00********00", "00beef00"),
            ("a second-line", "a ********", "a ********"),
            ("second", "second", "second"),
        ] {
            assert_eq!(secrets.mask_all(text), expected_masked);
            assert_eq!(secrets.mask_long_secrets(text), expected_redacted);
        }
    }

    #[test]
    fn a_variable_supplies_a_credential_only_through_its_secret_part() {
        let url = "https://alice:hunter22@example.org/a?token=abcdef";
        let mut credentials = UrlCredentials::default();
        credentials.add_source_url(url);
        for (value, expected) in [
            ("hunter22", true),
            ("alice:hunter22", true),
            ("abcdef", true),
            (url, true),
            ("alice", false),
            ("token", false),
            ("example.org", false),
            ("abc", false),
        ] {
            assert_eq!(credentials.is_supplied_by(value), expected, "{value}");
        }
    }
}
