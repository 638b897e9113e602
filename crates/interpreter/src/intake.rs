//! How much of what the sandbox reports for one call is taken. The rest is dropped, and the call says so.

use base64::prelude::{BASE64_STANDARD, Engine as _};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::Value;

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
    json: Option<Value>,
    table: Option<Table>,
}

#[derive(Debug, Deserialize, Serialize)]
struct Table {
    columns: Vec<String>,
    rows: Vec<Vec<Value>>,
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
    stdout: Stream,
    stderr: Stream,
    results: usize,
    result_bytes: usize,
}

#[derive(Default)]
struct Stream {
    bytes: usize,
    pieces: usize,
}

impl Intake {
    /// `None` for what no honest server would send.
    pub(crate) fn take(&mut self, report: Report) -> Option<Taken> {
        let event = match report {
            Report::Started if self.has_started => return None,
            Report::Started => {
                self.has_started = true;
                Some(Event::Started(()))
            }
            Report::Stdout(text) => self.stdout.take(text, &mut self.truncated).map(Event::Stdout),
            Report::Stderr(text) => self.stderr.take(text, &mut self.truncated).map(Event::Stderr),
            Report::Display(raw) => self.take_result(*raw).map(|it| Event::Result(it.into())),
            Report::Data(piece) => {
                BASE64_STANDARD.decode_vec(piece, &mut self.file).ok()?;
                return (self.file.len() <= MAX_FILE).then_some(Taken::Nothing);
            }
            last => return Some(Taken::Last(last)),
        };
        Some(event.map_or(Taken::Nothing, Taken::Event))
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

impl Stream {
    fn take(&mut self, mut text: String, truncated: &mut bool) -> Option<String> {
        let room = if self.pieces < MAX_PIECES { MAX_OUTPUT - self.bytes } else { 0 };
        self.pieces += 1;
        self.bytes += text.len().min(room);
        *truncated |= text.len() > room;
        text.truncate(text.floor_char_boundary(room));
        text.shrink_to_fit();
        (!text.is_empty()).then_some(text)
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

/// The parser also bounds its depth, which a client's might not.
fn parsed<T: DeserializeOwned>(text: String) -> Option<T> {
    (text.len() <= MAX_JSON).then(|| serde_json::from_str(&text).ok())?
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
