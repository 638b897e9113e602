//! A report as one page, which fetches nothing and runs nothing.
//!
//! Text from the log goes in through [`Escaped`], and only ever between tags.

use std::cmp::Reverse;
use std::fmt::{self, Display, Formatter};

use aws_lc_rs::digest::{SHA256, digest};
use base64::prelude::{BASE64_STANDARD, Engine};
use bytesize::ByteSize;
use portcullis_events::Kind;

use super::chart::Chart;
use super::counts::Counts;
use super::story::{Rows, Story};
use super::summary::Summary;
use super::top::{Kept, Ranked};
use super::words::{Escaped, Number, Time, at_least, counted};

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
             <b class=warn>■</b> reported <b class=bad>■</b> refused, on its own scale \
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
            format!("{} only reported", Number(totals.reported)),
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
        let (refused, reported) = (share(host.refused), share(host.reported));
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

fn story(f: &mut Formatter<'_>, kept: &Kept<Story>, open: bool) -> fmt::Result {
    let (story, totals) = (&kept.value, &kept.value.totals);
    write!(
        f,
        "<details{}><summary><code>{}</code>{}<span class=soft>{}{} passed · {} refused · {} · {} sent\
         </span></summary><p class=soft>{} to {} ",
        if open { " open" } else { "" },
        Escaped(story.name()),
        if totals.quarantines > 0 { "<span class='chip held'>quarantined</span>" } else { "" },
        at_least(kept.partial),
        Number(totals.passed()),
        figure(totals.refusals(), "bad"),
        counted(totals.tokens_issued, "token"),
        ByteSize(totals.bytes_sent),
        Time(story.from),
        Time(story.to),
    )?;
    if let Some(caller) = story.caller.as_ref().filter(|_| story.session.is_some()) {
        write!(f, "from {} ", Escaped(caller))?;
    }
    for (name, value) in &story.labels {
        write!(f, "<span class=chip>{} <b>{}</b></span> ", Escaped(name), Escaped(value))?;
    }
    write!(f, "{}</p><ol>", if story.labels_left_out { "and more labels" } else { "" })?;
    for moment in &story.moments {
        let class = if moment.kind == Kind::SessionQuarantined { "held" } else { "" };
        let (time, what) =
            (Time(moment.timestamp), moment.kind.to_string().replace("session.", ""));
        let detail = Escaped(&moment.detail);
        write!(f, "<li><span class=soft>{time}</span> <b class='{class}'>{what}</b> {detail}")?;
    }
    if story.moments_left_out > 0 {
        write!(f, "<li class=soft>{} left out", counted(story.moments_left_out, "more change"))?;
    }
    f.write_str("</ol>")?;
    table(
        f,
        "Host<th>Allowed<th>Reported<th>Refused<th>Failed<th>Sent<th>Received",
        &story.hosts,
        |it| {
            let size = |bytes| if bytes > 0 { ByteSize(bytes).to_string() } else { figure(0, "") };
            vec![
                figure(it.allowed, ""),
                figure(it.reported, "warn"),
                figure(it.refused, "bad"),
                figure(it.failed, ""),
                size(it.bytes_sent),
                size(it.bytes_received),
            ]
        },
    )?;
    table(f, "Credential<th>Issued<th>Refused<th>Revoked", &story.credentials, |it| {
        vec![
            figure(it.tokens_issued, ""),
            figure(it.tokens_refused, "bad"),
            figure(it.tokens_revoked, ""),
        ]
    })?;
    writeln!(f, "</details>")
}

fn table(
    f: &mut Formatter<'_>,
    heads: &str,
    rows: &Rows,
    cells: fn(&Counts) -> Vec<String>,
) -> fmt::Result {
    if rows.named.is_empty() {
        return Ok(());
    }
    write!(f, "<table><tr><th>{heads}")?;
    for row in &rows.named {
        let cells = cells(&row.counts).join("<td>");
        write!(f, "<tr><td><code>{}</code><td>{cells}", Escaped(&row.name))?;
    }
    if let Some(others) = &rows.others {
        write!(
            f,
            "<tr><td class=soft>all others, not named here<td>{}",
            cells(others).join("<td>")
        )?;
    }
    f.write_str("</table>")
}

fn figure(count: u64, class: &str) -> String {
    format!("<span class='{}'>{}</span>", if count == 0 { "zero" } else { class }, Number(count))
}
