//! A stand-in that behaves as the kernel's documentation and its sev-guest driver say.

use std::collections::{HashMap, VecDeque};
use std::sync::Mutex;

use super::*;

const REPORT_DATA: std::ops::Range<usize> = 0x50..0x90;

#[derive(Default)]
struct State {
    inblob: Vec<u8>,
    generation: u64,
}

/// What happens at one read of `outblob`.
#[derive(Clone, Copy)]
enum Mishap {
    Fails(Errno),
    /// Someone else writes `inblob` first.
    Overwritten,
}

#[derive(Default)]
struct StandIn {
    provider: &'static str,
    certificates: Vec<u8>,
    entries: Mutex<HashMap<PathBuf, State>>,
    mishaps: Mutex<VecDeque<Mishap>>,
    pauses: Mutex<Vec<Duration>>,
}

impl StandIn {
    fn with(mishaps: &[Mishap]) -> Self {
        let mishaps = Mutex::new(mishaps.iter().copied().collect());
        Self { provider: "sev_guest\n", certificates: b"table".into(), mishaps, ..Self::default() }
    }

    fn attribute<T>(&self, path: &Path, access: impl FnOnce(&str, &mut State) -> Result<T, Errno>) -> io::Result<T> {
        // Lets other threads in between any two steps of a request.
        std::thread::yield_now();
        let mut entries = self.entries.lock().unwrap();
        let state = entries.get_mut(path.parent().unwrap()).ok_or(Errno::NOENT)?;
        Ok(access(path.file_name().unwrap().to_str().unwrap(), state)?)
    }

    fn outcome(&self, data: u8) -> Result<Report, TsmError> {
        let outcome = request(self, &[data; 64]);
        assert!(self.entries.lock().unwrap().is_empty(), "a folder was left behind");
        outcome
    }
}

impl Kernel for StandIn {
    fn make(&self, entry: &Path) -> io::Result<()> {
        assert_eq!(entry.parent(), Some(Path::new("/sys/kernel/config/tsm/report")));
        self.entries.lock().unwrap().insert(entry.into(), State::default()).map_or(Ok(()), |_| Err(Errno::EXIST.into()))
    }

    fn remove(&self, entry: &Path) -> io::Result<()> {
        self.entries.lock().unwrap().remove(entry).map(drop).ok_or(Errno::NOENT.into())
    }

    fn read(&self, attribute: &Path) -> io::Result<Vec<u8>> {
        self.attribute(attribute, |name, state| match name {
            "provider" => Ok(self.provider.into()),
            "generation" => Ok(format!("{}\n", state.generation).into()),
            "outblob" | "auxblob" if state.inblob.len() != 64 => Err(Errno::INVAL),
            "auxblob" => Ok(self.certificates.clone()),
            "outblob" => {
                match self.mishaps.lock().unwrap().pop_front() {
                    Some(Mishap::Fails(errno)) => return Err(errno),
                    Some(Mishap::Overwritten) => {
                        *state = State { inblob: vec![0xee; 64], generation: state.generation + 1 }
                    }
                    None => {}
                }
                let mut report = vec![0; 1184];
                report[REPORT_DATA].copy_from_slice(&state.inblob);
                Ok(report)
            }
            _ => Err(Errno::ACCESS),
        })
    }

    fn write(&self, attribute: &Path, bytes: &[u8]) -> io::Result<()> {
        self.attribute(attribute, |name, state| match name {
            "inblob" => {
                *state = State { inblob: bytes.into(), generation: state.generation + 1 };
                Ok(())
            }
            _ => Err(Errno::ACCESS),
        })
    }

    fn pause(&self, time: Duration) {
        self.pauses.lock().unwrap().push(time);
    }
}

#[test]
fn returns_the_report_with_the_hosts_certificates_or_none() {
    let report = StandIn::with(&[]).outcome(7).unwrap();
    assert_eq!((&report.bytes[REPORT_DATA], &report.certificates[..]), (&[7; 64][..], &b"table"[..]));
    assert!(StandIn { certificates: Vec::new(), ..StandIn::with(&[]) }.outcome(7).unwrap().certificates.is_empty());
}

#[test]
fn waits_longer_each_time_that_the_host_throttles_and_then_gives_up() {
    let kernel = StandIn::with(&[Mishap::Fails(Errno::TIMEDOUT); 2]);
    assert_eq!(kernel.outcome(7).unwrap().bytes[REPORT_DATA], [7; 64]);
    assert_eq!(*kernel.pauses.lock().unwrap(), [2, 4].map(Duration::from_secs));

    let kernel = StandIn::with(&[Mishap::Fails(Errno::TIMEDOUT); 6]);
    assert!(matches!(kernel.outcome(7), Err(TsmError::Throttled)));
    assert_eq!(kernel.mishaps.lock().unwrap().len(), 1);
}

#[test]
fn never_returns_a_report_for_another_writers_data() {
    assert_eq!(StandIn::with(&[Mishap::Overwritten; 4]).outcome(7).unwrap().bytes[REPORT_DATA], [7; 64]);
    assert!(matches!(StandIn::with(&[Mishap::Overwritten; 5]).outcome(7), Err(TsmError::Raced)));
}

#[test]
fn requests_at_once_each_get_their_own_report() {
    let kernel = &StandIn::with(&[]);
    std::thread::scope(|scope| {
        for data in 0..16 {
            scope.spawn(move || assert_eq!(request(kernel, &[data; 64]).unwrap().bytes[REPORT_DATA], [data; 64]));
        }
    });
}

#[test]
fn does_not_retry_what_cannot_get_better() {
    assert!(matches!(StandIn::with(&[Mishap::Fails(Errno::NOTTY)]).outcome(7), Err(TsmError::Disabled)));
    assert!(matches!(StandIn::with(&[Mishap::Fails(Errno::FBIG)]).outcome(7), Err(TsmError::Other(_))));
    let tdx = StandIn { provider: "tdx_guest\n", ..StandIn::with(&[]) };
    assert!(matches!(tdx.outcome(7), Err(TsmError::Provider(name)) if name == "tdx_guest"));
}
