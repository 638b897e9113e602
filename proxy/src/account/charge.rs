//! Charges what an exchange sends to its upload limits, and stops it midway.

use std::sync::atomic::Ordering::Relaxed;

use crate::account::callers::Caller;
use crate::account::record::{Flow, Passage};
use crate::refusal::Refusal;

impl Flow {
    pub(crate) fn is_metered(&self) -> bool {
        self.meter.load().is_some()
    }

    /// Charges `bytes`, if they fit with room for `more` behind them.
    pub(crate) fn charge(&self, bytes: u64, more: u64) -> Result<(), Refusal> {
        self.meter.load().as_ref().map_or(Ok(()), |meter| meter.take(bytes, more))
    }

    /// Records a refusal that came once bytes were moving. It is the answer, if one can still be given.
    pub(crate) fn stop(&self, caller: &Caller, refusal: Refusal) {
        let answer = caller.refuse(&self.subject(), refusal);
        *self.stopped.lock() = Some(Box::new(answer));
    }
}

impl Passage {
    /// How many of a tunnel's next bytes may go to the origin. If not all, the tunnel must then end.
    pub(crate) fn admit(&self, bytes: usize) -> usize {
        let all = (bytes as u64, None);
        let (fitting, refusal) =
            self.meter.load().as_ref().map_or(all, |meter| meter.take_up_to(bytes as u64));
        self.sent.fetch_add(fitting, Relaxed);
        if let Some(refusal) = refusal {
            self.stop(self.caller(), refusal);
        }
        fitting as usize
    }
}
