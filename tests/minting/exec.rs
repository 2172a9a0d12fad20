//! Minted secrets for a program that `exec` runs.

use strongroom_test_support::{Project, Ran};

use crate::mock::{self, nth_token, project};

fn with_workload(path: &str) -> (strongroom_test_support::api::Api, Project) {
    let service = mock::service();
    let secret = mock::oauth(&service, path).replace("file:client-secret", "env:LASTING");
    let manifest = format!("[secrets.crm]\n{secret}\n[workloads.job]\npolicy = {{}}\nsecrets = ['crm']");
    let project = project(&service.ca, &manifest).env("LASTING", mock::CLIENT_SECRET);
    (service, project)
}

#[test]
fn a_program_gets_a_token_and_a_file_that_is_kept_current() {
    let (_service, project) = with_workload("/token/4");
    let script = r#"while [ "$(cat token)" = "$T" ]; do sleep 0.1; done; echo "$T $(cat token) ${LASTING-unset}""#;
    let ran = Ran::of(project.line("exec --secret T=crm --secret-file token=crm -- sh -c").arg(script)).succeeded();
    let [first, later, lasting] = Vec::from_iter(ran.stdout.split_whitespace())[..] else { panic!("{ran:?}") };
    assert!(nth_token(1).as_str() <= first && first < later && lasting == "unset", "{ran:?}");
    assert!(!project.path("token").exists());
}

#[test]
fn a_program_does_not_start_without_its_token() {
    let (_service, project) = with_workload("/down");
    Ran::of(&mut project.line("exec --secret T=crm -- touch ran")).reported(4, "mint");
    assert!(!project.path("ran").exists());
    Ran::of(&mut project.line("exec -- touch ran")).succeeded();
}
