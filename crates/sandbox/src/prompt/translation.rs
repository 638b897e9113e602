//! The prompt's sentences, in each language.

use std::str::FromStr;

#[derive(Clone, Copy, Debug)]
pub enum Language {
    English,
    French,
}

pub(super) struct Translation {
    pub(super) title: &'static str,
    pub(super) offline: &'static str,
    pub(super) network: &'static str,
    pub(super) report_mode: &'static str,
    pub(super) ask_mode: &'static str,
    pub(super) asks: &'static str,
    pub(super) lasting_home: &'static str,
    pub(super) denied: &'static str,
    pub(super) only: &'static str,
    pub(super) injected: &'static str,
    pub(super) upload: &'static str,
    pub(super) rate: &'static str,
    pub(super) apis: &'static str,
    pub(super) no_fetching: &'static str,
    pub(super) hosted_tools: &'static str,
    pub(super) models: &'static str,
    pub(super) budget: &'static str,
    pub(super) session_budget: &'static str,
    pub(super) tools: &'static str,
    pub(super) repos: &'static str,
    pub(super) read_repos: &'static str,
    pub(super) push: &'static str,
    pub(super) none: &'static str,
    pub(super) separator: &'static str,
    pub(super) tokens: &'static str,
    pub(super) no_tokens: &'static str,
    pub(super) files: &'static str,
    pub(super) kept: &'static str,
    pub(super) guarded: &'static str,
    pub(super) lost: &'static str,
    pub(super) noexec: &'static str,
    pub(super) packages: &'static str,
    pub(super) limits: &'static str,
    pub(super) limits_but_time: &'static str,
    pub(super) refusals: &'static str,
}

const ENGLISH: Translation = Translation {
    title: "## Your sandbox",
    offline: "Your code runs in a sandbox that can reach no host.",
    network: "Your code runs in a sandbox. Its only way out is a gate, through `HTTP_PROXY` or a direct TCP connection. You may reach only:",
    report_mode: "Your code runs in a sandbox. Its only way out is a gate, through `HTTP_PROXY` or a direct TCP connection. Its policy is in report mode: a public host that is not listed here can be reached too, and each use of one is reported to the operator.",
    ask_mode: "A connection to any other host waits up to a few minutes for your user to approve it.",
    asks: "each request waits for your user's approval",
    lasting_home: "Your home is an exception: it is kept for later runs.",
    denied: "These stay closed, whatever the list above says:",
    only: "only",
    injected: "the proxy adds the key, so send any placeholder",
    upload: "at most {} sent in all",
    rate: "at most {} requests a minute",
    apis: "The gate reads the requests to these APIs:",
    no_fetching: "the provider may contact only the hosts above",
    hosted_tools: "hosted tools that may reach others: {}",
    models: "models: {}",
    budget: "a budget of {} tokens",
    session_budget: "All calls to models together may use {} tokens.",
    tools: "tools: {}",
    repos: "repositories: {}",
    read_repos: "for reading only: {}",
    push: "refs that you may push: {}",
    none: "none",
    separator: "; ",
    tokens: "The sandbox holds no lasting secret. These commands print a credential that soon expires. Ask just before each use, with only the scopes that you need, and never store or show it:",
    no_tokens: "The sandbox holds no secret, and you can get no token.",
    files: "You can write only in `{work}`, where you start, in `{home}` and in `/tmp`.",
    kept: "Only the first outlasts the sandbox.",
    guarded: "Files that hold secrets are empty and read-only there; leave them alone. Commits and branches are kept. Changes to what the user's tools run by themselves, such as git's config and hooks, `.envrc`, `.vscode` and `.claude`, wait for the user to accept them, and a new such file disappears at once: do not write it again.",
    lost: "All are erased at the end.",
    noexec: "Files there cannot be executed, so run a script through its interpreter.",
    packages: "pip has a folder of its own besides, where native packages and their commands work.",
    limits_but_time: "Limits: {} CPU, {} of memory and {} processes.",
    limits: "Limits: {} CPU, {} of memory, {} processes, and {} in all.",
    refusals: "A 403 from Portcullis is a decision, and it is recorded. Do not retry it or look for a way round it. If a task needs something out of bounds, say what and why, and offer an alternative: an allowed host, data that the user provides, or a rule that the operator could add.",
};

const FRENCH: Translation = Translation {
    title: "## Votre bac à sable",
    offline: "Votre code s'exécute dans un bac à sable qui ne peut joindre aucun hôte.",
    network: "Votre code s'exécute dans un bac à sable. Sa seule sortie est une passerelle, par `HTTP_PROXY` ou par une connexion TCP directe. Vous ne pouvez joindre que :",
    report_mode: "Votre code s'exécute dans un bac à sable. Sa seule sortie est une passerelle, par `HTTP_PROXY` ou par une connexion TCP directe. Sa politique est en mode « report » : un hôte public qui ne figure pas ici est joignable lui aussi, et chaque usage en est signalé à l'opérateur.",
    ask_mode: "Une connexion à tout autre hôte attend, quelques minutes au plus, l'accord de votre utilisateur.",
    asks: "chaque requête attend l'accord de votre utilisateur",
    lasting_home: "Votre dossier personnel fait exception : il est conservé pour les prochaines exécutions.",
    denied: "Ces hôtes restent fermés, quoi qu'en dise la liste ci-dessus :",
    only: "seulement",
    injected: "le proxy ajoute la clé, envoyez donc une valeur factice",
    upload: "au plus {} envoyés en tout",
    rate: "au plus {} requêtes par minute",
    apis: "La passerelle lit les requêtes adressées à ces API :",
    no_fetching: "le fournisseur ne peut contacter que les hôtes ci-dessus",
    hosted_tools: "outils hébergés qui peuvent en joindre d'autres : {}",
    models: "modèles : {}",
    budget: "un budget de {} tokens",
    session_budget: "L'ensemble des appels aux modèles peut consommer {} tokens.",
    tools: "outils : {}",
    repos: "dépôts : {}",
    read_repos: "en lecture seule : {}",
    push: "références que vous pouvez pousser : {}",
    none: "aucun",
    separator: " ; ",
    tokens: "Le bac à sable ne contient aucun secret durable. Ces commandes affichent un jeton qui expire vite. Demandez-le juste avant chaque usage, avec les seules portées nécessaires, et ne le stockez ni ne l'affichez jamais :",
    no_tokens: "Le bac à sable ne contient aucun secret, et vous ne pouvez obtenir aucun jeton.",
    files: "Vous ne pouvez écrire que dans `{work}`, votre dossier de départ, dans `{home}` et dans `/tmp`.",
    kept: "Seul le premier survit au bac à sable.",
    guarded: "Les fichiers qui contiennent des secrets y sont vides et en lecture seule ; n'y touchez pas. Les commits et les branches sont conservés. Les modifications de ce que les outils de l'utilisateur exécutent d'eux-mêmes, comme la configuration et les hooks de git, `.envrc`, `.vscode` et `.claude`, attendent son accord, et un nouveau fichier de ce genre disparaît aussitôt : ne le réécrivez pas.",
    lost: "Tout est effacé à la fin.",
    noexec: "Les fichiers n'y sont pas exécutables : lancez un script par son interpréteur.",
    packages: "pip dispose en outre de son propre dossier, où les paquets natifs et leurs commandes fonctionnent.",
    limits_but_time: "Limites : {} CPU, {} de mémoire et {} processus.",
    limits: "Limites : {} CPU, {} de mémoire, {} processus et {} en tout.",
    refusals: "Un 403 de Portcullis est une décision, et elle est consignée. Ne réessayez pas et ne cherchez pas à la contourner. Si une tâche demande quelque chose hors de ces limites, dites quoi et pourquoi, puis proposez une alternative : un hôte autorisé, des données fournies par l'utilisateur, ou une règle que l'opérateur pourrait ajouter.",
};

impl Language {
    pub(super) fn translation(self) -> &'static Translation {
        match self {
            Self::English => &ENGLISH,
            Self::French => &FRENCH,
        }
    }
}

impl FromStr for Language {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        match text.to_ascii_lowercase().as_str() {
            "en" => Ok(Self::English),
            "fr" => Ok(Self::French),
            _ => Err("write en or fr"),
        }
    }
}
