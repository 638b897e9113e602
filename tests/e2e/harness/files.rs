//! An origin of static files, which is all that a package index needs to be.

use std::collections::HashMap;
use std::ops::Deref;
use std::sync::{Arc, Mutex};

use bytes::Bytes;

use super::Ca;
use super::site::{Site, answer};

pub struct FileOrigin {
    site: Site,
    files: Arc<Mutex<HashMap<String, Bytes>>>,
}

impl FileOrigin {
    /// Speaks HTTPS if given a CA.
    pub fn start(host: &str, ca: Option<&Ca>) -> Self {
        let files: Arc<Mutex<HashMap<String, Bytes>>> = Arc::default();
        let served = files.clone();
        let site = Site::start(host, ca, move |request| {
            let path = request.uri().path();
            let kind = if path.ends_with('/') { "text/html" } else { "application/octet-stream" };
            match served.lock().unwrap().get(path) {
                Some(content) => answer(200, kind, content.clone()),
                None => answer(404, "text/plain", "no such file"),
            }
        });
        Self { site, files }
    }

    /// A request must spell the path byte for byte. A path that ends in `/` is served as HTML.
    pub fn put(&self, path: &str, content: impl Into<Bytes>) {
        self.files.lock().unwrap().insert(path.to_owned(), content.into());
    }
}

impl Deref for FileOrigin {
    type Target = Site;

    fn deref(&self) -> &Site {
        &self.site
    }
}
