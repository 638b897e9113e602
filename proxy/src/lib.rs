//! The allowlist proxy of Portcullis.
