//! `portcullis token`.

use std::path::PathBuf;

use portcullis_api::{Client, ClientError, TokenRequest};
use portcullis_policies::Period;
use secrecy::ExposeSecret;

use crate::{Answer, ConfigFlag, output};

#[derive(clap::Args)]
pub(crate) struct Args {
    /// A credential that the policy grants
    credential: String,
    /// A scope to ask for; repeat it for more [default: the grant's only one]
    #[arg(long)]
    scope: Vec<String>,
    /// A shorter life than the grant's, like 10 or 10s
    #[arg(long, value_parser = seconds)]
    ttl: Option<u64>,
    /// The mediator's socket [default: the config's]
    #[arg(long, value_name = "PATH", env = "PORTCULLIS_SOCKET")]
    socket: Option<PathBuf>,
    /// Print the whole answer as JSON
    #[arg(long)]
    json: bool,
}

pub(crate) fn run(config: &ConfigFlag, args: Args) -> anyhow::Result<Answer> {
    let client = Client::new(match args.socket {
        Some(socket) => socket,
        None => config.load()?.mediator_socket(),
    });
    let scope = (!args.scope.is_empty()).then(|| args.scope.join(" "));
    let request =
        TokenRequest { credential: args.credential, scope, ttl: args.ttl, ..Default::default() };
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    match runtime.block_on(client.token(&request)) {
        Ok(token) => match &token.access_token {
            Some(secret) if !args.json => output::line(secret.expose_secret())?,
            _ => output::json(&token)?,
        },
        Err(ClientError::Refused { status, body }) if status.is_client_error() => {
            if args.json {
                output::json(&body)?;
            }
            output::note(format_args!("refused: {body}"));
            return Ok(Answer::No);
        }
        Err(error) => return Err(error.into()),
    }
    Ok(Answer::Yes)
}

fn seconds(text: &str) -> Result<u64, String> {
    match text.parse().or_else(|_| text.parse().map(|Period(period)| period.as_secs()))? {
        0 => Err("a token lives for at least a second".to_owned()),
        seconds => Ok(seconds),
    }
}
