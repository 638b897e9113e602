//! What `check` says of a credential that cannot work.

use super::*;

#[test]
fn check_names_what_is_wrong() {
    let file = "kind = 'file'\npath = 'key'\n";
    let rule = allow(HOST, 443) + INJECT;
    for (keys, policy, message) in [
        (file.to_owned(), "[[grant]]\ncredential = 'api'".to_owned(), "cannot be granted"),
        (file.to_owned(), rule.replace("'api'", "'apj'"), "did you mean \"api\""),
        (file.to_owned(), rule.clone() + "scopes = ['read']", "has no scopes"),
        (format!("{file}header = 'host'"), rule.clone(), "cannot carry a credential"),
        (format!("{file}format = 'Bearer'"), rule.clone(), "one {} for the secret"),
        (format!("{file}username = 'a:b'"), rule.clone(), "colon"),
        (format!("{file}env = 'A=B'"), rule.clone(), "not a variable's name"),
        ("kind = 'kv'\npath = 'secret/a'\nfield = 'b'".to_owned(), rule.clone(), "add a [vault]"),
    ] {
        let setup = Setup::new().config(&format!("[credentials.api]\n{keys}")).policy(&policy);
        let checked = setup.portcullis(&["check"]).run();
        assert_ne!(checked.code, Some(0));
        assert_contains(&(checked.stdout + &checked.stderr), &[message]);
    }
}
