//! Filters terminal escape sequences. A sandbox may send text, colours and the cursor. Any other sequence is dropped,
//! among them those that set the clipboard, move files, or make the terminal type a text of their choice.

use std::collections::BTreeSet;
use std::fmt::Write as _;
use std::time::{Duration, Instant};

use vte::{Params, Parser, Perform};

/// The final bytes of the sequences that move the cursor, erase, scroll or colour.
const DRAWING: &str = "@ABCDEFGHIJKLMPSTXZ`abdefgmrsu";
/// Private modes that start off: the other screen, a blinking cursor, and output in batches.
const SCREEN_MODES: [u16; 7] = [6, 12, 47, 1047, 1049, 2026, 2027];
/// Those that start on: wrapping, and the cursor.
const MODES_THAT_ARE_ON: [u16; 2] = [7, 25];
/// Those that change what the terminal types: keys, the mouse, focus, pasting, and notices.
const INPUT_MODES: [u16; 13] =
    [1, 9, 1000, 1002, 1003, 1004, 1005, 1006, 1007, 1015, 2004, 2031, 2048];
/// How long a terminal may take to reply to a query.
const REPLY_TIMEOUT: Duration = Duration::from_secs(3);

pub(super) struct EscapeFilter {
    parser: Parser,
    state: FilterState,
}

#[derive(Default)]
struct FilterState {
    /// Whether the sandbox reads the terminal. If not, the replies to its queries would go to the shell.
    is_interactive: bool,
    passed: String,
    queried_at: Option<Instant>,
    /// The private modes that are not as they started.
    modes: BTreeSet<u16>,
    /// The sequences that reset whatever else it has changed.
    resets: BTreeSet<&'static str>,
}

impl EscapeFilter {
    pub(super) fn new(is_interactive: bool) -> Self {
        Self {
            parser: Parser::new(),
            state: FilterState { is_interactive, ..FilterState::default() },
        }
    }

    /// A sequence comes out whole, once its last byte has come in.
    pub(super) fn filter(&mut self, bytes: &[u8]) -> &[u8] {
        self.state.passed.clear();
        self.parser.advance(&mut self.state, bytes);
        self.state.passed.as_bytes()
    }

    /// Undoes what is left set, so that our summary can be read and the shell gets no mouse reports.
    pub(super) fn reset(&self) -> String {
        let end = |mode| if MODES_THAT_ARE_ON.contains(mode) { 'h' } else { 'l' };
        let modes = self.state.modes.iter().map(|mode| format!("\x1b[?{mode}{}", end(mode)));
        modes.chain(self.state.resets.iter().map(|it| (*it).to_owned())).collect()
    }

    pub(super) fn expects_reply(&self) -> bool {
        self.state.queried_at.is_some_and(|it| it.elapsed() < REPLY_TIMEOUT)
            || self.state.modes.iter().any(|it| INPUT_MODES.contains(it))
    }
}

impl FilterState {
    /// Returns whether to pass it on.
    fn allow_query(&mut self) -> bool {
        if self.is_interactive {
            self.queried_at = Some(Instant::now());
        }
        self.is_interactive
    }

    /// Records whether the terminal needs this reset sequence at the end.
    fn track_reset(&mut self, reset: &'static str, is_needed: bool) -> bool {
        if is_needed {
            self.resets.insert(reset)
        } else {
            self.resets.remove(reset)
        };
        true
    }

    fn set_mode(&mut self, mode: u16, action: char) {
        let starts_on = MODES_THAT_ARE_ON.contains(&mode);
        let is_for_input = self.is_interactive && INPUT_MODES.contains(&mode);
        if !starts_on && !is_for_input && !SCREEN_MODES.contains(&mode) {
            return;
        }
        if (action == 'h') == starts_on {
            self.modes.remove(&mode)
        } else {
            self.modes.insert(mode)
        };
        let _ = write!(self.passed, "\x1b[?{mode}{action}");
    }
}

impl Perform for FilterState {
    fn print(&mut self, it: char) {
        if !it.is_control() {
            self.passed.push(it);
        }
    }

    fn execute(&mut self, byte: u8) {
        // From the bell to the carriage return.
        if (0x07..=0x0d).contains(&byte) {
            self.passed.push(byte.into());
        }
    }

    fn csi_dispatch(
        &mut self,
        params: &Params,
        intermediates: &[u8],
        is_truncated: bool,
        action: char,
    ) {
        let first = params.iter().next().and_then(|it| it.first().copied()).unwrap_or(0);
        let is_plain = params.iter().flatten().all(|&it| it == 0);
        let passes = match (intermediates, action) {
            _ if is_truncated => false,
            (b"?", 'h' | 'l') => {
                for &mode in params.iter().flatten() {
                    self.set_mode(mode, action);
                }
                return;
            }
            (b"", 'm') => self.track_reset("\x1b[0m", !is_plain),
            (b"", 'r') => self.track_reset("\x1b7\x1b[r\x1b8", !is_plain),
            (b"", 'h' | 'l') => {
                params.len() == 1 && first == 4 && self.track_reset("\x1b[4l", action == 'h')
            }
            // With more numbers, it starts the tracking of the mouse.
            (b"", 'T') => params.len() == 1,
            (b"", 't') => {
                matches!(first, 22 | 23) || matches!(first, 14 | 16 | 18) && self.allow_query()
            }
            (b"", _) if DRAWING.contains(action) => true,
            (b" ", 'q') | (b"?", 'J' | 'K') | (b"!", 'p') => true,
            (b">", 'm') => {
                self.is_interactive
                    && self
                        .track_reset("\x1b[>4m", params.iter().nth(1).is_some_and(|it| it != [0]))
            }
            (b">" | b"=" | b"<", 'u') => {
                self.is_interactive && self.track_reset("\x1b[<99u", intermediates != b"<")
            }
            (b"" | b"?", 'n')
            | (b"" | b">", 'c')
            | (b">", 'q')
            | (b"?", 'u')
            | (b"?$" | b"$", 'p') => self.allow_query(),
            _ => false,
        };
        if passes {
            let (before, after) = intermediates
                .split_at(intermediates.iter().take_while(|it| b"<=>?".contains(it)).count());
            let numbers =
                params.iter().map(|it| it.iter().map(u16::to_string).collect::<Vec<_>>().join(":"));
            let numbers = if is_plain && params.len() == 1 {
                String::new()
            } else {
                numbers.collect::<Vec<_>>().join(";")
            };
            let before = String::from_utf8_lossy(before);
            let after = String::from_utf8_lossy(after);
            let _ = write!(self.passed, "\x1b[{before}{numbers}{after}{action}");
        }
    }

    fn esc_dispatch(&mut self, intermediates: &[u8], is_truncated: bool, byte: u8) {
        let passes = match (intermediates, byte) {
            _ if is_truncated => false,
            (b"", b'7' | b'8' | b'D' | b'E' | b'H' | b'M' | b'c') => true,
            (b"", b'=' | b'>') => self.is_interactive && self.track_reset("\x1b>", byte == b'='),
            (b"(", b'0' | b'B') => self.track_reset("\x1b(B", byte == b'0'),
            _ => false,
        };
        if passes {
            let _ = write!(
                self.passed,
                "\x1b{}{}",
                String::from_utf8_lossy(intermediates),
                char::from(byte)
            );
        }
    }

    fn osc_dispatch(&mut self, params: &[&[u8]], ends_with_bell: bool) {
        let is_link = |url: &[u8]| {
            url.is_empty() || url.starts_with(b"https://") || url.starts_with(b"http://")
        };
        let passes = match params {
            // A title, which nothing may ask back; a progress bar.
            [b"0" | b"1" | b"2", ..] | [b"9", b"4", ..] => true,
            [b"8", _, url, ..] => is_link(url),
            [b"10" | b"11" | b"12", b"?"] => self.allow_query(),
            [b"4", number, b"?"] => number.iter().all(u8::is_ascii_digit) && self.allow_query(),
            _ => false,
        };
        let text =
            String::from_utf8(params.join(&b';')).ok().filter(|it| !it.contains(char::is_control));
        if let Some(text) = text.filter(|_| passes) {
            let _ = write!(
                self.passed,
                "\x1b]{text}{}",
                if ends_with_bell { "\x07" } else { "\x1b\\" }
            );
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A byte at a time, as a hostile writer would send it.
    fn shown(is_interactive: bool, text: &[u8]) -> String {
        let mut filter = EscapeFilter::new(is_interactive);
        let passed = text.iter().flat_map(|byte| filter.filter(&[*byte]).to_vec());
        String::from_utf8(passed.collect()).unwrap()
    }

    #[test]
    fn text_colours_links_and_the_cursor_pass_as_they_are() {
        let text = "é😀\t\x1b[1;38:5:9mred\x1b[m\x1b[2J\x1b[3;4H\x1b[?25l\x1b[2 q\x1b]0;title\x07\x1b]8;;https://a.test\x1b\\\r\n";
        assert_eq!(shown(false, text.as_bytes()), text);
    }

    #[test]
    fn the_clipboard_and_what_makes_a_terminal_type_a_chosen_text_never_pass() {
        for hostile in [
            &b"\x1b]52;c;TUFSSw==\x07"[..],
            b"\x1b]052;c;?\x1b\\",
            b"\x1b]1337;File=name=eA==:eA==\x07",
            b"\x1bP$qevil\x1b\\",
            b"\x1b_Ga=t,t=f;eA==\x1b\\",
            b"\x1bPtmux;\x1b\x1b]52;c;TUFSSw==\x07\x1b\\",
            b"\x1b]0;a\xc2\x9c\xc2\x9d52;c;TUFSSw==\x07",
            b"\x1b]8;;x-run:evil\x07",
            b"\x1b[21t\x1b[5i\x1b[1;1;1;1;1;1*y\x05\x1bZ",
        ] {
            assert_eq!(shown(true, hostile), "", "{}", hostile.escape_ascii());
        }
        assert!(!shown(true, b"\xc2\x9d52;c;TUFSSw==\x07\x9d52").contains(['\u{9d}', '\x1b']));
    }

    #[test]
    fn only_a_sandbox_that_has_the_keys_may_ask() {
        let questions = "\x1b[6n\x1b[c\x1b[?u\x1b]11;?\x07\x1b[?2026$p\x1b[?1000h";
        assert_eq!(shown(true, questions.as_bytes()), questions);
        assert_eq!(shown(false, questions.as_bytes()), "");
    }

    #[test]
    fn what_is_left_set_is_reset_and_nothing_else() {
        let mut filter = EscapeFilter::new(true);
        filter.filter(b"\x1b[?1049;1000;2004h\x1b[?25l\x1b[?2004l\x1b[8m");
        assert_eq!(filter.reset(), "\x1b[?25h\x1b[?1000l\x1b[?1049l\x1b[0m");
        filter.filter(b"\x1b[?1049;1000l\x1b[?25h\x1b[0m");
        assert_eq!(filter.reset(), "");
    }
}
