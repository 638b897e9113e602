//! The filters of a request that carries an injected credential, and of its response.

use std::io;

use portcullis_scan::{Inflater, Scrubber};

use super::{Chunk, Filter};
use crate::refusal::Refusal;

/// A request's trailers could carry a credential beside the injected one.
pub(crate) struct DropTrailers;

/// Decodes a response that was compressed unasked, so that it can be scrubbed.
pub(crate) struct Inflate {
    inflater: Inflater,
    /// The last chunk, less its data, until all that came before it has been decoded.
    end: Option<Chunk>,
}

/// Blanks the injected secret from a response.
pub(crate) struct Scrub(pub(crate) Scrubber);

impl Filter for DropTrailers {
    fn apply(&mut self, chunk: Chunk) -> Result<Chunk, Refusal> {
        Ok(Chunk { trailers: None, ..chunk })
    }
}

impl Inflate {
    pub(crate) fn new(inflater: Inflater) -> Self {
        Self { inflater, end: None }
    }
}

impl Filter for Inflate {
    fn apply(&mut self, mut chunk: Chunk) -> Result<Chunk, Refusal> {
        self.inflater.feed(std::mem::take(&mut chunk.data));
        self.end = chunk.is_last.then_some(chunk);
        Ok(Chunk::default())
    }

    fn drain(&mut self) -> Result<Option<Chunk>, Refusal> {
        let unusable = |error: io::Error| Refusal::Origin(error.to_string());
        let plain = self.inflater.step().map_err(unusable)?;
        if !plain.is_empty() {
            return Ok(Some(Chunk { data: plain.into(), ..Chunk::default() }));
        }
        if self.end.is_some() {
            self.inflater.finish().map_err(unusable)?;
        }
        Ok(self.end.take())
    }

    fn keeps_length(&self) -> bool {
        false
    }
}

impl Filter for Scrub {
    fn apply(&mut self, mut chunk: Chunk) -> Result<Chunk, Refusal> {
        chunk.data = self.0.push(&chunk.data, chunk.is_last);
        if let Some(trailers) = &mut chunk.trailers {
            self.0.blank_trailers(trailers);
        }
        Ok(chunk)
    }
}
