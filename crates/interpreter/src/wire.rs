//! The lines of JSON between us and the server in the sandbox. Each is `[call, message]`.

use serde::{Deserialize, Serialize};

/// The longest line from the sandbox, which holds one rich result.
pub(crate) const MAX_LINE: usize = 24 << 20;

/// The server holds a few copies of a request, and they count toward the sandbox's memory.
pub(crate) const MAX_PIECE: usize = 512 << 10;

/// Bytes are in base64.
#[derive(Serialize)]
#[serde(tag = "verb", rename_all = "snake_case")]
pub(crate) enum Request<'a> {
    Hello,
    /// Adds a piece to an input, for a later `Run` to name.
    Input {
        name: u64,
        content: &'a str,
    },
    Run {
        command: &'a [String],
        program: u64,
        stdin: u64,
    },
    Evaluate {
        code: &'a str,
    },
    /// Has the number of the call to stop, and no answer of its own.
    Interrupt,
    Put {
        path: &'a str,
        content: &'a str,
        appends: bool,
    },
    Get {
        path: &'a str,
    },
    List {
        path: &'a str,
    },
}

/// No field takes free-form JSON, so a line costs about its own size to hold.
#[derive(Debug, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Report {
    Started,
    Stdout(String),
    Stderr(String),
    Display(Box<RawDisplay>),
    /// A piece of a file.
    Data(String),
    // Each of the rest ends its call.
    Done,
    Exited(u8),
    Evaluated {
        error: Option<CodeError>,
        truncated: bool,
        state_lost: bool,
    },
    Listed(Vec<FileEntry>),
    Failed {
        message: String,
        is_missing: bool,
    },
}

/// Pictures are in base64, and `json` and `table` are JSON's text.
#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub(crate) struct RawDisplay {
    pub(crate) is_main_result: bool,
    pub(crate) text: String,
    pub(crate) html: Option<String>,
    pub(crate) markdown: Option<String>,
    pub(crate) latex: Option<String>,
    pub(crate) svg: Option<String>,
    pub(crate) png: Option<String>,
    pub(crate) jpeg: Option<String>,
    pub(crate) json: Option<String>,
    pub(crate) table: Option<String>,
}

#[derive(Debug, Deserialize, Serialize)]
pub(crate) struct CodeError {
    pub(crate) name: String,
    pub(crate) value: String,
    pub(crate) traceback: String,
}

#[derive(Debug, Deserialize, Serialize)]
pub(crate) struct FileEntry {
    pub(crate) name: FileName,
    pub(crate) kind: FileKind,
    pub(crate) size: u64,
    /// Seconds since 1970.
    pub(crate) modified: f64,
}

/// One part of a path. A client that joins it to a folder of its own stays in that folder.
#[derive(Debug, Deserialize, Serialize)]
#[serde(try_from = "String")]
pub(crate) struct FileName(pub(crate) String);

#[derive(Debug, Deserialize, Serialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum FileKind {
    File,
    Directory,
    Symlink,
    Other,
}

pub(crate) fn encode(call: u64, request: &Request<'_>) -> Vec<u8> {
    let mut line = serde_json::to_vec(&(call, request)).unwrap_or_default();
    line.push(b'\n');
    line
}

/// The parser's own error could quote the line.
pub(crate) fn decode(line: &str) -> Option<(u64, Report)> {
    serde_json::from_str(line).ok()
}

impl TryFrom<String> for FileName {
    type Error = &'static str;

    fn try_from(name: String) -> Result<Self, Self::Error> {
        let is_plain = !["", ".", ".."].contains(&&*name) && !name.contains(['/', '\0']);
        if is_plain && name.len() <= 1024 { Ok(Self(name)) } else { Err("not a file's name") }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_listed_name_cannot_lead_out_of_its_folder() {
        let listing = |name: &str| {
            let entry = serde_json::json!({"name": name, "kind": "file", "size": 1, "modified": 0});
            decode(&format!(r#"[1, {{"listed": [{entry}]}}]"#))
        };
        assert!(listing("..a b.csv").is_some());
        for name in ["", ".", "..", "../.bashrc", "/etc/passwd", "a\0"] {
            assert!(listing(name).is_none(), "{name:?}");
        }
    }
}
