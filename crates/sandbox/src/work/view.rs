//! What a sandbox may see of the host's folders, whether it can write to them or not.

use std::cell::RefCell;
use std::fs;
use std::os::unix::fs::FileTypeExt;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use anyhow::{Context as _, bail, ensure};
use portcullis_config::Config;
use portcullis_scan::Fingerprint;

use super::forbidden::ForbiddenPaths;
use super::gates::{self, GateFiles};
use super::guard::Watches;
use super::history::History;
use super::links::follow;
use super::mounts::Mounts;
use super::survey::{MaskReason, Survey};
use super::text::display_path;
use super::tree::Tree;
use super::walk::walk;
use super::{Share, names, report, secrets};
use crate::plan::{Content, Volume};
use crate::{Profile, RunOptions};

/// What every sandbox without an image sees anyway. Listing them would take a second.
const PROGRAMS: [&str; 5] =
    ["/usr/bin", "/usr/lib", "/usr/share", "/usr/include", "/etc/alternatives"];

pub(super) struct HostView {
    pub(super) forbidden: LazyLock<ForbiddenPaths>,
    pub(super) gates: GateFiles,
    pub(super) owner: (u32, u32),
    pub(super) allows_programs: bool,
    /// Absolute, as are those below.
    shown: Vec<PathBuf>,
    /// By `--hide`, or masked in a folder that another may show too.
    pub(super) hidden: Vec<PathBuf>,
    /// Of the secrets that are masked so far.
    pub(super) fingerprints: RefCell<Vec<Fingerprint>>,
    /// Holds an empty file and an empty folder, for masks.
    pub(super) empty_masks: PathBuf,
    /// What `run` itself writes, which is no change of the sandbox's.
    pub(super) own_files: Vec<PathBuf>,
    /// Names are printed relative to this folder.
    pub(super) here: PathBuf,
}

pub(super) struct Surveys {
    pub(super) writable: Vec<(Survey, Watches)>,
    /// `None` for a file, and for the system's programs.
    pub(super) others: Vec<Option<Survey>>,
}

impl HostView {
    pub(super) fn new(
        options: &RunOptions,
        config: &Config,
        history: &History,
        owner: (u32, u32),
    ) -> anyhow::Result<Self> {
        let mut view = Self {
            forbidden: LazyLock::new(ForbiddenPaths::of_host),
            gates: GateFiles::default(),
            owner,
            allows_programs: options.profile == Profile::Build,
            shown: named(&options.shown, "--show", options)?,
            hidden: named(&options.hidden, "--hide", options)?,
            fingerprints: RefCell::default(),
            empty_masks: history.empty_masks()?,
            own_files: options
                .report
                .iter()
                .filter_map(|it| std::path::absolute(it).ok())
                .collect(),
            here: std::env::current_dir().unwrap_or_default(),
        };
        view.gates.states.insert(history.state_dir().to_owned());
        let policy = options.policy.iter().filter(|it| it.is_file()).cloned();
        let named_files = config.fixed.file.iter().cloned().chain(policy);
        let known = portcullis_config::known_gates();
        for file in named_files.chain(known.files) {
            view.gates.add(&file);
        }
        view.gates.add_in_use(known.in_use);
        // pip and npm may have put us in the work folder, and we start ourselves again after the run.
        view.gates.read_only.insert(std::env::current_exe()?);
        Ok(view)
    }

    /// Refuses what cannot be shown in part.
    pub(super) fn check(&self, share: &Share) -> anyhow::Result<()> {
        let Share { source, flag, is_writable, .. } = share;
        let name = display_path(source);
        if *is_writable {
            self.forbidden.check_writable(source, flag)?
        } else {
            self.forbidden.check(source, flag)?
        }
        let is_around = |path: &Path| path.canonicalize().is_ok_and(|it| source.starts_with(it));
        let read_only = self.gates.read_only.iter().filter(|it| *is_writable && is_around(it));
        if let Some(file) = self.gates.hidden(is_around).into_iter().chain(read_only).next() {
            bail!(
                "{flag} {name} would give the sandbox what {} holds, which is a gate's",
                display_path(file)
            );
        }
        if let Some(state) = source.ancestors().skip(1).find(|it| is_state(it)) {
            bail!(
                "{flag} {name} would give the sandbox a part of {}, which is a gate's state",
                display_path(state)
            );
        }
        let kind = source.metadata()?.file_type();
        ensure!(
            !kind.is_socket() && !kind.is_fifo(),
            "{flag} {name} would bypass the gate; use --forward to reach a port through it"
        );
        if kind.is_file() && !self.shown.contains(source) {
            let content = Tree::open(source.parent().unwrap_or(source)).and_then(|it| {
                it.read(source.file_name().unwrap_or_default().as_ref(), secrets::MAX_SCANNED)
            });
            let file = source.file_name().unwrap_or_default();
            ensure!(
                !names::is_secret(file)
                    && !secrets::contains_secret(file.as_ref(), &content.unwrap_or_default()),
                "{flag} {name} would give the sandbox a secret; have the proxy inject it, or add --show {name}"
            );
        }
        Ok(())
    }

    pub(super) fn check_programs(&self, folders: &[PathBuf]) -> anyhow::Result<()> {
        let is_among = |path: &Path| {
            path.canonicalize().is_ok_and(|it| folders.iter().any(|folder| it.starts_with(folder)))
        };
        if let Some(secret) = self.gates.hidden(is_among).first() {
            bail!(
                "{} lies among the host's programs, where the sandbox would see it; move it",
                secret.display()
            );
        }
        Ok(())
    }

    /// All come before any is covered, since a config in one folder may name files in another.
    pub(super) fn survey_all(
        &mut self,
        writable: &[&Share],
        others: &[&Share],
    ) -> anyhow::Result<Surveys> {
        let mut surveys = Surveys { writable: Vec::new(), others: Vec::new() };
        for share in writable {
            let watches = Watches::new();
            surveys
                .writable
                .push((Survey::of(&share.source, Some(&watches), &self.shown)?, watches));
        }
        for Share { source, .. } in others {
            let is_programs =
                source == Path::new("/usr") || PROGRAMS.iter().any(|it| source.starts_with(it));
            if is_programs {
                self.check_programs(std::slice::from_ref(source))?;
            }
            let survey =
                (source.is_dir() && !is_programs).then(|| Survey::of(source, None, &self.shown));
            surveys.others.push(survey.transpose()?);
        }
        for survey in surveys.writable.iter().map(|it| &it.0).chain(surveys.others.iter().flatten())
        {
            self.gates.discover(&survey.tree, &survey.listing);
        }
        Ok(surveys)
    }

    /// Once a survey's masks are final.
    pub(super) fn note_masks(&self, survey: &Survey) {
        report::print_masks(survey, &self.here);
        self.fingerprints.borrow_mut().extend(survey.fingerprints());
    }

    pub(super) fn mask_hidden(&self, survey: &mut Survey) -> anyhow::Result<()> {
        let top = survey.tree.path().to_owned();
        for hidden in &self.hidden {
            ensure!(
                !top.starts_with(hidden),
                "{} is masked, and so cannot be mounted",
                display_path(hidden)
            );
            if let Some(path) = follow(hidden, &top).end {
                survey.mask(&path, MaskReason::Silent);
            }
        }
        Ok(())
    }

    /// For all but a writable folder.
    pub(super) fn mounts(
        &self,
        share: &Share,
        survey: Option<Survey>,
    ) -> anyhow::Result<Vec<Volume>> {
        let Some(mut survey) = survey else {
            ensure!(
                !self.hidden.iter().any(|it| share.source.starts_with(it)),
                "{} is masked, and so cannot be mounted",
                display_path(&share.source)
            );
            let content = if share.is_writable { Content::Writable } else { Content::ReadOnly };
            let volume = Volume::new(
                &share.target,
                content(share.source.clone()),
                !share.is_writable || self.allows_programs,
            );
            return Ok(vec![Volume { origin: share.origin(), ..volume }]);
        };
        survey.cover_gates(&self.gates, false)?;
        survey.mask_likely_secrets();
        self.mask_hidden(&mut survey)?;
        for git_dir in [survey.dot_gits.clone(), survey.bare_gits.clone()].concat() {
            survey.mask_secret_git_configs(&git_dir);
        }
        survey.simplify_covers();
        self.note_masks(&survey);
        Mounts::new(share, &survey, self, None).all()
    }
}

/// A relative path starts at the current folder, or else at the work folder.
fn named(paths: &[PathBuf], flag: &str, options: &RunOptions) -> anyhow::Result<Vec<PathBuf>> {
    let work = options.work.as_ref().and_then(|it| it.canonicalize().ok());
    let is_shared = |path: &PathBuf| {
        work.iter().chain(options.mounts.iter().map(|it| &it.source)).any(|it| path.starts_with(it))
    };
    let find = |path: &PathBuf| {
        let places = [Some(path.clone()), work.as_ref().map(|work| work.join(path))];
        let mut found = places.into_iter().flatten().filter_map(|it| fs::canonicalize(it).ok());
        found.find(is_shared).with_context(|| {
            format!("{flag} {}: there is no such file in --work or a --mount", display_path(path))
        })
    };
    paths.iter().map(find).collect()
}

fn is_state(folder: &Path) -> bool {
    let is_candidate = folder.join("audit").exists();
    is_candidate
        && Tree::open(folder).is_ok_and(|tree| {
            let top = Path::new("");
            let listing = walk(&tree, top, &|it: &Path| it == top);
            listing.folders.get(top).is_some_and(|entries| gates::is_state(&tree, top, entries))
        })
}
