pub(crate) mod download;
pub(crate) mod forward;
pub(crate) mod heads;
pub(crate) mod inject;
pub(crate) mod relay;
pub(crate) mod scan;
pub(crate) mod upload;
