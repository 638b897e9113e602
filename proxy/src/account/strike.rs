//! What a denial leads to beyond its record: a report to the mediator, and maybe a quarantine.

use std::time::Instant;

use portcullis_api::link::{Quarantine, Refused};
use portcullis_events::{Event, Severity};
use portcullis_policies::Reason;

use crate::account::callers::{Caller, Standing};

impl Caller {
    pub(crate) fn follow_up(&self, denial: &Event) {
        let (Some(principal), Some(reason)) = (self.principal(), denial.reason) else { return };
        let Standing::Good(policy) = self.account.state.lock().standing.clone() else { return };
        // Expected noise is no offence, and neither is meeting a limit.
        let limit = policy
            .quarantine()
            .after_denials
            .filter(|_| denial.severity > Severity::Low && reason != Reason::RateLimited);
        let refused = denial.host.clone().filter(|_| principal.session().is_some());
        let refused = refused.map(|host| Refused { host, port: denial.port, reason, count: 1 });
        let reports = &self.account.recorder.reports;

        let reached = limit.filter(|limit| {
            self.account.denials.lock().strikes.add(1, Instant::now()) >= limit.get()
        });
        let host = denial.host.as_deref().unwrap_or("a bad request");
        let why = match reason {
            Reason::SecretLeak if policy.quarantine().on_leak => {
                Some(format!("it tried to send a secret to {host}"))
            }
            _ => {
                reached.map(|limit| format!("{limit} denials within a minute, the last for {host}"))
            }
        };
        if let Some(why) = why {
            reports.quarantine(
                Quarantine {
                    principal: principal.clone(),
                    caller: self.peer,
                    reason,
                    why,
                    alerted: false,
                },
                denial,
            );
            self.account.shut(Standing::Quarantined);
        }
        if limit.is_some() || refused.is_some() {
            reports.denial(principal, limit.is_some() && reached.is_none(), refused);
        }
    }
}
