//! Visits one index, and keeps every host that it leads to.

use std::collections::HashSet;
use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use anyhow::{anyhow, bail, ensure};
use percent_encoding::percent_decode_str;
use portcullis_policies::{Target, is_metadata, is_public};
use reqwest::header::LOCATION;
use reqwest::{Client, Response, redirect};
use url::Url;

use super::{Survey, Tool};

const TIMEOUT: Duration = Duration::from_secs(15);
const MAX_PAGE: usize = 4 << 20;
const MAX_REDIRECTS: usize = 5;
const MAX_DOWNLOAD_HOSTS: usize = 8;

/// One index that a tool is set to use.
pub(super) struct Index<'s, 'c> {
    survey: &'s mut Survey<'c>,
    tool: Tool,
    pub(super) url: Url,
    pub(super) target: Target,
    is_private: bool,
}

pub(super) struct Page {
    /// After redirects.
    pub(super) url: Url,
    pub(super) text: String,
}

impl<'s, 'c> Index<'s, 'c> {
    /// Keeps the index's host, and unless offline, gives the means to look at it.
    pub(super) async fn open(
        survey: &'s mut Survey<'c>,
        tool: Tool,
        url: Url,
    ) -> anyhow::Result<Option<Self>> {
        let target = target(&url)?;
        let addresses = survey.resolve(&target).await;
        survey.keep(&target, &addresses, format!("{tool}: index"));
        let is_private = addresses.iter().any(|&ip| !is_public(ip));
        Ok((!survey.offline).then_some(Self { survey, tool, url, target, is_private }))
    }

    pub(super) fn below(&self, path: &str) -> Url {
        let mut url = self.url.clone();
        url.set_path(&format!("{}/{path}", self.url.path().trim_end_matches('/')));
        url
    }

    /// The start of a page.
    pub(super) async fn read(&mut self, url: Url) -> anyhow::Result<Page> {
        let mut response = self.get(url, "index").await?;
        ensure!(response.status().is_success(), "it answered {}", response.status());
        let url = response.url().clone();
        let mut body = Vec::new();
        while body.len() < MAX_PAGE
            && let Some(chunk) = response.chunk().await.map_err(cause)?
        {
            body.extend(chunk);
        }
        Ok(Page { url, text: String::from_utf8_lossy(&body).into_owned() })
    }

    /// Starts one download from each host, to see where it is redirected. No body is read.
    pub(super) async fn follow(&mut self, mut downloads: Vec<Url>) -> anyhow::Result<()> {
        let mut seen = HashSet::new();
        downloads.retain(|url| url.has_host() && seen.insert(url.origin()));
        ensure!(!downloads.is_empty(), "it links to no download");
        let mut first_error = None;
        if downloads.len() > MAX_DOWNLOAD_HOSTS {
            first_error = Some(anyhow!("only the first {MAX_DOWNLOAD_HOSTS} were followed"));
        }
        for url in downloads.into_iter().take(MAX_DOWNLOAD_HOSTS) {
            if let Err(error) = self.start_download(url).await {
                first_error.get_or_insert(error);
            }
        }
        first_error.map_or(Ok(()), Err)
    }

    async fn start_download(&mut self, url: Url) -> anyhow::Result<()> {
        let status = self.get(url, "downloads").await?.status();
        ensure!(!matches!(status.as_u16(), 401 | 407 | 500..), "a download was answered {status}");
        Ok(())
    }

    async fn get(&mut self, mut url: Url, role: &str) -> anyhow::Result<Response> {
        for _ in 0..=MAX_REDIRECTS {
            let target = target(&url)?;
            let addresses = self.survey.resolve(&target).await;
            ensure!(
                target == self.target
                    || addresses.iter().all(|&ip| may_point_to(self.is_private, ip)),
                "it points to {target}, whose address is not public, so that was not followed"
            );
            self.survey.keep(&target, &addresses, format!("{}: {role}", self.tool));
            let response = self.send(&url, &target, &addresses).await?;
            match response.headers().get(LOCATION).and_then(|it| it.to_str().ok()) {
                Some(next) if response.status().is_redirection() => url = url.join(next)?,
                _ => return Ok(response),
            }
        }
        bail!("it redirects more than {MAX_REDIRECTS} times")
    }

    /// Dials the addresses that were checked. The index's password goes to its own origin alone.
    async fn send(&self, url: &Url, target: &Target, ips: &[IpAddr]) -> anyhow::Result<Response> {
        let sockets: Vec<_> = ips.iter().map(|&ip| SocketAddr::new(ip, target.port)).collect();
        let client = Client::builder()
            .redirect(redirect::Policy::none())
            .timeout(TIMEOUT)
            .user_agent("portcullis")
            .tls_certs_merge(self.survey.roots.clone())
            .resolve_to_addrs(url.host_str().unwrap_or_default(), &sockets);
        let mut bare = url.clone();
        let _ = bare.set_username("");
        let _ = bare.set_password(None);
        let mut request = client.build().map_err(cause)?.get(bare);
        if url.origin() == self.url.origin() && !self.url.username().is_empty() {
            let plain = |text| percent_decode_str(text).decode_utf8_lossy();
            request =
                request.basic_auth(plain(self.url.username()), self.url.password().map(plain));
        }
        request.send().await.map_err(|error| anyhow!("cannot reach {target}: {}", cause(error)))
    }
}

/// A registry's answer must not open this host's networks: only a private index may lead to a
/// private address, and none to where cloud metadata lives.
fn may_point_to(from_private: bool, to: IpAddr) -> bool {
    is_public(to) || from_private && !is_metadata(to)
}

fn target(url: &Url) -> anyhow::Result<Target> {
    ensure!(matches!(url.scheme(), "http" | "https"), "it points to a URL that is not http");
    Ok(Target::parse(url.host_str().unwrap_or_default(), url.port_or_known_default())?)
}

/// The innermost error, which unlike the outer ones holds no URL.
fn cause(error: reqwest::Error) -> anyhow::Error {
    anyhow!("{}", anyhow::Error::from(error.without_url()).root_cause())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_private_index_leads_to_a_private_address_and_none_to_metadata() {
        let verdicts = |ip: &str| [false, true].map(|it| may_point_to(it, ip.parse().unwrap()));
        assert_eq!(verdicts("1.1.1.1"), [true, true]);
        assert_eq!(verdicts("10.0.0.5"), [false, true]);
        for ip in ["169.254.169.254", "::ffff:169.254.169.254", "fd00:ec2::254", "fe80::1"] {
            assert_eq!(verdicts(ip), [false, false], "{ip}");
        }
    }
}
