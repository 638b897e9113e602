//! The user's terminal, while a sandbox has one of its own behind it.

use std::io::{IsTerminal, stdin, stdout};

use rustix::termios::{OptionalActions, Termios, tcgetattr, tcgetwinsize, tcsetattr};

use crate::control::Window;

/// Every key goes to the sandbox as it is typed, until this is dropped.
pub(crate) struct Raw(Termios);

impl Raw {
    /// `None` unless both input and output are a terminal.
    pub(crate) fn enter() -> Option<Self> {
        let before = tcgetattr(stdin()).ok().filter(|_| stdout().is_terminal())?;
        let mut raw = before.clone();
        raw.make_raw();
        tcsetattr(stdin(), OptionalActions::Now, &raw).ok().map(|()| Self(before))
    }

    pub(crate) fn window(&self) -> Window {
        let size = tcgetwinsize(stdout());
        size.map_or(Window { rows: 24, columns: 80 }, |size| Window {
            rows: size.ws_row,
            columns: size.ws_col,
        })
    }
}

impl Drop for Raw {
    /// Unread input goes too: a sandbox can make a terminal type its answers, and the shell would run them.
    fn drop(&mut self) {
        let _ = tcsetattr(stdin(), OptionalActions::Flush, &self.0);
    }
}
