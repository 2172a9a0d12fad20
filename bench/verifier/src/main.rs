//! Times the verification of one report, from the bytes of its files, beside the `sev` crate and a bare P-384 check.

use std::error::Error;
use std::hint::black_box;
use std::path::Path;
use std::time::Duration;

use aws_lc_rs::signature::{ECDSA_P384_SHA384_FIXED, UnparsedPublicKey};
use rustix::time::{ClockId, clock_gettime};
use sev::certs::snp::{Certificate, Chain, Verifiable, ca};
use sev::firmware::guest::AttestationReport;
use sev::parser::ByteParser;
use strongroom_attestation::Policy;
use strongroom_attestation::snp::{Certificates, Report, ReportData, Roots, Verifier};

const ROUNDS: usize = 300;

type Outcome = Result<(), Box<dyn Error>>;

fn main() -> Outcome {
    let [_, peer, case] = &std::env::args().collect::<Vec<_>>()[..] else { return Err("usage: PEER CASE".into()) };
    let read = |name| std::fs::read(Path::new(case).join(name));
    let (report, vcek, chain) = (read("report.bin")?, read("vek.der")?, read("chain.pem")?);
    let ask_and_ark = x509_parser::pem::Pem::iter_from_buffer(&chain).map(|block| block.map(|block| block.contents));
    let [ask, ark] = &ask_and_ark.collect::<Result<Vec<_>, _>>()?[..] else { return Err("expected ASK, ARK".into()) };

    let (challenge, at) = (Report::parse(&report)?.report_data(), "2027-01-01T00:00:00Z".parse()?);
    let certificates = || -> Result<_, Box<dyn Error>> {
        let mut certificates = Certificates::default();
        [&vcek, ask, ark].into_iter().try_for_each(|der| certificates.add(der))?;
        Ok(certificates)
    };
    let (warm, kept) = (Verifier::new(Roots::amd()), certificates()?);
    let genuine = warm.verify(&Report::parse(&report)?, &kept, ReportData::Unchecked, at)?;
    let policy = Policy::from_toml(&Policy::suggest(Some(&genuine), None).replace("\n# waive = ", "\nwaive = "))?;
    let ours = |verifier: &Verifier, certificates: &Certificates| -> Outcome {
        let genuine = verifier.verify(&Report::parse(&report)?, certificates, ReportData::Exactly(&challenge), at)?;
        black_box(policy.admit_snp(&genuine, None)?);
        Ok(())
    };
    let theirs = || -> Outcome {
        let ca = ca::Chain { ark: Certificate::from_der(ark)?, ask: Certificate::from_der(ask)? };
        let chain = Chain { ca, vek: Certificate::from_der(&vcek)? };
        Ok((&chain, &AttestationReport::from_bytes(&report)?).verify()?)
    };
    let key = x509_parser::parse_x509_certificate(&vcek)?.1.public_key().subject_public_key.data.to_vec();
    let signature: Vec<_> = [0x2a0, 0x2e8].iter().flat_map(|&at| report[at..at + 48].iter().rev().copied()).collect();
    let bare = || Ok(UnparsedPublicKey::new(&ECDSA_P384_SHA384_FIXED, &key).verify(&report[..0x2a0], &signature)?);

    let [theirs, full, cached, reparsed, bare] = median_microseconds([
        &theirs,
        &|| ours(&Verifier::new(Roots::amd()), &certificates()?),
        &|| ours(&warm, &kept),
        &|| ours(&warm, &certificates()?),
        &bare,
    ])?;
    println!("{:<42}{theirs:>7.0} µs", format!("sev 8 with {peer}, chain and report"));
    println!("{:<42}{full:>7.0} µs  {:.2} times as fast", "ours, chain, report and policy", theirs / full);
    println!("{:<42}{bare:>7.0} µs", "one bare P-384 check");
    println!("{:<42}{cached:>7.0} µs  {:.2} times the bare check", "ours, chain cached", cached / bare);
    println!(
        "{:<42}{reparsed:>7.0} µs  {:.2} times the bare check\n",
        "ours, chain cached but parsed again",
        reparsed / bare
    );
    Ok(())
}

/// The jobs take turns and are charged CPU time, as on a busy machine a longer job is more often interrupted.
fn median_microseconds<const N: usize>(jobs: [&dyn Fn() -> Outcome; N]) -> Result<[f64; N], Box<dyn Error>> {
    let mut times = [const { Vec::new() }; N];
    for _ in 0..ROUNDS {
        for (job, times) in jobs.iter().zip(&mut times) {
            let start = clock_gettime(ClockId::ThreadCPUTime);
            job()?;
            times.push(Duration::try_from(clock_gettime(ClockId::ThreadCPUTime) - start)?);
        }
    }
    Ok(times.map(|mut times| times.select_nth_unstable(ROUNDS / 2).1.as_secs_f64() * 1e6))
}
