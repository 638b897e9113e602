//! Decodes a response that was compressed unasked, a little at a time, so that it can be blanked.

use std::io::{self, Write};

use bytes::{Buf, Bytes};
use flate2::write::MultiGzDecoder;
use flate2::{Decompress, FlushDecompress, Status};

/// As large as the buffer of flate2's gzip decoder.
const STEP: usize = 32 << 10;

pub struct Inflater {
    coding: Coding,
    input: Bytes,
    has_begun: bool,
}

enum Coding {
    Gzip(Box<MultiGzDecoder<Vec<u8>>>),
    Deflate { state: Decompress, has_ended: bool },
}

impl Inflater {
    /// `None` for a content coding that we cannot read.
    pub fn of(coding: &str) -> Option<Self> {
        let coding = match coding {
            "gzip" | "x-gzip" => Coding::Gzip(Box::new(MultiGzDecoder::new(Vec::new()))),
            "deflate" => Coding::Deflate { state: Decompress::new(true), has_ended: false },
            _ => return None,
        };
        Some(Self { coding, input: Bytes::new(), has_begun: false })
    }

    /// Takes the next piece, once [`Self::step`] has used up the last.
    pub fn feed(&mut self, piece: Bytes) {
        if let Some(first) = piece.first().filter(|_| !self.has_begun) {
            self.has_begun = true;
            // Some servers leave out zlib's wrapper, whose first byte names method 8 (RFC 1950).
            if let Coding::Deflate { state, .. } = &mut self.coding {
                state.reset(first & 0x8f == 8);
            }
        }
        self.input = piece;
    }

    /// The next few plain bytes, however far the input expands. None means that it needs more.
    pub fn step(&mut self) -> io::Result<Vec<u8>> {
        while self.has_begun {
            let (used, plain) = self.coding.decode(&self.input)?;
            self.input.advance(used);
            if !plain.is_empty() || self.input.is_empty() {
                return Ok(plain);
            }
            if used == 0 {
                return Err(io::Error::other("bytes follow the compressed stream"));
            }
        }
        Ok(Vec::new())
    }

    /// Fails if the stream was cut short, or its checksum is wrong.
    pub fn finish(&mut self) -> io::Result<()> {
        match &mut self.coding {
            _ if !self.has_begun => Ok(()),
            Coding::Gzip(decoder) => decoder.try_finish(),
            Coding::Deflate { has_ended: true, .. } => Ok(()),
            Coding::Deflate { .. } => Err(io::ErrorKind::UnexpectedEof.into()),
        }
    }
}

impl Coding {
    /// Gives how much of `input` it used, and what came of that.
    fn decode(&mut self, input: &[u8]) -> io::Result<(usize, Vec<u8>)> {
        match self {
            Self::Gzip(_) if input.is_empty() => Ok((0, Vec::new())),
            Self::Gzip(decoder) => {
                // One `write` stops when the decoder's buffer is full.
                let used = decoder.write(input)?;
                decoder.flush()?;
                Ok((used, std::mem::take(decoder.get_mut())))
            }
            Self::Deflate { has_ended: true, .. } => Ok((0, Vec::new())),
            Self::Deflate { state, has_ended } => {
                let before = state.total_in();
                let mut plain = Vec::with_capacity(STEP);
                let status = state.decompress_vec(input, &mut plain, FlushDecompress::None)?;
                *has_ended = status == Status::StreamEnd;
                Ok(((state.total_in() - before) as usize, plain))
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use std::io::Read;

    use flate2::Compression;
    use flate2::read::{DeflateEncoder, GzEncoder, ZlibEncoder};

    use super::*;

    fn packings(text: &[u8]) -> [(&'static str, Vec<u8>); 4] {
        let all = |encoder: &mut dyn Read| {
            let mut packed = Vec::new();
            encoder.read_to_end(&mut packed).unwrap();
            packed
        };
        let level = Compression::default();
        let gzip = |text| all(&mut GzEncoder::new(text, level));
        let (front, back) = text.split_at(text.len() / 2);
        [
            ("gzip", gzip(text)),
            ("x-gzip", [gzip(front), gzip(back)].concat()),
            ("deflate", all(&mut ZlibEncoder::new(text, level))),
            ("deflate", all(&mut DeflateEncoder::new(text, level))),
        ]
    }

    fn inflate(coding: &str, packed: &[u8], cut: usize) -> io::Result<Vec<u8>> {
        let mut inflater = Inflater::of(coding).unwrap();
        let mut text = Vec::new();
        for piece in packed.chunks(cut) {
            inflater.feed(Bytes::copy_from_slice(piece));
            while let Some(plain) = Some(inflater.step()?).filter(|plain| !plain.is_empty()) {
                assert!(plain.len() <= 4 * STEP, "{} bytes at once", plain.len());
                text.extend(plain);
            }
        }
        inflater.finish().map(|()| text)
    }

    #[test]
    fn even_a_bomb_comes_in_small_steps_wherever_it_is_cut() {
        for text in [vec![0; 2 << 20], b"a short text".to_vec(), Vec::new()] {
            for (coding, packed) in packings(&text) {
                for cut in [1, 7, usize::MAX] {
                    assert!(inflate(coding, &packed, cut).unwrap() == text, "{coding} {cut}");
                }
            }
        }
    }

    #[test]
    fn a_stream_that_is_short_or_long_fails() {
        for (coding, packed) in packings(b"a short text") {
            assert!(inflate(coding, &packed[..packed.len() - 2], 5).is_err(), "{coding}");
            assert!(inflate(coding, &[&packed, &b"more"[..]].concat(), 5).is_err(), "{coding}");
        }
    }

    #[test]
    fn a_flushed_event_does_not_wait() {
        let event = b"data: 1\n\n";
        let mut encoder = flate2::write::GzEncoder::new(Vec::new(), Compression::default());
        encoder.write_all(event).and_then(|()| encoder.flush()).unwrap();
        let mut inflater = Inflater::of("gzip").unwrap();
        inflater.feed(encoder.get_ref().clone().into());
        assert_eq!(inflater.step().unwrap(), event);
    }
}
