//! Reads the `attestations` of a `url` source.

use anyhow::Result;
use regex::regex;
use url::Url;

use crate::model::{AttestationPolicy, Forge, Publisher};
use crate::yaml::{Fields, Node};

/// `fields` are those of the source. rattler-build 0.81 renamed `attestation` to `attestations`.
pub fn read_attestations(fields: &mut Fields) -> Result<Vec<AttestationPolicy>> {
    let node = match (fields.get("attestation"), fields.get("attestations")) {
        (None, None) => return Ok(Vec::new()),
        (Some(node), None) | (None, Some(node)) => node,
        (Some(node), Some(_)) => {
            return Err(node.error("a source has at most one of `attestation` and `attestations`").into());
        }
    };
    let policies: Vec<_> = node.iter_items().map(read_policy).collect::<Result<_>>()?;
    if policies.is_empty() {
        let hint = "remove the key to use the source without attestations".to_owned();
        return Err(node.error("the list of attestations is empty").with_hint(hint).into());
    }
    Ok(policies)
}

fn read_policy(node: &Node) -> Result<AttestationPolicy> {
    let mut fields = Fields::new(node, "attestations")?;
    let bundle_url = fields.get("bundle_url").map(read_bundle_url).transpose()?;
    let publishers: Vec<_> = fields.iter_items("publishers").map(read_publisher).collect::<Result<_>>()?;
    fields.reject_unknown_keys()?;
    if publishers.is_empty() {
        let hint = "add one, such as `publishers: [github:OWNER/REPOSITORY]`".to_owned();
        return Err(node.error("an attestation without `publishers` would accept any signer").with_hint(hint).into());
    }
    Ok(AttestationPolicy { bundle_url, publishers })
}

fn read_bundle_url(node: &Node) -> Result<String> {
    let text = node.expect_str()?;
    if !Url::parse(text).is_ok_and(|url| ["http", "https"].contains(&url.scheme())) {
        return Err(node.error("`bundle_url` must be an http or https URL").into());
    }
    Ok(text.to_owned())
}

fn read_publisher(node: &Node) -> Result<Publisher> {
    if !node.is_map() {
        let text = node.expect_str()?;
        let publisher = Forge::ALL
            .into_iter()
            .find_map(|(name, forge)| parse_publisher(forge, text.strip_prefix(name)?.strip_prefix(':')?));
        let message = "a publisher has the form `github:OWNER/REPOSITORY[@REF]` or `gitlab:OWNER/REPOSITORY[@REF]`";
        return Ok(publisher.ok_or_else(|| node.error(message))?);
    }
    let mut fields = Fields::new(node, "publishers")?;
    let repositories: Vec<_> = Forge::ALL.iter().filter_map(|(key, forge)| Some((*forge, fields.get(key)?))).collect();
    let [(forge, repository)] = repositories[..] else {
        return Err(node.error("a publisher needs exactly one of `github` and `gitlab`").into());
    };
    let mut publisher = parse_publisher(forge, repository.expect_str()?)
        .ok_or_else(|| repository.error("expected `OWNER/REPOSITORY`"))?;
    for (key, constraint) in [
        ("ref", &mut publisher.git_ref),
        ("repository_id", &mut publisher.repository_id),
        ("owner_id", &mut publisher.owner_id),
        ("environment", &mut publisher.environment),
    ] {
        let Some(value) = fields.get(key) else {
            // A template that gives nothing must not remove a constraint.
            match node.get_nullable(key) {
                Some(value) => return Err(value.error(format!("`{key}` has no value")).into()),
                None => continue,
            }
        };
        if constraint.replace(value.expect_str()?.to_owned()).is_some() {
            return Err(value.error(format!("the repository already specifies the publisher's `{key}`")).into());
        }
    }
    fields.reject_unknown_keys()?;
    Ok(publisher)
}

/// Parses `OWNER[(ID)]/REPOSITORY[(ID)][@REF]`. Only GitLab has subgroups.
fn parse_publisher(forge: Forge, text: &str) -> Option<Publisher> {
    let pattern = regex!(r"^([\w.-]+)(?:\((\d+)\))?/((?:[\w.-]+/)*[\w.-]+)(?:\((\d+)\))?(?:@(\S+))?$");
    let captures = pattern.captures(text).filter(|captures| forge == Forge::GitLab || !captures[3].contains('/'))?;
    let get_group = |index| captures.get(index).map(|group| group.as_str().to_owned());
    Some(Publisher {
        forge,
        repository: format!("{}/{}", &captures[1], &captures[3]),
        git_ref: get_group(5),
        repository_id: get_group(4),
        owner_id: get_group(2),
        environment: None,
    })
}
