//! One session's part of the page. Text from the log goes in through [`Escaped`].

use std::fmt::{self, Formatter};

use bytesize::ByteSize;
use portcullis_events::Kind;

use super::activity::{Rows, Story};
use super::counts::Counts;
use super::display::{Escaped, Number, Time, at_least, counted};
use super::html::figure;
use super::top::Kept;

pub(super) fn story(f: &mut Formatter<'_>, kept: &Kept<Story>, open: bool) -> fmt::Result {
    let story = &kept.value;
    let totals = &kept.value.totals;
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
        let time = Time(moment.timestamp);
        let what = moment.kind.to_string().replace("session.", "");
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
