//! What a call gave, cut down to what a model's context can take.

use rmcp::model::{CallToolResult, ContentBlock};

use crate::gate::Refusal;
use crate::intake::Event;

/// For each stream and each result, in bytes.
pub(super) const MAX_TEXT: usize = 16 << 10;
const MAX_RESULTS: usize = 10;
const MAX_REFUSALS: usize = 20;
/// In base64. Model APIs refuse a larger one, and with it the whole conversation.
pub(super) const MAX_PICTURE: usize = 5_000_000;

#[derive(Default)]
pub(super) struct Transcript {
    stdout: String,
    stderr: String,
    results: Vec<ContentBlock>,
    left_out: usize,
    notes: Vec<String>,
}

impl Transcript {
    pub(super) fn add(&mut self, event: Event) {
        match event {
            Event::Started(()) => {}
            Event::Stdout(text) => self.stdout += &text,
            Event::Stderr(text) => self.stderr += &text,
            Event::Result(result)
                if self.results.len() >= MAX_RESULTS && !result.is_main_result =>
            {
                self.left_out += 1;
            }
            Event::Result(result) => {
                let png = result.png.map(|data| (data, "image/png"));
                let picture = png.or(result.jpeg.map(|data| (data, "image/jpeg")));
                self.results.push(match picture {
                    Some((data, _)) if data.len() > MAX_PICTURE => {
                        ContentBlock::text("A picture was too large to show.")
                    }
                    Some((data, media_type)) => ContentBlock::image(data, media_type),
                    None => ContentBlock::text(clipped(&result.text)),
                });
            }
        }
    }

    pub(super) fn note(&mut self, text: impl Into<String>) {
        self.notes.push(text.into());
    }

    pub(super) fn note_limits(&mut self, truncated: bool, refused: &[Refusal]) {
        if truncated {
            self.note("There was more output than is kept, so its end is missing.");
        }
        for Refusal { what, reason, count } in refused.iter().take(MAX_REFUSALS) {
            self.note(format!("The gate refused {what} ({reason}, {count}×). Do not retry it."));
        }
    }

    pub(super) fn into_result(mut self, is_error: bool) -> CallToolResult {
        if self.left_out > 0 {
            self.note(format!("{} more results are not shown.", self.left_out));
        }
        let mut content = Vec::new();
        if !self.stdout.is_empty() {
            content.push(ContentBlock::text(clipped(&self.stdout)));
        }
        if !self.stderr.is_empty() {
            content.push(ContentBlock::text(format!("stderr:\n{}", clipped(&self.stderr))));
        }
        content.append(&mut self.results);
        if !self.notes.is_empty() {
            content.push(ContentBlock::text(self.notes.join("\n")));
        }
        if content.is_empty() {
            content.push(ContentBlock::text("There was no output."));
        }
        if is_error { CallToolResult::error(content) } else { CallToolResult::success(content) }
    }
}

/// Its start and its end.
pub(super) fn clipped(text: &str) -> String {
    if text.len() <= MAX_TEXT {
        return text.to_owned();
    }
    let head = text.floor_char_boundary(MAX_TEXT / 2);
    let tail = text.ceil_char_boundary(text.len() - MAX_TEXT / 2);
    format!("{}\n[{} bytes left out]\n{}", &text[..head], tail - head, &text[tail..])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_long_text_keeps_both_ends_and_whole_characters() {
        let clipped = clipped(&format!("a{}z", "é".repeat(MAX_TEXT)));
        assert!(clipped.starts_with("aé") && clipped.ends_with("éz"));
        assert!(clipped.contains("é\n[16388 bytes left out]\né"));
    }
}
