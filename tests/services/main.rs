//! `strongroom add`, the services that it knows, and the shapes of their placeholders.

mod adding;
mod forms;
mod labels;
mod manual;
mod rules;
mod shapes;

use strongroom_image::Manifest;
use strongroom_image::services::{Service, Setting};
use strongroom_test_support::{Project, mode};

const MANIFEST: &str = "strongroom.toml";

/// The `add` command for a service, with whatever it needs to be told.
fn command(service: &Service) -> String {
    let url = service.example.as_ref().map(|example| format!(" --url {example}"));
    let settings = service.needs(url.is_some()).into_iter().map(|setting| {
        format!(" --{} {}", setting.option(), if setting == Setting::Region { "eu-west-1" } else { "acme" })
    });
    format!("add {}{}{}", service.name, String::from_iter(settings), url.unwrap_or_default())
}

/// Sends every upstream of the manifest to `address`, and trusts `ca` there.
fn aim(project: &Project, address: impl std::fmt::Display, ca: &str) {
    project.write("ca.pem", ca);
    // One tool here uses unrelated services, whose labels together would hold its requests for approval.
    project.write(MANIFEST, project.read(MANIFEST).replace("\nlabels = ", "\n# labels = "));
    project.replace(MANIFEST, "\nurl = ", &format!("\ndial = '{address}'\nca = 'ca.pem'\nurl = "));
}

/// Adds a tool that uses every upstream. In a guest it gets these of Debian's packages.
fn add_tool(project: &Project, name: &str, command: &[&str], packages: &[&str], lines: &str) {
    let uses = Vec::from_iter(manifest(project).upstreams.into_keys());
    let root = if mode() == "vm" { format!("root.debian = {packages:?}") } else { String::new() };
    let limits = "limits = { time = '10m', cpu = 2.0, memory = '1GiB' }";
    project.extend(&format!("[tools.{name}]\ncommand = {command:?}\nuses = {uses:?}\n{limits}\n{root}\n{lines}"));
}

fn manifest(project: &Project) -> Manifest {
    Manifest::read(&project.path(MANIFEST)).unwrap()
}
