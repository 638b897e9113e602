//! A report as one page, which fetches nothing and runs nothing.
//!
//! Text from the log goes in through [`Escaped`], and only ever between tags.

use std::cmp::Reverse;
use std::fmt::{self, Display, Formatter};

use aws_lc_rs::digest::{SHA256, digest};
use base64::prelude::{BASE64_STANDARD, Engine};
use bytesize::ByteSize;

use super::chart::Chart;
use super::counts::Counts;
use super::display::{Escaped, Number, Time, at_least, counted};
use super::html_activity::story;
use super::summary::Summary;
use super::top::{Kept, Ranked};

pub(super) const DOCTYPE: &str = "<!doctype html>";
const STYLE: &str = include_str!("page.css");

pub(super) struct Page<'a>(pub(super) &'a Summary);

impl Display for Page<'_> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let summary = self.0;
        let hash = BASE64_STANDARD.encode(digest(&SHA256, STYLE.as_bytes()));
        writeln!(
            f,
            "{DOCTYPE}\n<html lang=en><meta charset=utf-8>\n\
             <meta http-equiv=Content-Security-Policy content=\"default-src 'none'; \
             style-src 'sha256-{hash}'; base-uri 'none'; form-action 'none'\">\n\
             <meta name=viewport content='width=device-width, initial-scale=1'>\n\
             <title>Portcullis audit report</title><style>{STYLE}</style>\n\
             <header><p class=brand>Portcullis</p><h1>Audit report</h1><p class=soft>{}",
            counted(summary.records, "record")
        )?;
        if let Some((from, to)) = summary.from.zip(summary.to) {
            write!(f, "from {} to {}. Times are UTC.", Time(from), Time(to))?;
        }
        f.write_str("</p></header><main>")?;
        tiles(f, &summary.totals)?;
        if !summary.left_out.is_empty() {
            f.write_str("<aside><h2>Left out</h2><ul>")?;
            summary.left_out.iter().try_for_each(|it| write!(f, "<li>{}", Escaped(it)))?;
            f.write_str("</ul></aside>")?;
        }
        let step = match summary.timeline.step_seconds.unsigned_abs() {
            seconds @ ..60 => counted(seconds, "second"),
            seconds @ 60..3600 => counted(seconds / 60, "minute"),
            seconds @ 3600..86_400 => counted(seconds / 3600, "hour"),
            seconds => counted(seconds / 86_400, "day"),
        };
        writeln!(
            f,
            "<section><h2>Timeline</h2><p class=soft><b class=good>■</b> allowed \
             <b class=warn>■</b> reported: passed by report mode <b class=bad>■</b> refused, on its own scale \
             <b class=held>◆</b> quarantine &ensp;·&ensp; a bar is {step}</p>{}</section>",
            Chart(&summary.timeline)
        )?;
        refusals(f, summary)?;
        f.write_str(
            "<section><h2>Sessions</h2><p class=soft>Quarantined first, then those with a refusal, \
             then the busiest. A caller with no session is listed by its address.</p>",
        )?;
        for (index, kept) in summary.sessions.iter().enumerate() {
            story(f, kept, index < 3)?;
        }
        f.write_str("</section></main></html>")
    }
}

fn tiles(f: &mut Formatter<'_>, totals: &Counts) -> fmt::Result {
    let number = |count| Number(count).to_string();
    let tone = |class, count| if count > 0 { class } else { "" };
    let tiles = [
        ("Allowed", "good", number(totals.allowed), format!("{} failed", Number(totals.failed))),
        (
            "Refused",
            tone("bad", totals.refused),
            number(totals.refused),
            format!("and {} reported", Number(totals.reported)),
        ),
        (
            "Sent",
            "",
            ByteSize(totals.bytes_sent).to_string(),
            format!("{} received", ByteSize(totals.bytes_received)),
        ),
        (
            "Tokens",
            "",
            number(totals.tokens_issued),
            format!("{} refused", Number(totals.tokens_refused)),
        ),
        (
            "Quarantines",
            tone("held", totals.quarantines),
            number(totals.quarantines),
            format!("{} revoked", counted(totals.tokens_revoked, "token")),
        ),
    ];
    f.write_str("<div class=tiles>")?;
    for (name, class, figure, more) in tiles {
        write!(
            f,
            "<div><h3>{name}</h3><b class='{class}'>{figure}</b><p class=soft>{more}</p></div>"
        )?;
    }
    f.write_str("</div>")
}

fn refusals(f: &mut Formatter<'_>, summary: &Summary) -> fmt::Result {
    f.write_str("<section><h2>Most refused hosts</h2><p class=soft>")?;
    let mut reasons: Vec<_> = summary.reasons.iter().collect();
    reasons.sort_by_key(|(_, count)| Reverse(**count));
    if !reasons.is_empty() {
        f.write_str("All refusals, of requests and of tokens: ")?;
    }
    for (reason, count) in reasons {
        write!(f, "<span class=chip>{reason} <b>{}</b></span> ", Number(*count))?;
    }
    let Some(most) = summary.refused_hosts.first().map(|row| row.value.weight()) else {
        return f.write_str("No host was refused.</p></section>");
    };
    f.write_str(
        "</p><table><tr><th>Host<th class=text>Why<th><th>Refused<th>Reported<th>Last seen",
    )?;
    for Kept { value: host, partial, .. } in &summary.refused_hosts {
        let share = |count: u64| count as f64 / most as f64 * 120.0;
        let refused = share(host.refused);
        let reported = share(host.reported);
        writeln!(
            f,
            "<tr><td><code>{}</code><td class='text soft'>{}<td><svg width=120 height=8>\
             <rect class=bad width={refused:.1} height=8 rx='2'/>\
             <rect class=warn x={refused:.1} width={reported:.1} height=8 rx='2'/></svg>\
             <td>{}{}<td>{}<td class=soft>{}",
            Escaped(&host.host),
            host.why(),
            at_least(*partial),
            figure(host.refused, ""),
            figure(host.reported, ""),
            Time(host.last),
        )?;
    }
    f.write_str("</table></section>")
}

pub(super) fn figure(count: u64, class: &str) -> String {
    format!("<span class='{}'>{}</span>", if count == 0 { "zero" } else { class }, Number(count))
}
