//! Sharded repodata (CEP 16). Shards are content-addressed, so a cached shard is never revalidated.

use anyhow::{Context, Result, ensure};
use rattler_conda_types::{ChannelRelations, Shard, ShardedRepodata};
use reqwest::header::HeaderMap;
use serde::de::DeserializeOwned;
use serde_json::json;
use url::Url;

use super::http_cache::{CORRUPT_REPODATA, HttpCache};
use crate::cache::CacheBucket;
use crate::digest;

pub struct ShardIndex {
    document: ShardedRepodata,
    /// The URL of `document`, against which its base URLs are resolved.
    url: Url,
}

/// Decodes zstd-compressed MessagePack.
fn decode_msgpack<T: DeserializeOwned>(compressed: &[u8]) -> Result<T> {
    let bytes = zstd::decode_all(compressed).context(CORRUPT_REPODATA)?;
    rmp_serde::from_slice(&bytes).context(CORRUPT_REPODATA)
}

impl ShardIndex {
    pub fn parse(bytes: &[u8], url: Url) -> Result<Self> {
        Ok(Self { document: decode_msgpack(bytes)?, url })
    }

    pub fn get_relations(&self) -> Option<&ChannelRelations> {
        self.document.info.channel_relations.as_ref()
    }

    pub fn list_package_names(&self) -> Vec<String> {
        self.document.shards.keys().cloned().collect()
    }

    /// The shard of the package `name` as a `repodata.json` document, or `None` if it has no shard.
    pub fn fetch_repodata(&self, name: &str, http_cache: &HttpCache) -> Result<Option<Vec<u8>>> {
        let Some(sha256) = self.document.shards.get(name).map(hex::encode) else { return Ok(None) };
        let shard: Shard = decode_msgpack(&self.fetch_shard(name, &sha256, http_cache)?)?;
        let mut repodata = serde_json::to_value(shard)?;
        let info = &self.document.info;
        repodata["info"] = json!({ "subdir": info.subdir, "base_url": self.resolve_base_url(&info.base_url)? });
        Ok(Some(serde_json::to_vec(&repodata)?))
    }

    /// `base_url`, which can be relative or empty, as an absolute URL that ends in a slash.
    fn resolve_base_url(&self, base_url: &str) -> Result<Url> {
        let directory = if base_url.is_empty() { "." } else { base_url.trim_end_matches('/') };
        Ok(self.url.join(&format!("{directory}/"))?)
    }

    /// The shard with the digest `sha256`, from the cache if that copy is intact.
    fn fetch_shard(&self, name: &str, sha256: &str, http_cache: &HttpCache) -> Result<Vec<u8>> {
        let HttpCache { cache, http_client, .. } = http_cache;
        let key = format!("shard-{sha256}");
        if let Some(path) = cache.find_entry(CacheBucket::Repodata, &key)? {
            if let Ok(bytes) = std::fs::read(path)
                && digest::compute_sha256(&bytes) == sha256
            {
                tracing::debug!("repodata cache hit for the shard of `{name}`");
                return Ok(bytes);
            }
            cache.discard_entry(CacheBucket::Repodata, &key)?;
        }
        tracing::debug!("repodata cache miss for the shard of `{name}`");
        let url = self.resolve_base_url(&self.document.info.shards_base_url)?.join(&format!("{sha256}.msgpack.zst"))?;
        let bytes = http_client.get(&url, &HeaderMap::new(), async |response| Ok(response.bytes().await?))?;
        let actual = digest::compute_sha256(&bytes);
        ensure!(
            actual == sha256,
            "the repodata shard of `{name}` is corrupt: expected sha256 {sha256}, actual {actual}"
        );
        let temp_directory = cache.create_temp_directory()?;
        let temp_path = temp_directory.join("shard");
        fs_err::write(&temp_path, &bytes)?;
        cache.insert_entry(CacheBucket::Repodata, &key, &temp_path)?;
        Ok(bytes.into())
    }
}
