//! Following one chain, and naming the first thing that is wrong with it.

use std::path::Path;

use super::{Finding, Head, Verified};
use crate::archive::Line;
use crate::log::{Link, Seal};

#[derive(Clone, Copy)]
pub(super) struct LineLocation<'s> {
    pub(super) file: &'s Path,
    /// The position that the file is named for.
    pub(super) start: u64,
    pub(super) line: u64,
}

pub(super) struct ChainVerifier<'s> {
    verified: Verified,
    /// The given heads that are yet to be reached, the next one last.
    heads: Vec<Link>,
    /// The last record that was in order.
    last: Option<(Link, LineLocation<'s>)>,
    /// Where that record ends, counted as segments are named.
    position: u64,
    /// The first line, while we are still in its segment.
    oldest: Option<LineLocation<'s>>,
    /// A record that was out of order, and may yet turn up.
    missing: Option<u64>,
}

impl<'s> ChainVerifier<'s> {
    pub(super) fn new(log: &str, heads: &[Head]) -> Self {
        let mut heads: Vec<_> = heads.iter().filter(|h| h.log == log).map(|h| h.link).collect();
        heads.sort_by_key(|head| std::cmp::Reverse(head.number));
        let verified = Verified { log: log.to_owned(), ..Verified::default() };
        Self { verified, heads, last: None, position: 0, oldest: None, missing: None }
    }

    pub(super) fn is_done(&self) -> bool {
        self.verified.finding.is_some() && self.missing.is_none()
    }

    pub(super) fn step(&mut self, line: &Line, location: LineLocation<'s>, in_newest: bool) {
        // In an older segment, a failed write leaves a fragment. Anything else was put there.
        if line.torn && (in_newest || line.is_fragment()) {
            self.verified.torn = true;
            return;
        }
        let seal = Seal::check(line.text);
        if let (Some(missing), Some(finding)) = (self.missing, &mut self.verified.finding) {
            if seal.is_some_and(|seal| seal.link.number == missing) {
                *finding = reordered(missing, location);
                self.missing = None;
            }
            return;
        }
        match self.check_link(seal, location) {
            Ok(link) => {
                self.verified.first.get_or_insert(link.number);
                self.verified.records += 1;
                self.last = Some((link, location));
                self.position = self.position.saturating_add(line.length);
            }
            Err(finding) => self.verified.finding = Some(finding),
        }
    }

    fn check_link(
        &mut self,
        seal: Option<Seal>,
        location: LineLocation<'s>,
    ) -> Result<Link, Finding> {
        // Only a log that has been pruned may start anywhere.
        let origin = (location.start == 0).then(Link::default);
        let before = self.last.map(|(link, _)| link).or(origin);
        let Some(Seal { previous, link }) = seal else {
            let record = before.map(|link| link.number.saturating_add(1));
            let name = record.map_or("the oldest record".into(), |n| format!("record {n}"));
            let detail = format!("{name} was changed: the line does not match its hash");
            return Err(Finding { record, ..finding("changed", 0, Some(location), detail) });
        };
        let claimed = Link { number: link.number.saturating_sub(1), hash: previous };
        let before = before.unwrap_or(claimed);
        let expected = before.number.saturating_add(1);
        if link.number > expected {
            self.missing = Some(expected);
            let detail = match claimed.number {
                last if last == expected => {
                    format!("record {expected} was removed from before this line")
                }
                last => format!("records {expected} to {last} were removed from before this line"),
            };
            return Err(finding("removed", expected, Some(location), detail));
        }
        if link.number < expected {
            return Err(reordered(link.number, location));
        }
        if claimed != before {
            let (record, location) =
                self.last.map_or((expected, location), |(link, at)| (link.number, at));
            let detail = format!("record {record} was changed: the chain breaks after its hash");
            return Err(finding("changed", record, Some(location), detail));
        }
        self.check_oldest_is_whole(location)?;
        self.check_heads(before, None)?;
        self.check_heads(link, Some(location))?;
        Ok(link)
    }

    /// Pruning takes whole segments, so the oldest must be as long as the next one's name says.
    fn check_oldest_is_whole(&mut self, location: LineLocation<'s>) -> Result<(), Finding> {
        if self.last.is_none() {
            self.oldest = Some(location);
            self.position = location.start;
        }
        match self.oldest.take_if(|oldest| oldest.start != location.start) {
            Some(oldest) if self.position < location.start => {
                let detail = "records were removed from the start of the oldest segment".into();
                Err(Finding { record: None, ..finding("removed", 0, Some(oldest), detail) })
            }
            _ => Ok(()),
        }
    }

    fn check_heads(&mut self, link: Link, location: Option<LineLocation>) -> Result<(), Finding> {
        while let Some(head) = self.heads.pop_if(|head| head.number <= link.number) {
            let record = head.number;
            if head == link {
                self.verified.vouched = Some(record);
            } else if record == link.number {
                let from = self.verified.vouched.map_or(1, |vouched| vouched.saturating_add(1));
                let detail = format!(
                    "the log was rewritten between records {} and {record}: it does not lead to the given head",
                    from.min(record)
                );
                return Err(finding("rewritten", record, location, detail));
            } else if self.heads.is_empty() {
                // Passing this would pass a forged log too, if it were numbered to look pruned.
                let detail = format!(
                    "the log starts after record {record}, so the given head vouches for none of it: give a newer one"
                );
                return Err(finding("head_gone", record, None, detail));
            }
        }
        Ok(())
    }

    pub(super) fn finish(mut self) -> Verified {
        let end = self.last.map_or(0, |(link, _)| link.number);
        if let (None, Some(head)) = (&self.verified.finding, self.heads.first()) {
            let detail = format!(
                "the log was cut off: it ends at record {end}, and the given head is record {}",
                head.number
            );
            let location = self.last.map(|(_, location)| location);
            self.verified.finding =
                Some(finding("cut_off", end.saturating_add(1), location, detail));
        }
        let head = self.last.map(|(link, _)| Head { log: self.verified.log.clone(), link });
        Verified { head: head.map(|head| head.to_string()), ..self.verified }
    }
}

fn reordered(record: u64, location: LineLocation) -> Finding {
    let detail = format!("record {record} was reordered: it does not belong on this line");
    finding("reordered", record, Some(location), detail)
}

fn finding(
    problem: &'static str,
    record: u64,
    location: Option<LineLocation>,
    detail: String,
) -> Finding {
    let (file, line) = location.map(|location| (location.file.to_owned(), location.line)).unzip();
    Finding { problem, record: Some(record), file, line, detail }
}
