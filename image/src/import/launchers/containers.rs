//! `docker run`.

use super::{Flags, Program, env_file, owned};
use crate::import::draft::Draft;
use crate::import::reading::secret_reference;
use crate::import::words::{is_among, names_secret};

/// Every other option takes a value.
const SWITCHES: &str = "-d -i -P -q -t --detach --disable-content-trust --init --interactive --no-healthcheck --oom-kill-disable \
    --privileged --publish-all --quiet --read-only --replace --rm --sig-proxy --tty";
const SHORT_OPTIONS: &str = "-a -c -d -e -h -i -l -m -p -P -q -t -u -v -w";
const IMPORTED: &str = "-e --env --env-file -v --volume --mount --entrypoint -w --workdir -p --publish";
/// A sandbox does these anyway, or has no use for them.
const NEEDLESS: &str = "-i -t -q --interactive --tty --rm --init --name --pull --platform --quiet --read-only \
    --cap-drop --security-opt -l --label --log-driver";

/// A `-v` or `--mount`.
pub(crate) struct Bind {
    /// A path of this machine's, a volume's name, or nothing.
    pub(crate) source: String,
    pub(crate) target: String,
    pub(crate) is_read_only: bool,
}

pub(super) fn run(words: &[&str], program: &mut Program, draft: &mut Draft) -> Result<(), String> {
    let (["run", rest @ ..] | ["container", "run", rest @ ..]) = words else {
        return Err("it needs Docker's engine; name the server's own image with `image`".into());
    };
    let rest = spread(rest);
    let flags = Flags::read(&rest, |option| !is_among(option, SWITCHES));
    let (image, args) = flags.rest.split_first().ok_or("its command names no image")?;
    if draft.finder.is_known_in(image) {
        return Err("its image's name has a credential in it".into());
    }
    draft.set("image", *image);
    let name = image.split('@').next().unwrap_or_default().trim_start_matches("docker.io/");
    program.package = name.rsplit_once(':').filter(|(_, tag)| !tag.contains('/')).map_or(name, |(name, _)| name).into();
    (program.command, program.args) = (owned(flags.last("--entrypoint").as_slice()), owned(args));
    program.env = variables(&flags, program, draft);
    program.has_cwd = false;
    let volumes = flags.all("-v --volume").into_iter().map(volume);
    program.binds = Some(volumes.chain(flags.all("--mount").into_iter().map(mount)).collect());
    if let Some(folder) = flags.last("-w --workdir") {
        draft.set("workdir", folder);
    }
    if let Some(ports) = flags.last("-p --publish") {
        listen(ports, &flags, draft);
    }
    for (option, _) in
        flags.given.iter().filter(|(option, _)| !is_among(option, IMPORTED) && !is_among(option, NEEDLESS))
    {
        let remedy = if is_among(option, "-m --memory --cpus --pids-limit") { "; see `limits`" } else { "" };
        draft.note(format!("{option:.40} is left out{remedy}"));
    }
    Ok(())
}

/// With a word for each short option before the image, and one for its value: `-iteNAME` is `-i -t -e NAME`.
fn spread<'a>(mut rest: &[&'a str]) -> Vec<&'a str> {
    let mut all = Vec::new();
    while let [word, after @ ..] = rest
        && word.starts_with('-')
        && *word != "--"
    {
        rest = after;
        let (mut letters, mut last) = (&word[1..], *word);
        let before = all.len();
        while let Some(option) = SHORT_OPTIONS.split(' ').find(|option| letters.starts_with(&option[1..])) {
            all.push(option);
            (letters, last) = (&letters[1..], option);
            if !is_among(option, SWITCHES) {
                break;
            }
        }
        let takes_value = !is_among(last, SWITCHES);
        if all.len() == before {
            all.push(word);
        } else if takes_value && !letters.is_empty() {
            all.push(letters.strip_prefix('=').unwrap_or(letters));
            continue;
        }
        if let [value, after @ ..] = rest
            && takes_value
            && !word.contains('=')
        {
            all.push(value);
            rest = after;
        }
    }
    [&all, rest].concat()
}

/// The client's variables are Docker's, and reach the container only where `-e` names them.
fn variables(flags: &Flags, program: &mut Program, draft: &mut Draft) -> Vec<(String, String)> {
    let files = flags.all("--env-file").into_iter();
    let mut all = Vec::from_iter(files.flat_map(|file| env_file(file, &program.folder, draft)));
    program.from_files.clone_from(&all);
    for given in flags.all("-e --env") {
        let (name, value) = given.split_once('=').map_or((given, None), |(name, value)| (name, Some(value.to_owned())));
        let clients = || program.env.iter().rfind(|(own, _)| own == name).map(|(_, value)| value.clone());
        let shells = || match draft.options.variables.get(name) {
            _ if names_secret(name) => secret_reference(name),
            set => set.cloned().unwrap_or_else(|| format!("${{{name}}}")),
        };
        let in_file = || all.iter().rfind(|(own, _)| own == name).map(|(_, value)| value.clone());
        let value = value.or_else(clients).or_else(in_file).unwrap_or_else(shells);
        all.push((name.into(), value));
        program.from_files.retain(|(other, _)| other != name);
    }
    all
}

/// A container that has no standard input is spoken to on its port.
fn listen(ports: &str, flags: &Flags, draft: &mut Draft) {
    let port = ports.rsplit(':').next().unwrap_or_default().trim_end_matches("/tcp");
    if flags.last("-i --interactive").is_some() {
        return draft.note("-p is left out, as nothing outside can connect to a sandbox");
    }
    draft.set("listen", format!("http://127.0.0.1:{port}/mcp"));
    draft.note("its path is taken to be /mcp; change `listen` if it is another");
}

fn volume(text: &str) -> Bind {
    let (text, is_read_only) = match text.rsplit_once(':') {
        Some((before, options)) if !options.starts_with('/') => {
            (before, options.split(',').any(|option| option == "ro"))
        }
        _ => (text, false),
    };
    let (source, target) = text.rsplit_once(':').unwrap_or(("", text));
    Bind { source: source.into(), target: target.into(), is_read_only }
}

fn mount(text: &str) -> Bind {
    let fields = Vec::from_iter(text.split(',').map(|field| field.split_once('=').unwrap_or((field, "true"))));
    let field = |keys: &str| fields.iter().find(|(key, _)| is_among(key, keys)).map_or("", |(_, value)| value);
    let is_read_only = matches!(field("ro readonly"), "true" | "1");
    Bind { source: field("src source").into(), target: field("dst destination target").into(), is_read_only }
}
