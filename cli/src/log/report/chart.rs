//! The timeline as SVG: what passed rises from a line, and what was refused hangs below it.

use std::fmt::{self, Display, Formatter};

use super::counts::Counts;
use super::display::{Number, Time};
use super::timeline::{Step, Timeline};

const LEFT: f64 = 64.0;
const WIDTH: f64 = 976.0;
const AXIS: f64 = 130.0;
const UP: f64 = 110.0;
const DOWN: f64 = 70.0;

pub(super) struct Chart<'a>(pub(super) &'a Timeline);

impl Display for Chart<'_> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let steps = &self.0.steps;
        let peak = |of: fn(&Counts) -> u64| {
            steps.iter().map(|step| of(&step.counts)).max().unwrap_or(0).max(1)
        };
        let passed = peak(Counts::passed);
        let refused = peak(Counts::refusals);
        f.write_str(
            "<svg class=chart viewBox='0 0 1040 232' role=img \
             aria-label='Passed and refused requests over time'>",
        )?;
        for (y, count) in [(AXIS - UP, passed), (AXIS, 0), (AXIS + DOWN, refused)] {
            write!(f, "<path class=grid d='M{LEFT} {y}h{WIDTH}'/>")?;
            write!(f, "<text x=56 y={} text-anchor=end>{}</text>", y + 4.0, Number(count))?;
        }
        let pitch = WIDTH / steps.len().max(1) as f64;
        let width = (pitch * 0.78).min(48.0);
        // A bar is never so thin that one event among millions goes unseen.
        let height = |count: u64, peak: u64, room: f64| match count {
            0 => 0.0,
            _ => (count as f64 / peak as f64 * room).max(1.5),
        };
        // Up to eight labels, on round times.
        let stride = [1, 2, 4, 6, 12].into_iter().find(|it| steps.len() <= it * 8).unwrap_or(24);
        let labelled = self.0.step_seconds * stride as i64;
        for (index, Step { start, counts }) in steps.iter().enumerate() {
            let middle = LEFT + pitch * (index as f64 + 0.5);
            let x = middle - width / 2.0;
            let [allowed, reported, refusals] =
                [counts.allowed, counts.reported, counts.refusals()].map(Number);
            let when = Time(*start).to_string();
            write!(
                f,
                "<g><title>{when}: {allowed} allowed, {reported} reported, {refusals} refused</title>"
            )?;
            let allowed = height(counts.allowed, passed, UP);
            let reported = height(counts.reported, passed, UP);
            let bars = [
                ("good", AXIS - allowed, allowed),
                ("warn", AXIS - allowed - reported, reported),
                ("bad", AXIS + 1.0, height(counts.refusals(), refused, DOWN)),
            ];
            for (class, y, height) in bars.into_iter().filter(|bar| bar.2 > 0.0) {
                write!(
                    f,
                    "<rect class={class} x={x:.1} y={y:.1} width={width:.1} height={height:.1} rx='1'/>"
                )?;
            }
            if counts.quarantines > 0 {
                write!(f, "<path class=held d='M{middle:.1} 3l6 6-6 6-6-6z'/>")?;
            }
            f.write_str("</g>")?;
            if start.as_second() % labelled == 0 && middle < LEFT + WIDTH - 40.0 {
                let label = start.strftime(match labelled {
                    ..60 => "%H:%M:%S",
                    60..86_400 => "%b %-d, %H:%M",
                    _ => "%Y-%m-%d",
                });
                write!(f, "<text x={middle:.1} y=224 text-anchor=middle>{label}</text>")?;
            }
        }
        f.write_str("</svg>")
    }
}
