//! The timeline as SVG: what passed rises from a line, and what was refused hangs below it.

use jiff::Timestamp;
use maud::{Markup, html};

use super::counts::Counts;
use super::display::{Number, Time};
use super::timeline::{Step, Timeline};

const LEFT: f64 = 64.0;
const WIDTH: f64 = 976.0;
const AXIS_Y: f64 = 130.0;
const HEIGHT_ABOVE: f64 = 110.0;
const HEIGHT_BELOW: f64 = 70.0;
/// A bar is never so thin that one event among millions goes unseen.
const MIN_BAR_HEIGHT: f64 = 1.5;

struct Scale {
    most_passed: u64,
    most_refused: u64,
    /// From the middle of one bar to that of the next.
    pitch: f64,
    seconds_per_label: i64,
}

pub(super) fn chart(timeline: &Timeline) -> Markup {
    let scale = Scale::of(timeline);
    html! {
        svg.chart viewBox="0 0 1040 232" role="img" aria-label="Passed and refused requests over time" {
            (grid_line(AXIS_Y - HEIGHT_ABOVE, scale.most_passed))
            (grid_line(AXIS_Y, 0))
            (grid_line(AXIS_Y + HEIGHT_BELOW, scale.most_refused))
            @for (index, step) in timeline.steps.iter().enumerate() {
                @let middle = LEFT + scale.pitch * (index as f64 + 0.5);
                (scale.bars(step, middle))
                (scale.time_label(step.start, middle))
            }
        }
    }
}

fn grid_line(y: f64, count: u64) -> Markup {
    html! {
        path.grid d=(format!("M{LEFT} {y}h{WIDTH}")) {}
        text x="56" y=(y + 4.0) text-anchor="end" { (Number(count)) }
    }
}

impl Scale {
    fn of(timeline: &Timeline) -> Self {
        let steps = &timeline.steps;
        let most = |count: fn(&Counts) -> u64| {
            steps.iter().map(|step| count(&step.counts)).max().unwrap_or(0).max(1)
        };
        // Up to eight labels, on round times.
        let stride = [1, 2, 4, 6, 12].into_iter().find(|it| steps.len() <= it * 8).unwrap_or(24);
        Self {
            most_passed: most(Counts::passed),
            most_refused: most(Counts::refusals),
            pitch: WIDTH / steps.len().max(1) as f64,
            seconds_per_label: timeline.step_seconds * stride as i64,
        }
    }

    fn bars(&self, Step { start, counts }: &Step, middle: f64) -> Markup {
        let allowed = bar_height(counts.allowed, self.most_passed, HEIGHT_ABOVE);
        let reported = bar_height(counts.reported, self.most_passed, HEIGHT_ABOVE);
        let refused = bar_height(counts.refusals(), self.most_refused, HEIGHT_BELOW);
        html! {
            g {
                title {
                    (Time(*start)) ": " (Number(counts.allowed)) " allowed, "
                    (Number(counts.reported)) " reported, " (Number(counts.refusals())) " refused"
                }
                (self.bar("good", middle, AXIS_Y - allowed, allowed))
                (self.bar("warn", middle, AXIS_Y - allowed - reported, reported))
                (self.bar("bad", middle, AXIS_Y + 1.0, refused))
                @if counts.quarantines > 0 {
                    path.held d=(format!("M{middle:.1} 3l6 6-6 6-6-6z")) {}
                }
            }
        }
    }

    fn bar(&self, class: &str, middle: f64, top: f64, height: f64) -> Markup {
        let width = (self.pitch * 0.78).min(48.0);
        html! {
            @if height > 0.0 {
                rect class=(class) x=(rounded(middle - width / 2.0)) y=(rounded(top))
                    width=(rounded(width)) height=(rounded(height)) rx="1" {}
            }
        }
    }

    fn time_label(&self, time: Timestamp, middle: f64) -> Markup {
        let is_round = time.as_second() % self.seconds_per_label == 0;
        let fits = middle < LEFT + WIDTH - 40.0;
        let format = match self.seconds_per_label {
            ..60 => "%H:%M:%S",
            60..86_400 => "%b %-d, %H:%M",
            _ => "%Y-%m-%d",
        };
        html! {
            @if is_round && fits {
                text x=(rounded(middle)) y="224" text-anchor="middle" { (time.strftime(format)) }
            }
        }
    }
}

fn bar_height(count: u64, most: u64, full_height: f64) -> f64 {
    match count {
        0 => 0.0,
        _ => (count as f64 / most as f64 * full_height).max(MIN_BAR_HEIGHT),
    }
}

fn rounded(length: f64) -> String {
    format!("{length:.1}")
}
