//! Who is calling, what they may do, and what they have open. It knows no wire format and no socket.
//!
//! [`Callers`] finds a [`Caller`], whose [`Caller::authorize`] turns an [`Intent`] into a [`Flow`].

mod access;
mod accounting;
mod api_flow;
mod approvals;
mod budget;
mod caller;
mod callers;
mod cpu;
mod denials;
mod flow;
mod flow_state;
mod intent;
mod judge;
mod ledger;
mod local;
mod memory;
mod meter;
mod names;
mod outlet;
mod owner;
mod password;
mod rates;
mod recorder;
mod registry;
mod reports;
mod resources;
mod review;
mod secrets;
mod spending;
mod state;
pub(crate) mod tally;
#[cfg(test)]
mod tests;

pub(crate) use access::Access;
pub(crate) use accounting::{Accounting, Rules};
pub(crate) use api_flow::ApiFlow;
pub(crate) use approvals::Approved;
pub(crate) use caller::Caller;
pub(crate) use callers::{Callers, ListenerKind};
pub(crate) use cpu::{CpuShare, Pacer};
pub(crate) use flow::{Flow, Route};
pub(crate) use flow_state::FlowState;
pub(crate) use intent::{Action, Channel, Intent, RequestInfo};
pub(crate) use judge::Judge;
pub(crate) use local::LocalPeer;
pub(crate) use memory::{Budget, Charge, FreedBy, Holder};
pub(crate) use meter::Meters;
pub(crate) use names::{Names, shown_path};
pub(crate) use outlet::{Outlet, OutletSlot};
pub(crate) use owner::{Attempt, Owner};
pub(crate) use password::{Login, Users};
pub(crate) use reports::Reports;
pub(crate) use resources::Resource;
pub(crate) use spending::Ending;
pub(crate) use state::{Account, ConnectionSlot};
