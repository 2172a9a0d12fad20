//! The client against a mock that serves AMD's real certificates.

use std::fs;
use std::path::Path;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant, SystemTime};

use futures_util::future::join_all;
use strongroom_attestation::snp::{Revocation, Verifier};
use tempfile::TempDir;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::TcpListener;

use super::*;

const GENOA: &str = "snp/genoa-v3-veraison-8d8bfb";
const VLEK: &str = "snp/milan-v2-vlek-trustee-affb92";
const EVIDENCE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../shared/evidence");

/// The status line's tail with any headers, and the body.
type Reply = (&'static str, Vec<u8>);

struct Mock {
    url: String,
    requests: Arc<Mutex<Vec<String>>>,
    cache: TempDir,
}

fn evidence(file: &str) -> Vec<u8> {
    fs::read(Path::new(EVIDENCE).join(file)).unwrap()
}

fn report(case: &str) -> Report {
    Report::parse(&evidence(&format!("{case}/report.bin"))).unwrap()
}

fn altered(offset: usize, bytes: &[u8]) -> Report {
    let mut altered = *report(GENOA).as_bytes();
    altered[offset..][..bytes.len()].copy_from_slice(bytes);
    Report::parse(&altered).unwrap()
}

fn certificates(files: &[&str]) -> Certificates {
    let mut certificates = Certificates::default();
    files.iter().for_each(|file| certificates.add(&evidence(file)).unwrap());
    certificates
}

/// What AMD would answer, for the chips that these tests use.
fn amd(path: &str) -> Reply {
    let chip = |case, size| hex::encode(&report(case).chip_id()[..size]);
    let (old, turin) = ("snp/genoa-v2-oak-c7ff0a", "snp/turin-v5-ms-tav-85da70");
    let vceks = [
        (GENOA, format!("/vcek/v1/Genoa/{}?blSPL=10&teeSPL=0&snpSPL=23&ucodeSPL=84", chip(GENOA, 64))),
        (old, format!("/vcek/v1/Genoa/{}?blSPL=7&teeSPL=0&snpSPL=15&ucodeSPL=62", chip(old, 64))),
        (turin, format!("/vcek/v1/Turin/{}?fmcSPL=1&blSPL=1&teeSPL=1&snpSPL=4&ucodeSPL=81", chip(turin, 8))),
    ];
    let files = match path.to_lowercase().split('/').collect::<Vec<_>>()[1..] {
        ["vcek", "v1", product, "cert_chain"] => {
            ["ask", "ark"].map(|name| format!("amd-roots/{product}/{name}.pem")).into()
        }
        ["vlek", "v1", product, "cert_chain"] => {
            ["asvk", "ark"].map(|name| format!("amd-roots/{product}/{name}.pem")).into()
        }
        [_, "v1", product @ ("milan" | "genoa"), "crl"] => vec![format!("amd-roots/{product}/crl.der")],
        _ => vceks.iter().filter(|(_, known)| known == path).map(|(case, _)| format!("{case}/vek.der")).collect(),
    };
    (if files.is_empty() { "404 Not Found" } else { "200 OK" }, files.iter().flat_map(|file| evidence(file)).collect())
}

impl Mock {
    /// `answer` gets the path, and how often it has been asked for before.
    async fn start(answer: impl Fn(&str, usize) -> Reply + Send + 'static) -> Option<Self> {
        if !Path::new(EVIDENCE).is_dir() {
            strongroom_test_support::skip("there is no ../shared/evidence");
            return None;
        }
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("http://{}/", listener.local_addr().unwrap());
        let mock = Self { url, requests: Arc::default(), cache: TempDir::new().unwrap() };
        let requests = mock.requests.clone();
        tokio::spawn(async move {
            while let Ok((stream, _)) = listener.accept().await {
                let mut lines = BufReader::new(stream).lines();
                let path = lines.next_line().await.unwrap().unwrap().split(' ').nth(1).unwrap().to_owned();
                while lines.next_line().await.unwrap().is_some_and(|header| !header.is_empty()) {}
                let (status, body) =
                    answer(&path, requests.lock().unwrap().iter().filter(|seen| **seen == path).count());
                requests.lock().unwrap().push(path);
                let head = format!("HTTP/1.1 {status}\r\nconnection: close\r\ncontent-length: {}\r\n\r\n", body.len());
                let _ = lines.into_inner().write_all(&[head.into_bytes(), body].concat()).await;
            }
        });
        Some(mock)
    }

    fn service(&self, patience: u64) -> KeyService {
        self.open(Some(self.url.clone()), patience)
    }

    fn open(&self, url: Option<String>, patience: u64) -> KeyService {
        let settings = Settings { url, cache: Some(self.cache.path().into()), patience: Duration::from_secs(patience) };
        KeyService::new(settings, Roots::amd()).unwrap()
    }

    fn asked(&self, part: &str) -> usize {
        self.requests.lock().unwrap().iter().filter(|path| path.contains(part)).count()
    }

    fn stored(&self, part: &str) -> Vec<PathBuf> {
        let files = fs::read_dir(self.cache.path().join("v1")).into_iter().flatten().map(|entry| entry.unwrap().path());
        files.filter(|file| file.file_name().unwrap().to_str().unwrap().contains(part)).collect()
    }
}

async fn complete(service: &KeyService, report: &Report) -> Result<Completed, KdsError> {
    service.complete(report, Certificates::default()).await
}

fn verify(report: &Report, completed: &Completed) -> Revocation {
    let at = if report.signer() == Some(Signer::Vlek) { "2025-01-01T00:00:00Z" } else { "2026-12-01T00:00:00Z" };
    let verifier = Verifier::new(Roots::amd());
    verifier.verify(report, &completed.certificates, ReportData::Unchecked, at.parse().unwrap()).unwrap().revocation()
}

#[tokio::test]
async fn many_callers_cause_one_request_for_each_thing_and_the_disk_serves_the_next_process() {
    let Some(mock) = Mock::start(|path, _| amd(path)).await else { return };
    let (service, report) = (mock.service(0), report(GENOA));
    for completed in join_all((0..50).map(|_| complete(&service, &report))).await {
        assert_ne!(verify(&report, &completed.unwrap()), Revocation::Unchecked);
    }
    assert_eq!([mock.asked("SPL"), mock.asked("cert_chain"), mock.asked("crl")], [1, 1, 1]);
    assert_ne!(verify(&report, &complete(&mock.open(None, 0), &report).await.unwrap()), Revocation::Unchecked);
    assert_eq!(mock.asked(""), 3);
}

#[tokio::test]
async fn turin_version_2_and_vlek_reports_find_their_certificates() {
    let Some(mock) = Mock::start(|path, _| amd(path)).await else { return };
    let (service, turin, old) =
        (mock.service(0), report("snp/turin-v5-ms-tav-85da70"), report("snp/genoa-v2-oak-c7ff0a"));
    let completed = complete(&service, &turin).await.unwrap();
    assert_eq!(verify(&turin, &completed), Revocation::Unchecked);
    assert!(matches!(completed.missing_crl, Some(KdsError::Unavailable(_))));
    for service in [&service, &mock.open(None, 0)] {
        verify(&old, &complete(service, &old).await.unwrap());
    }
    let vlek = certificates(&[&format!("{VLEK}/vek.der")]);
    verify(&report(VLEK), &service.complete(&report(VLEK), vlek).await.unwrap());
    assert_eq!(mock.asked("/vlek/v1/Milan/"), 2);
}

#[tokio::test]
async fn a_hosts_vcek_is_used_unless_it_is_for_older_firmware() {
    let Some(mock) = Mock::start(|path, _| amd(path)).await else { return };
    for (case, lookups) in [(GENOA, 0), ("snp/genoa-v2-oak-c7ff0a", 1)] {
        let given = certificates(&[&format!("{case}/vek.der")]);
        verify(&report(GENOA), &mock.service(0).complete(&report(GENOA), given).await.unwrap());
        assert_eq!(mock.asked("SPL"), lookups);
    }
}

#[tokio::test]
async fn it_waits_as_a_429_asks_and_tries_again_after_a_server_error() {
    let answer = |path: &str, before| match before {
        0 if path.contains("SPL") => ("429 Too Many Requests\r\nretry-after: 2", Vec::new()),
        0 if path.contains("crl") => ("503 Service Unavailable", Vec::new()),
        _ => amd(path),
    };
    let Some(mock) = Mock::start(answer).await else { return };
    let start = Instant::now();
    assert!(complete(&mock.service(120), &report(GENOA)).await.unwrap().missing_crl.is_none());
    assert!(start.elapsed() >= Duration::from_secs(3));
    assert_eq!([mock.asked("SPL"), mock.asked("crl")], [2, 2]);
}

#[tokio::test]
async fn after_a_429_nothing_is_asked_until_the_pause_ends() {
    let Some(mock) = Mock::start(|_, _| ("429 Too Many Requests\r\nretry-after: 200", Vec::new())).await else {
        return;
    };
    let service = mock.service(5);
    for chip in 1..5 {
        let error = complete(&service, &altered(0x1a0, &[chip; 64])).await.unwrap_err();
        assert!(matches!(&error, KdsError::Unavailable(message) if message.contains("429")), "{error}");
    }
    assert_eq!(mock.asked(""), 1);
}

#[tokio::test]
async fn a_broken_service_is_unavailable_and_none_of_its_answers_is_kept() {
    let answers: [fn(&str, usize) -> Reply; 5] = [
        |_, _| ("500 Internal Server Error", Vec::new()),
        |_, _| ("302 Found\r\nlocation: /elsewhere", Vec::new()),
        |_, _| ("200 OK", b"<html>Sign in</html>".into()),
        |_, _| ("200 OK", vec![0x30; 1 << 20]),
        |_, _| ("200 OK", evidence("snp/genoa-v3-ms-tav-4ae0e7/vek.der")),
    ];
    for answer in answers {
        let Some(mock) = Mock::start(answer).await else { return };
        let failure = Failure::from(complete(&mock.service(0), &report(GENOA)).await.unwrap_err());
        assert_eq!((failure.kind as u8, failure.check.name()), (4, "key_service"), "{failure}");
        assert_eq!((mock.stored("").len(), mock.asked("elsewhere")), (0, 0));
    }
}

#[tokio::test]
async fn evidence_that_has_no_certificate_is_invalid_and_is_asked_about_at_most_once() {
    let Some(mock) = Mock::start(|path, _| amd(path)).await else { return };
    let (service, unknown) = (mock.service(0), altered(0x1a0, &[7; 64]));
    let hopeless = [altered(0x1a0, &[0; 64]), altered(0x188, &[0x1b]), altered(0x48, &[7 << 2]), report(VLEK)];
    for report in hopeless.iter().chain([&unknown, &unknown]) {
        let failure = Failure::from(complete(&service, report).await.unwrap_err());
        assert_eq!((failure.kind as u8, failure.check.name()), (3, "key_lookup"), "{failure}");
    }
    assert_eq!(mock.asked("SPL"), 1);
}

#[tokio::test]
async fn invented_chips_exhaust_neither_the_service_nor_the_cache() {
    let Some(mock) = Mock::start(|path, _| amd(path)).await else { return };
    let (service, genuine, start) = (mock.service(0), report(GENOA), Instant::now());
    complete(&service, &altered(0x50, b"forged")).await.unwrap();
    assert_eq!(mock.stored("SPL").len(), 0, "a forged report earns no file");
    complete(&service, &genuine).await.unwrap();

    let mut invented = *genuine.as_bytes();
    for chip in 0..10_000u32 {
        invented[0x1a0..0x1a4].copy_from_slice(&chip.to_be_bytes());
        complete(&service, &Report::parse(&invented).unwrap()).await.unwrap_err();
    }
    let lookups = mock.asked("SPL");
    assert!(lookups as u64 <= 33 + start.elapsed().as_secs() / 2, "{lookups} lookups");
    verify(&genuine, &complete(&service, &genuine).await.unwrap());
    assert_eq!((mock.asked("SPL"), mock.stored("SPL").len()), (lookups, 1));
}

#[tokio::test]
async fn an_old_copy_outlasts_an_outage_and_a_damaged_one_is_replaced() {
    let answer =
        |path: &str, before| if before == 0 || path.contains("SPL") { amd(path) } else { ("503 Down", Vec::new()) };
    let Some(mock) = Mock::start(answer).await else { return };
    complete(&mock.service(0), &report(GENOA)).await.unwrap();
    fs::File::open(&mock.stored("cert_chain")[0]).unwrap().set_modified(SystemTime::UNIX_EPOCH).unwrap();
    fs::write(&mock.stored("SPL")[0], evidence("snp/genoa-v3-ms-tav-4ae0e7/vek.der")).unwrap();

    let completed = complete(&mock.service(0), &report(GENOA)).await.unwrap();
    assert_ne!(verify(&report(GENOA), &completed), Revocation::Unchecked);
    assert_eq!([mock.asked("SPL"), mock.asked("cert_chain"), mock.asked("crl")], [2, 2, 2]);
    verify(&report(GENOA), &complete(&mock.open(None, 0), &report(GENOA)).await.unwrap());
}

#[tokio::test]
async fn an_import_is_checked_whole_and_then_serves_without_a_network() {
    let Some(mock) = Mock::start(|path, _| amd(path)).await else { return };
    let offline = mock.open(None, 0);
    assert!(matches!(complete(&offline, &report(GENOA)).await, Err(KdsError::Unavailable(_))));

    let mut bundle =
        certificates(&[&format!("{GENOA}/vek.der"), "amd-roots/genoa/crl.der", "amd-roots/milan/asvk.pem"]);
    let (good, mut forged) = (bundle.clone(), evidence("amd-roots/milan/crl.der"));
    *forged.last_mut().unwrap() ^= 1;
    bundle.add(&forged).unwrap();
    assert!(matches!(offline.import(&bundle), Err(KdsError::Invalid(message)) if message.starts_with("crl_signature")));
    assert_eq!(mock.stored("").len(), 0);

    offline.import(&good).unwrap();
    assert_ne!(verify(&report(GENOA), &complete(&offline, &report(GENOA)).await.unwrap()), Revocation::Unchecked);
    verify(&report(VLEK), &offline.complete(&report(VLEK), certificates(&[&format!("{VLEK}/vek.der")])).await.unwrap());
}
