//! Stops a request's body before a secret in it has left.

use std::time::{Duration, Instant};

use bytes::BytesMut;
use portcullis_scan::BodyScan;

use super::{Chunk, Filter};
use crate::refusal::Refusal;

/// How long it scans before other tasks get a turn.
const TURN: Duration = Duration::from_micros(500);

pub(crate) struct Scan {
    scan: BodyScan,
    /// What has come, and has yet to be scanned.
    rest: Option<Chunk>,
}

impl Scan {
    pub(crate) fn new(scan: BodyScan) -> Self {
        Self { scan, rest: None }
    }
}

impl Filter for Scan {
    fn apply(&mut self, mut chunk: Chunk) -> Result<Chunk, Refusal> {
        let start = Instant::now();
        let mut passed = BytesMut::new();
        while !chunk.data.is_empty() {
            let piece = chunk.data.split_to(chunk.data.len().min(self.scan.quick_size()));
            passed.extend_from_slice(&self.scan.pass(piece)?);
            if start.elapsed() > TURN && !chunk.data.is_empty() {
                self.rest = Some(chunk);
                return Ok(Chunk { data: passed.freeze(), ..Chunk::default() });
            }
        }
        if chunk.is_last {
            passed.extend_from_slice(&self.scan.finish(chunk.trailers.as_ref())?);
        }
        Ok(Chunk { data: passed.freeze(), ..chunk })
    }

    fn drain(&mut self) -> Result<Option<Chunk>, Refusal> {
        self.rest.take().map(|rest| self.apply(rest)).transpose()
    }

    fn is_slow(&self) -> bool {
        true
    }
}
