//! The host's folders in a sandbox: `--work`, `--scratch` and `--mount`.
//!
//! ```text
//! refuse ─► survey ─► snapshot ─► mounts ─► the sandbox runs, under guard ─► finish ─► report
//! ```
//!
//! Ordinary files are shared, so an edit shows on the host as it is made. Over all else lies a mount: an
//! empty mask for a secret, a copy for what the host runs by itself, a git directory of the sandbox's own.

mod autorun;
mod finish;
mod folder;
mod forbidden;
mod gates;
mod git;
mod guard;
mod held_back;
mod history;
mod links;
mod mounts;
mod names;
mod report;
mod repositories;
mod scratch;
mod scripts;
mod secrets;
mod share;
mod submodules;
mod survey;
mod text;
mod tree;
mod view;
mod walk;

use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::bail;
use portcullis_config::Config;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::sync::mpsc::{Receiver, channel};

use crate::plan::{Content, Volume};
use crate::{Options, Profile, RuntimeName};
use finish::finish_killed_runs;
use folder::Folder;
use guard::Watcher;
use history::{History, Journal};
use scratch::Scratch;
use share::{Share, owner, shares};
use text::shown;
use tree::Stat;
use view::View;

pub use history::{accept, diff, undo};
pub use links::is_same_file;
pub(crate) use scratch::remove_scratch;
pub(crate) use share::start;
pub use text::quoted;
pub(crate) use text::raw_path;

/// How often a run says that it is alive. If it is killed, later changes are not taken for its own.
const PULSE: Duration = Duration::from_secs(1);

pub(crate) struct Work {
    /// Where the command starts.
    pub(crate) start: PathBuf,
    pub(crate) volumes: Vec<Volume>,
    /// The host's folders that the sandbox may write to.
    pub(crate) writable: Vec<PathBuf>,
    /// The sandbox's user and group on the host.
    pub(crate) owner: (u32, u32),
    pub(crate) git_config: Option<String>,
    view: View,
    guarded: Option<Guarded>,
    /// What another sandbox could swap for a link while ours is being built, as it was.
    contested: Vec<(PathBuf, Stat)>,
    _scratch: Option<Scratch>,
}

struct Guarded {
    history: History,
    journal: Journal,
    folders: Vec<Folder>,
    watchers: Vec<Watcher>,
    alarms: Receiver<String>,
    pruning: std::thread::JoinHandle<()>,
}

#[derive(Default)]
pub(crate) struct Finished {
    id: String,
    outcomes: Vec<history::Outcome>,
}

impl Work {
    /// `id` is the run's, and `name` that of the keeper's folder.
    pub(crate) fn open(
        options: &Options,
        config: &Config,
        id: &str,
        name: &str,
    ) -> anyhow::Result<Self> {
        let shares = shares(options)?;
        let writable: Vec<PathBuf> =
            shares.iter().filter(|it| it.is_writable).map(|it| it.source.clone()).collect();
        let owner = owner(options, writable.first())?;
        let scratch = if options.scratch { Some(Scratch::make(name, owner)?) } else { None };
        let history = History::open()?;
        finish_killed_runs(&history);
        let mut work = Self {
            start: start(options),
            volumes: Vec::from_iter(
                scratch.iter().map(|it| it.volume(options.profile == Profile::Build)),
            ),
            view: View::new(options, config, &history, owner)?,
            writable,
            owner,
            git_config: None,
            guarded: None,
            contested: Vec::new(),
            _scratch: scratch,
        };
        for share in &shares {
            work.view.check(share)?;
        }
        tracing::debug!(count = shares.len(), "scanning the shared folders");
        let (folders, others): (Vec<_>, Vec<_>) =
            shares.iter().partition(|it| it.is_writable && it.source.is_dir());
        let surveys = work.view.survey_all(&folders, &others)?;
        if !folders.is_empty() {
            work.guard(options, history, id, &folders, surveys.writable)?;
        }
        for (share, survey) in others.into_iter().zip(surveys.others) {
            work.volumes.extend(work.view.mounts(share, survey)?);
        }
        Ok(work)
    }

    fn guard(
        &mut self,
        options: &Options,
        history: History,
        id: &str,
        shares: &[&Share],
        surveys: Vec<(survey::Survey, guard::Watches)>,
    ) -> anyhow::Result<()> {
        // We keep each covered file open.
        let most = getrlimit(Resource::Nofile).maximum;
        setrlimit(Resource::Nofile, Rlimit { current: most, maximum: most })?;
        let sources: Vec<PathBuf> = shares.iter().map(|it| it.source.clone()).collect();
        let journal = Journal::create(&history, id, &sources)?;
        let (alarm, alarms) = channel(1);
        let sockets_are_scoped =
            options.runtime == RuntimeName::Bwrap && crate::init::can_scope_sockets();
        let mut folders = Vec::new();
        let mut watchers = Vec::new();
        for (share, (survey, watches)) in shares.iter().zip(surveys) {
            let place = journal.private().join(folders.len().to_string());
            let prepared =
                Folder::prepare(share, survey, &mut self.view, &history, &journal, &place)?;
            self.volumes.extend(prepared.volumes);
            self.git_config.get_or_insert(prepared.git_config);
            watchers.push(Watcher::start(
                prepared.folder.inspector.clone(),
                watches,
                alarm.clone(),
                sockets_are_scoped,
            )?);
            folders.push(prepared.folder);
        }
        journal.begin(&Vec::from_iter(folders.iter().map(|it| &it.start)))?;
        self.note_contested(&history.folders_in_use(&journal.folder), options.runtime);
        let pruned = history.clone();
        let pruning = std::thread::Builder::new().spawn(move || pruned.prune())?;
        self.guarded = Some(Guarded { history, journal, folders, watchers, alarms, pruning });
        Ok(())
    }

    fn note_contested(&mut self, in_use: &[PathBuf], runtime: RuntimeName) {
        let sources = self.volumes.iter().filter_map(|volume| match &volume.content {
            Content::Pin(_) if runtime == RuntimeName::Bwrap => None,
            content => content.source(),
        });
        let is_contested =
            |path: &&Path| in_use.iter().any(|it| path.starts_with(it) && path != it);
        let contested = sources.flat_map(Path::ancestors).filter(is_contested);
        self.contested = contested.map(|path| (path.to_owned(), lstat(path))).collect();
    }

    /// Once the runtime has mounted all, and before the command starts.
    pub(crate) fn check_mounts(&self) -> anyhow::Result<()> {
        // A rename changes a folder's ctime, also if it is renamed back.
        match self.contested.iter().find(|(path, stat)| stat.is_link() || lstat(path) != *stat) {
            Some((path, _)) => bail!(
                "another sandbox changed {} while this one was starting; try again",
                shown(path)
            ),
            None => Ok(()),
        }
    }

    /// The mounts that show an installation of the host's, read-only. `None` if no sandbox may see it.
    pub(crate) fn installation(&self, prefix: &Path) -> Option<Vec<Volume>> {
        let source = prefix.canonicalize().ok()?;
        let share = Share { source, target: prefix.to_owned(), is_writable: false, flag: "" };
        self.view.check(&share).ok()?;
        let survey = survey::Survey::of(&share.source, None, &[]).ok()?;
        self.view.mounts(&share, Some(survey)).ok()
    }

    /// Refuses if a gate's secret lies in one of the folders of programs that every sandbox sees.
    pub(crate) fn check_programs(&self, folders: &[PathBuf]) -> anyhow::Result<()> {
        self.view.check_programs(folders)
    }

    /// Gives a reason to end the sandbox at once, if there ever is one.
    pub(crate) async fn alarm(&mut self) -> String {
        let Some(Guarded { journal, alarms, .. }) = &mut self.guarded else {
            return std::future::pending().await;
        };
        loop {
            let _ = journal.pulse();
            match tokio::time::timeout(PULSE, alarms.recv()).await {
                Ok(Some(why)) => return why,
                Ok(None) => return "the work folder can no longer be watched".into(),
                Err(_) => {}
            }
        }
    }

    /// The sandbox has to be dead.
    pub(crate) fn finish(&mut self) -> Finished {
        let Some(Guarded { history, journal, folders, watchers, pruning, .. }) =
            self.guarded.take()
        else {
            return Finished::default();
        };
        drop(watchers);
        let outcomes = finish::finish(&history, &journal, &folders, None);
        let _ = pruning.join();
        drop_later(folders);
        Finished { id: journal.about.id, outcomes }
    }
}

impl Drop for Work {
    /// No sandbox was started, or else it would have been finished. After a panic, the next run does that.
    fn drop(&mut self) {
        if let Some(guarded) = self.guarded.take().filter(|_| !std::thread::panicking()) {
            drop(guarded.watchers);
            let _ = guarded.journal.discard();
        }
    }
}

impl Finished {
    pub(crate) fn tell(&self) {
        report::tell(&self.id, &self.outcomes);
    }
}

/// Finishes the work of each run whose keeper was killed.
pub(crate) fn finish_killed() -> anyhow::Result<()> {
    History::open().map(|history| finish_killed_runs(&history))
}

/// For a listing, which takes a tenth as long to free as to make.
fn drop_later(large: impl Send + 'static) {
    let _ = std::thread::Builder::new().spawn(move || drop(large));
}

fn lstat(path: &Path) -> Stat {
    rustix::fs::lstat(path).map(Stat::from).unwrap_or_default()
}
