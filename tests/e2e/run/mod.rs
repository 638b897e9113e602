//! `portcullis run`. What `every_runtime` lists holds on each of them.

mod changes;
mod direct;
mod first_minute;
mod folders;
mod git;
mod held_back;
mod life;
mod limits;
mod live;
mod masks;
mod presets;
mod private_start;
mod project;
mod prompt;
mod reach;
mod record;
mod session;
mod streams;
mod summary;
mod work;

use std::fs;
use std::process::Command;

use crate::harness::*;

const HOST: &str = "allowed.test";

macro_rules! every_runtime {
    ($($module:ident::$test:ident),* $(,)?) => {
        every_runtime!(@one bwrap Bwrap $($module::$test)*);
        every_runtime!(@one gvisor Gvisor $($module::$test)*);
        every_runtime!(@one podman Podman $($module::$test)*);
        every_runtime!(@one docker Docker $($module::$test)*);
    };
    (@one $name:ident $runtime:ident $($module:ident::$test:ident)*) => {
        mod $name {
            $(#[test]
            fn $test() {
                super::$module::$test(super::Runtime::$runtime);
            })*
        }
    };
}

every_runtime! {
    reach::the_gate_is_the_only_way_out,
    reach::with_no_network_there_is_no_gate,
    reach::a_forwarded_port_leads_psql_through_the_gate,
    direct::a_client_that_ignores_the_proxy_meets_the_same_decision,
    direct::what_is_local_stays_local_and_localhost_can_be_the_hosts,
    live::exec_and_a_published_port_reach_a_live_sandbox,
    folders::work_outlasts_it_and_mounts_are_read_only,
    folders::no_runtime_is_taken_from_the_work_folder,
    folders::a_virtual_environment_works_on_both_sides,
    folders::root_works_in_a_folder_of_roots_as_any_user_would,
    git::commits_branches_and_the_index_come_home,
    git::git_works_in_a_subfolder_a_worktree_and_a_submodule,
    held_back::no_order_of_all_routes_gets_anything_run,
    held_back::what_runs_on_opening_a_folder_waits_to_be_accepted,
    masks::secrets_are_masked_and_never_changed_or_committed,
    masks::the_hosts_sockets_are_out_of_reach,
    masks::a_gates_files_are_out_of_reach_wherever_they_lie,
    changes::a_runs_changes_are_listed_shown_and_taken_back,
    streams::the_files_behind_the_streams_cannot_be_opened_again,
    streams::what_it_leaves_unread_is_there_for_the_next_command,
    streams::an_archive_on_standard_output_is_whole,
    streams::the_terminal_keeps_its_clipboard_and_the_shell_gets_no_answer,
    limits::a_process_storm_is_stopped,
    limits::a_memory_hog_is_stopped,
    limits::an_endless_loop_is_stopped,
    limits::the_time_limit_lets_every_process_save_its_output,
    life::status_stdio_and_signals_pass_through,
    life::files_are_read_and_written_from_where_the_shell_left_off,
    life::a_terminal_passes_through,
    life::nothing_outlives_a_launcher_that_is_killed,
    record::the_next_run_sweeps_what_a_killed_keeper_left,
    work::pip_compiles_a_native_package,
    work::an_mcp_client_talks_to_a_server_inside,
}

trait Inside {
    fn shell(&mut self, script: &str) -> &mut Self;
    /// A file in `scripts/`, under the system's Python.
    fn script(&mut self, name: &str) -> &mut Self;
}

impl Inside for Command {
    fn shell(&mut self, script: &str) -> &mut Self {
        self.args(["--", "sh", "-c", script])
    }

    fn script(&mut self, name: &str) -> &mut Self {
        self.args(["--", "/usr/bin/python3", "-c", &fs::read_to_string(script(name)).unwrap()])
    }
}

fn script(name: &str) -> std::path::PathBuf {
    checkout().join("tests/e2e/run/scripts").join(name)
}

/// A script in `scripts/` that gets the launcher as its arguments.
fn driven_by(name: &str, launcher: &Command) -> Command {
    crate::harness::driven_by(&script(name), launcher)
}
