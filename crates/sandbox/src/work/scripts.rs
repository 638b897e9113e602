//! The scripts that a command, a hook or a setting names. No shell's syntax is parsed: any word counts
//! that reads as a script's path, unless it follows a program that does not run its arguments.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use super::{names, secrets};
use crate::folders::entries;

const ENDINGS: &[&str] =
    &["*.sh", "*.bash", "*.py", "*.js", "*.mjs", "*.cjs", "*.ts", "*.rb", "*.pl"];
#[rustfmt::skip]
const RUN_NO_ARGUMENT: &[&str] = &[
    "mypy", "pyright", "ruff", "flake8", "pylint", "black", "isort", "bandit", "eslint", "prettier", "biome", "tsc", "rubocop",
    "shellcheck", "shfmt", "codespell", "rm", "mkdir", "touch", "wc",
];
const MAX_SCRIPTS: usize = 500;

/// Paths are absolute.
#[derive(Default)]
pub(super) struct Scripts {
    pub(super) files: BTreeSet<PathBuf>,
    /// What would be run if it were there. It may as well be the name of a folder for output.
    pub(super) missing: BTreeSet<PathBuf>,
    /// The folders in which `python -m` or `-c` is started, and the prefixes of the Pythons that are named.
    pub(super) python_starts: BTreeSet<PathBuf>,
    pythons: BTreeSet<PathBuf>,
}

impl Scripts {
    /// Those on the lines that have `mark`. `folder` is the current one when they run.
    pub(super) fn add_named_in(&mut self, file: &Path, mark: &str, folder: &Path) {
        let text = text_of(file);
        let beside = file.canonicalize().ok().and_then(|it| Some(it.parent()?.to_owned()));
        let lines =
            text.lines().filter(|it| it.contains(mark) && !it.trim_start().starts_with('#'));
        for word in lines.clone().flat_map(words_that_may_run) {
            self.add_word(word, folder, beside.as_deref());
        }
        self.note_python(lines.flat_map(words), folder);
    }

    /// One of git's config, in which any file that is named may be the program.
    pub(super) fn add_command(&mut self, command: &str, folder: &Path) {
        for word in words(command) {
            self.add_word(word, folder, None);
            self.files.extend(Some(folder.join(word)).filter(|it| it.is_file()));
        }
        self.note_python(words(command), folder);
    }

    /// `beside` is the folder of the script that has the word.
    fn add_word(&mut self, word: &str, folder: &Path, beside: Option<&Path>) {
        // What stands before the first slash is often a variable, for one of the two folders.
        let after_variable =
            word.split_once('/').filter(|(start, _)| start.is_empty() || start.starts_with('$'));
        let mut places = vec![folder.join(word)];
        if let Some((_, rest)) = after_variable {
            places.extend([Some(folder), beside].into_iter().flatten().map(|it| it.join(rest)));
        }
        let has_ending = names::is_any(word.as_ref(), ENDINGS);
        let is_executable =
            |path: &Path| rustix::fs::access(path, rustix::fs::Access::EXEC_OK).is_ok();
        let found = places.iter().find(|it| it.is_file() && (has_ending || is_executable(it)));
        let Some(script) = found else {
            // A hook may run a script if it is there.
            let is_path = word.contains('/') && !word.contains("://") && !word.contains('*');
            if is_path && (has_ending || word.starts_with("./")) {
                self.missing.extend(places.into_iter().filter(|it| !it.exists()));
            }
            return;
        };
        let is_new = self.files.len() < MAX_SCRIPTS && self.files.insert(script.clone());
        if is_new && script.starts_with(folder) && is_shell_script(script) {
            self.add_named_in(script, "", folder);
        }
    }

    fn note_python<'w>(&mut self, words: impl Iterator<Item = &'w str> + Clone, folder: &Path) {
        let is_python =
            |word: &&str| names::is(Path::new(word).file_name().unwrap_or_default(), "python*");
        let runs_a_module = words.clone().any(|it| it.starts_with("-m") || it == "-c");
        for python in words.filter(is_python).filter(|_| runs_a_module) {
            self.python_starts.insert(folder.to_owned());
            let program = if python.contains('/') {
                Some(folder.join(python))
            } else {
                crate::search::which(python)
            };
            let real = program.as_ref().and_then(|it| it.canonicalize().ok());
            let prefixes = [program, real].into_iter().flatten();
            self.pythons.extend(prefixes.filter_map(|it| Some(it.parent()?.parent()?.to_owned())));
        }
    }

    /// By the names in the libraries' folders, since the Python may be a sandbox's and must not be run.
    pub(super) fn python_modules(&self) -> BTreeSet<String> {
        let mut modules = BTreeSet::new();
        if self.python_starts.is_empty() {
            return modules;
        }
        let usual = ["/usr", "/usr/local"].map(PathBuf::from).into_iter();
        let usual = usual.chain(std::env::home_dir().map(|it| it.join(".local")));
        for lib in usual.chain(self.pythons.iter().cloned()).map(|it| it.join("lib")) {
            for version in names_in(&lib).filter(|it| it.starts_with("python3")) {
                for part in ["", "lib-dynload", "site-packages", "dist-packages"] {
                    let names = names_in(&lib.join(&version).join(part));
                    modules.extend(names.filter_map(|it| Some(module_of(&it)?.to_owned())));
                }
            }
        }
        // No tool imports these, and many projects have one.
        modules.retain(|it| !["", "test", "tests", "setup"].contains(&it.as_str()));
        modules
    }
}

/// The modules that `folder` has: the project's own source, whatever else has that name.
pub(super) fn modules_in(folder: &Path) -> impl Iterator<Item = String> {
    names_in(folder).filter_map(|name| match name.strip_suffix(".py") {
        Some(module) => Some(module.to_owned()),
        None => folder.join(&name).join("__init__.py").is_file().then_some(name),
    })
}

/// For a file of code, or a name that may be a package's.
pub(super) fn module_of(name: &str) -> Option<&str> {
    let is_suitable =
        !name.contains('.') || names::is_any(name.as_ref(), &["*.py", "*.pyc", "*.so"]);
    name.split('.').next().filter(|_| is_suitable)
}

fn is_shell_script(file: &Path) -> bool {
    let text = text_of(file);
    let first = text.lines().next().unwrap_or_default();
    first.starts_with("#!") && first.contains("sh")
        || names::is_any(file.as_os_str(), &["*.sh", "*.bash"])
}

fn words_that_may_run(line: &str) -> impl Iterator<Item = &str> {
    line.split([';', '|', '&', '(', '`']).flat_map(|command| {
        let mut runs_the_rest = true;
        words(command).take_while(move |word| {
            let program = word.rsplit('/').next().unwrap_or(word);
            std::mem::replace(&mut runs_the_rest, !RUN_NO_ARGUMENT.contains(&program))
        })
    })
}

fn words(line: &str) -> impl Iterator<Item = &str> + Clone {
    line.split(|it: char| it.is_whitespace() || "\"'`;|&()<>=,![]{}\\".contains(it))
        .filter(|it| !it.is_empty())
}

/// Empty for all but a small file of text. A script has no encoding, so a stray byte spoils only its word.
pub(super) fn text_of(file: &Path) -> String {
    let is_suitable =
        fs::metadata(file).is_ok_and(|it| it.is_file() && it.len() <= secrets::MAX_SCANNED);
    if !is_suitable {
        return String::new();
    }
    let content = fs::read(file).unwrap_or_default();
    let is_binary = content.contains(&0) && str::from_utf8(&content).is_err();
    if is_binary { String::new() } else { String::from_utf8_lossy(&content).into_owned() }
}

fn names_in(folder: &Path) -> impl Iterator<Item = String> + use<> {
    entries(folder).filter_map(|it| it.file_name().into_string().ok())
}
