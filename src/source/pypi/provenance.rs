//! Derives the location of a file's PEP 740 provenance from the file's URL.

use anyhow::Result;
use url::Url;

use crate::source::urls::extract_file_name;

/// An sdist or a wheel that a package index serves.
pub struct IndexFile {
    /// The URL that contains the directory `packages`. It ends in a slash.
    pub server_url: Url,
    /// Normalized as PEP 503 specifies.
    pub project: String,
    pub version: String,
    pub file_name: String,
}

impl IndexFile {
    /// `None` unless `url` names an sdist or a wheel below a directory `packages`.
    pub fn from_url(url: &Url) -> Option<Self> {
        let (root_path, _) = url.path().split_once("/packages/").filter(|_| url.scheme().starts_with("http"))?;
        let file_name = extract_file_name(url.as_str());
        let (project, version) = match file_name.strip_suffix(".whl") {
            Some(stem) => stem.split_once('-').and_then(|(project, rest)| Some((project, rest.split_once('-')?.0)))?,
            None => {
                [".tar.gz", ".tar.bz2", ".zip"].iter().find_map(|end| file_name.strip_suffix(end))?.rsplit_once('-')?
            }
        };
        let mut server_url = url.clone();
        server_url.set_path(&format!("{root_path}/"));
        Some(Self {
            server_url,
            project: project.parse::<pep508_rs::PackageName>().ok()?.to_string(),
            version: version.to_owned(),
            file_name: file_name.clone(),
        })
    }

    /// The URL of the provenance in the integrity API of the server at `root_url`.
    pub fn format_provenance_url(&self, root_url: &Url) -> Result<Url> {
        Ok(root_url.join(&format!("integrity/{}/{}/{}/provenance", self.project, self.version, self.file_name))?)
    }
}
