//! How much of what the sandbox reports for one call is taken. The rest is dropped, and the call says so.

use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD, Engine as _};
use parking_lot::Mutex;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use serde_json::value::RawValue;

use crate::wire::{RawDisplay, Report};

/// For each of the two streams.
pub(crate) const MAX_OUTPUT: usize = 8 << 20;
/// Each costs a client more than its bytes.
const MAX_PIECES: usize = 1 << 17;
pub(crate) const MAX_FILE: usize = 64 << 20;
const MAX_RESULTS: usize = 200;
const MAX_RESULT_BYTES: usize = 64 << 20;
const MAX_JSON: usize = 1 << 20;
/// Once it is parsed, JSON can take this many times the room of its text.
const JSON_WEIGHT: usize = 32;

/// What a call gives before its end.
#[derive(Debug, Serialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Event {
    Started(()),
    Stdout(String),
    Stderr(String),
    Result(Box<RichResult>),
}

/// A picture is in base64, and begins as its format does.
#[derive(Debug, Serialize)]
pub(crate) struct RichResult {
    pub(crate) is_main_result: bool,
    pub(crate) text: String,
    html: Option<String>,
    markdown: Option<String>,
    latex: Option<String>,
    svg: Option<String>,
    pub(crate) png: Option<String>,
    pub(crate) jpeg: Option<String>,
    json: Option<Box<RawValue>>,
    table: Option<Table>,
}

#[derive(Debug, Deserialize, Serialize)]
struct Table {
    columns: Vec<String>,
    rows: Vec<Vec<Box<RawValue>>>,
    total_rows: u64,
}

pub(crate) enum Taken {
    Event(Event),
    Nothing,
    /// The report that ends the call.
    Last(Report),
}

#[derive(Default)]
pub(crate) struct Intake {
    pub(crate) truncated: bool,
    pub(crate) file: Vec<u8>,
    has_started: bool,
    has_main_result: bool,
    backlog: Arc<Backlog>,
    results: usize,
    result_bytes: usize,
}

/// The output that a client has been given, and has not released.
#[derive(Default)]
pub(crate) struct Backlog(Mutex<[Stream; 2]>);

#[derive(Clone, Copy, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum StreamName {
    Stdout,
    Stderr,
}

#[derive(Default)]
struct Stream {
    bytes: usize,
    pieces: usize,
    is_full: bool,
}

impl Intake {
    pub(crate) fn new(backlog: Arc<Backlog>) -> Self {
        Self { backlog, ..Self::default() }
    }

    /// `None` for what no honest server would send.
    pub(crate) fn take(&mut self, report: Report) -> Option<Taken> {
        let event = match report {
            Report::Started if self.has_started => return None,
            Report::Started => {
                self.has_started = true;
                Some(Event::Started(()))
            }
            Report::Stdout(text) => self.take_output(StreamName::Stdout, text).map(Event::Stdout),
            Report::Stderr(text) => self.take_output(StreamName::Stderr, text).map(Event::Stderr),
            Report::Display(raw) => self.take_result(*raw).map(|it| Event::Result(it.into())),
            Report::Data(piece) => {
                BASE64_STANDARD.decode_vec(piece, &mut self.file).ok()?;
                return (self.file.len() <= MAX_FILE).then_some(Taken::Nothing);
            }
            last => return Some(Taken::Last(last)),
        };
        Some(event.map_or(Taken::Nothing, Taken::Event))
    }

    fn take_output(&mut self, name: StreamName, mut text: String) -> Option<String> {
        let offered = text.len();
        self.backlog.0.lock()[name as usize].take(&mut text);
        self.truncated |= text.len() < offered;
        (!text.is_empty()).then_some(text)
    }

    /// Past the limits, only the text of the code's own value is still taken.
    fn take_result(&mut self, mut raw: RawDisplay) -> Option<RichResult> {
        raw.is_main_result &= !self.has_main_result;
        self.has_main_result |= raw.is_main_result;
        let length = |it: &Option<String>| it.as_ref().map_or(0, String::len);
        let plain = [&raw.html, &raw.markdown, &raw.latex, &raw.svg, &raw.png, &raw.jpeg];
        let bytes = raw.text.len()
            + plain.into_iter().map(length).sum::<usize>()
            + JSON_WEIGHT * (length(&raw.json) + length(&raw.table));
        if self.results < MAX_RESULTS && self.result_bytes + bytes <= MAX_RESULT_BYTES {
            self.results += 1;
            self.result_bytes += bytes;
        } else {
            self.truncated = true;
            let RawDisplay { is_main_result: true, text, .. } = raw else { return None };
            raw = RawDisplay { is_main_result: true, text, ..RawDisplay::default() };
        }
        Some(RichResult {
            is_main_result: raw.is_main_result,
            text: raw.text,
            html: raw.html,
            markdown: raw.markdown,
            latex: raw.latex,
            svg: raw.svg,
            png: raw.png.and_then(|it| picture(&it, "image/png")),
            jpeg: raw.jpeg.and_then(|it| picture(&it, "image/jpeg")),
            json: raw.json.and_then(parsed),
            table: raw.table.and_then(parsed),
        })
    }
}

impl Backlog {
    /// For a command in the background, whose client has dealt with one piece of this length.
    pub(crate) fn release(&self, name: StreamName, length: usize) {
        let stream = &mut self.0.lock()[name as usize];
        stream.bytes = stream.bytes.saturating_sub(length);
        stream.pieces = stream.pieces.saturating_sub(1);
    }

    /// Releases all, and says whether anything was dropped since the last time.
    pub(crate) fn clear(&self) -> bool {
        std::mem::take(&mut *self.0.lock()).iter().any(|stream| stream.is_full)
    }
}

impl Stream {
    /// Once one piece is cut, the rest are dropped until the client has caught up, so that there is one gap.
    fn take(&mut self, text: &mut String) {
        self.is_full &= self.pieces > 0;
        let has_room = !self.is_full && self.pieces < MAX_PIECES;
        let room = if has_room { MAX_OUTPUT - self.bytes } else { 0 };
        self.is_full |= text.len() > room;
        text.truncate(text.floor_char_boundary(room));
        text.shrink_to_fit();
        self.pieces += usize::from(!text.is_empty());
        self.bytes += text.len();
    }
}

/// By a file's first bytes.
pub(crate) fn picture_type(bytes: &[u8]) -> Option<&'static str> {
    let types = [(&b"\x89PNG\r\n\x1a\n"[..], "image/png"), (b"\xff\xd8\xff", "image/jpeg")];
    types.into_iter().find(|(start, _)| bytes.starts_with(start)).map(|(_, name)| name)
}

/// Some libraries wrap their base64 in lines.
fn picture(encoded: &str, media_type: &str) -> Option<String> {
    let encoded = encoded.replace('\n', "");
    (picture_type(&BASE64_STANDARD.decode(&encoded).ok()?)? == media_type).then_some(encoded)
}

/// Values are passed on as they were written, since parsing would round their numbers. So their depth is
/// checked first, which a client's parser might not do, and they are kept to one line.
fn parsed<T: DeserializeOwned>(text: String) -> Option<T> {
    let is_sound = text.len() <= MAX_JSON && serde_json::from_str::<Value>(&text).is_ok();
    is_sound.then(|| serde_json::from_str(&text.replace(['\n', '\r'], " ")).ok())?
}

#[cfg(test)]
mod tests {
    use super::*;

    fn event(intake: &mut Intake, report: Report) -> Option<Event> {
        match intake.take(report).unwrap() {
            Taken::Event(event) => Some(event),
            _ => None,
        }
    }

    fn result(intake: &mut Intake, raw: RawDisplay) -> Option<Box<RichResult>> {
        match event(intake, Report::Display(raw.into()))? {
            Event::Result(result) => Some(result),
            other => panic!("{other:?}"),
        }
    }

    #[test]
    fn a_stream_is_cut_between_characters_and_the_other_goes_on() {
        let mut intake = Intake::default();
        let text = "x".repeat(MAX_OUTPUT - 1) + "é";
        let Some(Event::Stdout(kept)) = event(&mut intake, Report::Stdout(text)) else { panic!() };
        assert_eq!((kept.len(), intake.truncated), (MAX_OUTPUT - 1, true));
        assert!(event(&mut intake, Report::Stdout("y".into())).is_none());
        assert!(event(&mut intake, Report::Stderr("y".into())).is_some());
    }

    #[test]
    fn a_client_that_has_caught_up_gets_more() {
        let backlog = Arc::<Backlog>::default();
        let mut intake = Intake::new(backlog.clone());
        assert!(event(&mut intake, Report::Stdout("x".repeat(MAX_OUTPUT + 1))).is_some());
        assert!(event(&mut intake, Report::Stdout("y".into())).is_none());
        backlog.release(StreamName::Stdout, MAX_OUTPUT);
        assert!(event(&mut intake, Report::Stdout("z".into())).is_some());
    }

    #[test]
    fn json_keeps_its_numbers_and_stays_on_one_line() {
        let json = Some("[1180591620717411303425,\n0.13436424411240122]".into());
        let kept = result(&mut Intake::default(), RawDisplay { json, ..RawDisplay::default() });
        assert_eq!(
            kept.unwrap().json.unwrap().get(),
            "[1180591620717411303425, 0.13436424411240122]"
        );
    }

    #[test]
    fn tiny_pieces_are_counted() {
        let mut intake = Intake::default();
        let taken =
            (0..MAX_PIECES + 9).filter_map(|_| event(&mut intake, Report::Stdout("x".into())));
        assert_eq!(taken.count(), MAX_PIECES);
        assert!(intake.truncated);
    }

    #[test]
    fn past_the_limit_only_one_main_results_text_is_taken() {
        let mut intake = Intake::default();
        let taken = (0..MAX_RESULTS + 9).filter_map(|_| result(&mut intake, RawDisplay::default()));
        assert_eq!(taken.count(), MAX_RESULTS);
        let main = || RawDisplay {
            is_main_result: true,
            text: "42".into(),
            html: Some("<b>".into()),
            ..RawDisplay::default()
        };
        let kept = result(&mut intake, main()).unwrap();
        assert_eq!((&*kept.text, kept.html, intake.truncated), ("42", None, true));
        assert!(result(&mut intake, main()).is_none());
    }

    #[test]
    fn json_counts_as_what_it_takes_to_hold() {
        let mut intake = Intake::default();
        let json = format!("[{}[]]", "[],".repeat(300_000));
        let raw = || RawDisplay { json: Some(json.clone()), ..RawDisplay::default() };
        assert_eq!((0..9).filter_map(|_| result(&mut intake, raw())).count(), 2);
    }

    #[test]
    fn a_format_that_is_not_what_it_claims_is_left_out() {
        let raw = RawDisplay {
            png: Some(BASE64_STANDARD.encode("<script>")),
            jpeg: Some("\"><script>".into()),
            json: Some("[".repeat(500) + &"]".repeat(500)),
            table: Some(r#"{"columns": 1}"#.into()),
            ..RawDisplay::default()
        };
        let kept = result(&mut Intake::default(), raw).unwrap();
        assert!(kept.png.is_none() && kept.jpeg.is_none());
        assert!(kept.json.is_none() && kept.table.is_none());
    }

    #[test]
    fn an_endless_file_and_a_second_start_are_refused() {
        let mut intake = Intake { file: vec![0; MAX_FILE - 3], ..Intake::default() };
        assert!(intake.take(Report::Data("AAAA".into())).is_some());
        assert!(intake.take(Report::Data("AAAA".into())).is_none());
        assert!(intake.take(Report::Started).is_some());
        assert!(intake.take(Report::Started).is_none());
    }
}
