//! A body under `scan`: what may go on, and what waits because it could be the start of a secret.

use std::io::{self, Write};

use bytes::{Bytes, BytesMut};
use flate2::write::MultiGzDecoder;
use http::HeaderMap;

use super::Search;
use super::decode::Scanner;
use crate::ScanError;

const MAX_HELD: usize = 256 << 10;
/// A gzip body is held back in steps of this size.
const STEP: usize = 4 << 10;
/// Each byte of gzip earns the scanning of so many, beyond an initial budget and up to a maximum.
const RATIO: usize = 100;
const INITIAL_BUDGET: usize = 256 << 10;
const MAX_BUDGET: usize = 8 << 20;

const UNREADABLE: ScanError = ScanError::Unreadable(
    "its rule says `scan`, and the body's encoding is neither plain nor gzip",
);

pub struct BodyScan {
    search: Search,
    /// Also of gzip, whose header has room for text.
    raw: Scanner,
    gzip: Option<Box<Gzip>>,
    held: BytesMut,
}

struct Gzip {
    decoder: MultiGzDecoder<Inflated>,
    /// In the raw stream.
    held_from: Option<u64>,
}

struct Inflated {
    search: Search,
    scanner: Scanner,
    budget: usize,
    error: Option<ScanError>,
}

impl BodyScan {
    pub fn new(search: Search, headers: &HeaderMap) -> Result<Self, ScanError> {
        let codings = |name: &str| -> Vec<String> {
            let values = headers.get_all(name).iter().map(|value| value.to_str().unwrap_or("?"));
            let listed = values.flat_map(|value| value.split(','));
            let listed = listed.map(|coding| coding.trim().to_ascii_lowercase());
            listed.filter(|coding| !matches!(&**coding, "" | "identity" | "aws-chunked")).collect()
        };
        if !codings("grpc-encoding").is_empty() {
            return Err(ScanError::Unreadable(
                "its rule says `scan`, so gRPC must be uncompressed",
            ));
        }
        let gzip = match &codings("content-encoding")[..] {
            [] => None,
            [coding] if coding == "gzip" || coding == "x-gzip" => {
                let search = search.clone();
                let scanner = Scanner::default();
                let inflated = Inflated { search, scanner, budget: INITIAL_BUDGET, error: None };
                Some(Box::new(Gzip { decoder: MultiGzDecoder::new(inflated), held_from: None }))
            }
            _ => return Err(UNREADABLE),
        };
        Ok(Self { search, raw: Scanner::default(), gzip, held: BytesMut::new() })
    }

    /// The size of a piece that never takes long. A byte of gzip can stand for a thousand.
    pub fn quick_size(&self) -> usize {
        if self.gzip.is_some() { 64 } else { STEP }
    }

    /// Takes the next piece, and gives all that is now known to be harmless.
    pub fn pass(&mut self, piece: Bytes) -> Result<Bytes, ScanError> {
        for step in piece.chunks(STEP) {
            let start = self.raw.fed();
            self.raw.feed(step, &self.search)?;
            if let Some(gzip) = &mut self.gzip {
                gzip.feed(step, start)?;
            }
        }
        let inflated = self.gzip.as_ref().and_then(|gzip| gzip.held_from);
        let from = self.raw.held_from().into_iter().chain(inflated).min();
        let keep = from.map_or(0, |from| self.raw.fed() - from) as usize;
        if keep > MAX_HELD {
            return Err(ScanError::Unreadable(
                "the body draws out what may be a secret for too long",
            ));
        }
        if keep == 0 && self.held.is_empty() {
            return Ok(piece);
        }
        self.held.extend_from_slice(&piece);
        Ok(self.held.split_to(self.held.len().saturating_sub(keep)).freeze())
    }

    /// Ends the body, and gives what was held back.
    pub fn finish(&mut self, trailers: Option<&HeaderMap>) -> Result<Bytes, ScanError> {
        let is_empty = self.raw.fed() == 0;
        self.raw.finish(&self.search)?;
        if let Some(gzip) = self.gzip.as_mut().filter(|_| !is_empty) {
            let ended = gzip.decoder.try_finish();
            let inflated = gzip.decoder.get_mut();
            inflated.scanner.finish(&self.search)?;
            ended.map_err(|_| inflated.error.take().unwrap_or(UNREADABLE))?;
        }
        if let Some(trailers) = trailers {
            self.search.fields(trailers)?;
        }
        Ok(self.held.split().freeze())
    }
}

impl Gzip {
    /// `start` is where `step` lies in the raw stream.
    fn feed(&mut self, step: &[u8], start: u64) -> Result<(), ScanError> {
        let inflated = self.decoder.get_mut();
        inflated.budget = MAX_BUDGET.min(inflated.budget + step.len() * RATIO);
        let before = inflated.scanner.fed();
        let written = self.decoder.write_all(step).and_then(|()| self.decoder.flush());
        let inflated = self.decoder.get_mut();
        written.map_err(|_| inflated.error.take().unwrap_or(UNREADABLE))?;
        let older = |from| self.held_from.filter(|_| from <= before);
        self.held_from = inflated.scanner.held_from().map(|from| older(from).unwrap_or(start));
        Ok(())
    }
}

impl Write for Inflated {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let scanned = match self.budget.checked_sub(bytes.len()) {
            Some(left) => {
                self.budget = left;
                self.scanner.feed(bytes, &self.search).map_err(ScanError::from)
            }
            None => Err(ScanError::Unreadable("the gzip body expands too far to be scanned")),
        };
        scanned.map(|()| bytes.len()).map_err(|error| {
            self.error.get_or_insert(error);
            io::ErrorKind::InvalidData.into()
        })
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
