//! One hostile sandbox cannot hurt a neighbour, blind the SOC or outlive its quarantine.

mod state;
