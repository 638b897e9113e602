//! A credential, alone or as a shell's variables.

use portcullis_api::Token;
use secrecy::ExposeSecret;

use crate::output;

/// Each field of `data`, and the variable that holds it.
const VARIABLES: [(&str, &str); 5] = [
    ("token", "VAULT_TOKEN"),
    ("username", "PGUSER"),
    ("password", "PGPASSWORD"),
    ("certificate", "PORTCULLIS_CERTIFICATE"),
    ("ca_chain", "PORTCULLIS_CA_CHAIN"),
];

/// A certificate comes with its chain after it, which is how a TLS client takes them.
pub(super) fn raw(token: &Token) -> anyhow::Result<()> {
    let fields = ["certificate", "ca_chain"].iter().filter_map(|&name| token.data.get(name));
    let parts = token.access_token.iter().chain(fields).map(|part| part.expose_secret().trim());
    let parts: Vec<_> = parts.filter(|part| !part.is_empty()).collect();
    match parts.is_empty() {
        true => output::json(token)?,
        false => output::line(parts.join("\n"))?,
    }
    Ok(())
}

pub(super) fn shell(token: &Token) -> anyhow::Result<()> {
    Ok(output::line(exports(token))?)
}

/// The names are ours and the values are quoted, so no answer can run as a command.
fn exports(token: &Token) -> String {
    let fields = VARIABLES.iter().filter_map(|&(field, name)| Some((name, token.data.get(field)?)));
    let bearer = token.access_token.iter().filter(|_| token.data.is_empty());
    let lines =
        fields.chain(bearer.map(|value| ("PORTCULLIS_TOKEN", value))).map(|(name, value)| {
            format!("export {name}='{}'", value.expose_secret().replace('\'', r"'\''"))
        });
    lines.collect::<Vec<_>>().join("\n")
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    fn exports(mut answer: Value) -> String {
        answer["token_type"] = "".into();
        answer["scope"] = "".into();
        answer["expires_in"] = 30.into();
        super::exports(&serde_json::from_value(answer).unwrap())
    }

    #[test]
    fn password_stays_text_in_a_shell() {
        let password = "it's $HOME; `echo a` \"b\"\n\\";
        let lines = exports(json!({"data": {"username": "u", "password": password, "a;b": "c"}}));
        let script = format!("{lines}\nprintenv PGUSER PGPASSWORD");
        let output = std::process::Command::new("sh").args(["-ec", &script]).output().unwrap();
        assert_eq!(String::from_utf8(output.stdout).unwrap(), format!("u\n{password}\n"));
    }

    #[test]
    fn vault_token_has_the_name_that_vault_reads() {
        let lines = exports(json!({"access_token": "t", "data": {"token": "t"}}));
        assert_eq!(lines, "export VAULT_TOKEN='t'");
    }
}
