//! Sends a waiting guest its one job, with the time and a seed that no snapshot holds.
//!
//! The guest answers with the job's output, then our end marker, three digits of status and a newline.

use std::fs::File;
use std::io::{Read, Write};
use std::os::fd::AsRawFd;
use std::path::Path;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use anyhow::{Context as _, ensure};
use tokio::io::{AsyncBufRead, AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::UnixStream;
use tokio::time::{sleep, timeout};

use super::VSOCK;

const JOB_PORT: u32 = 52;
const BOOT_TIMEOUT: Duration = Duration::from_secs(60);
/// Lets the guest be the one to report a job that it has killed.
const GRACE_PERIOD: Duration = Duration::from_secs(30);
/// The guest passes it as one argument, and Linux takes 128 KiB.
const MAX_COMMAND: usize = 100 << 10;
const MAX_LINE: u64 = 64 << 10;

/// Copies the job's output to `out`, and returns its exit status.
pub async fn exec(
    folder: &Path,
    command: &[String],
    seconds: u32,
    out: impl Write,
) -> anyhow::Result<u8> {
    let words = shlex::try_join(command.iter().map(String::as_str))?;
    let command = format!("exec {words}");
    ensure!(command.len() <= MAX_COMMAND, "the command is longer than {MAX_COMMAND} bytes");
    let mut guest = timeout(BOOT_TIMEOUT, connect(folder)).await.ok().with_context(|| {
        format!("no guest in {} waited for a job within {BOOT_TIMEOUT:?}", folder.display())
    })??;

    let seed = random_hex::<32>()?;
    let end_marker = random_hex::<16>()?;
    let now = SystemTime::now().duration_since(UNIX_EPOCH)?.as_secs();
    let job = format!(
        "portcullis-job-1 {now} {seed} {end_marker} {seconds} {}\n{command}",
        command.len()
    );
    let exchange = async {
        guest.write_all(job.as_bytes()).await?;
        relay_output(guest, end_marker.as_bytes(), out).await
    };
    let ended = timeout(Duration::from_secs(seconds.into()) + GRACE_PERIOD, exchange).await;
    ended.ok().context("the guest has exceeded its timeout; kill its Firecracker")?
}

/// Firecracker hangs up for as long as nothing in the guest listens.
async fn connect(folder: &Path) -> anyhow::Result<BufReader<UnixStream>> {
    let open = File::open(folder).with_context(|| format!("cannot open {}", folder.display()))?;
    // A jail's own path may be too long for a socket's.
    let socket = format!("/proc/self/fd/{}/{VSOCK}", open.as_raw_fd());
    let try_connect = async || {
        let mut stream = BufReader::new(UnixStream::connect(&socket).await.ok()?);
        stream.write_all(format!("CONNECT {JOB_PORT}\n").as_bytes()).await.ok()?;
        let mut answer = Vec::new();
        (&mut stream).take(32).read_until(b'\n', &mut answer).await.ok()?;
        answer.starts_with(b"OK ").then_some(stream)
    };
    loop {
        match try_connect().await {
            Some(stream) => return Ok(stream),
            None => sleep(Duration::from_millis(20)).await,
        }
    }
}

async fn relay_output(
    mut guest: impl AsyncBufRead + Unpin,
    end_marker: &[u8],
    mut out: impl Write,
) -> anyhow::Result<u8> {
    let trailer_length = end_marker.len() + "000\n".len();
    let mut line = Vec::new();
    while (&mut guest).take(MAX_LINE).read_until(b'\n', &mut line).await? > 0 {
        let (before, last) = line.split_at(line.len().saturating_sub(trailer_length));
        let digits = last.strip_prefix(end_marker).and_then(|it| it.strip_suffix(b"\n"));
        if let Some(status) = digits.and_then(|it| str::from_utf8(it).ok()?.parse().ok()) {
            out.write_all(before)?;
            return Ok(out.flush().map(|()| status)?);
        }
        // A line that was cut may end in the first half of the marker.
        let safe_length = if line.ends_with(b"\n") { line.len() } else { before.len() };
        out.write_all(line.drain(..safe_length).as_slice())?;
    }
    out.write_all(&line)?;
    anyhow::bail!("the guest ended before its job did; its console says why")
}

fn random_hex<const BYTES: usize>() -> std::io::Result<String> {
    let mut bytes = [0; BYTES];
    File::open("/dev/urandom")?.read_exact(&mut bytes)?;
    Ok(hex::encode(bytes))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn output_is_whole_wherever_a_long_line_is_cut() {
        for length in (0..3).chain(MAX_LINE as usize - 12..MAX_LINE as usize + 3) {
            let output = "x".repeat(length);
            let mut out = Vec::new();
            let sent = format!("{output}MARK007\n");
            assert_eq!(relay_output(sent.as_bytes(), b"MARK", &mut out).await.unwrap(), 7);
            assert_eq!(out, output.as_bytes());
        }
    }

    #[tokio::test]
    async fn guest_that_gives_no_status_has_not_succeeded() {
        let sent = b"MARK999\nhalf";
        let mut out = Vec::new();
        assert!(relay_output(&sent[..], b"MARK", &mut out).await.is_err());
        assert_eq!(out, sent);
    }
}
