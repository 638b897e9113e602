//! Stops a request's body before a secret in it has left.

use portcullis_scan::BodyScan;

use super::{Chunk, Filter};
use crate::refusal::Refusal;

pub(crate) struct Scan(pub(crate) BodyScan);

impl Filter for Scan {
    fn apply(&mut self, mut chunk: Chunk) -> Result<Chunk, Refusal> {
        chunk.data = self.0.pass(chunk.data)?;
        if chunk.is_last {
            let held = self.0.finish(chunk.trailers.as_ref())?;
            if !held.is_empty() {
                chunk.data = [chunk.data, held].concat().into();
            }
        }
        Ok(chunk)
    }
}
