//! A TPM that says "success" to every command, and fills the rest of its answer with ones.

use std::io::{self, IoSliceMut, Read, Write};
use std::mem::MaybeUninit;
use std::os::unix::net::{UnixListener, UnixStream};
use std::sync::mpsc;
use std::thread;

use rustix::net::{RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, recvmsg};

use crate::host::{Host, TPM};

/// QEMU passes on no longer answer.
const BUFFER_BYTES: u32 = 4096;
const MAX_MESSAGES: usize = 1000;
const STARTUP: u32 = 0x144;
const READ_CLOCK: u32 = 0x181;
const GET_CAPABILITY: u32 = 0x17a;

/// swtpm's control commands, as in its `tpm_ioctl.h`, whose answers are more than a status.
const GET_FEATURES: u8 = 1;
const GET_ESTABLISHED: u8 = 4;
const SET_BUFFER_SIZE: u8 = 17;

fn serve_control(mut control: UnixStream, answer_bytes: u32, seen: &mpsc::Sender<u32>) -> io::Result<()> {
    for _ in 0..MAX_MESSAGES {
        let (mut request, mut space) = ([0; 64], [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))]);
        let mut attached = RecvAncillaryBuffer::new(&mut space);
        recvmsg(&control, &mut [IoSliceMut::new(&mut request)], &mut attached, RecvFlags::CMSG_CLOEXEC)?;
        if let Some(RecvAncillaryMessage::ScmRights(mut sockets)) = attached.drain().next() {
            let (socket, seen) = (sockets.next().unwrap(), seen.clone());
            thread::spawn(move || serve_commands(socket.into(), answer_bytes, &seen));
        }
        let words: &[u32] = match request[3] {
            GET_FEATURES => &[0, 0x3fff],
            GET_ESTABLISHED => &[0, 0],
            SET_BUFFER_SIZE => &[0, BUFFER_BYTES, BUFFER_BYTES, BUFFER_BYTES],
            _ => &[0],
        };
        control.write_all(&Vec::from_iter(words.iter().flat_map(|word| word.to_be_bytes())))?;
    }
    Ok(())
}

fn serve_commands(mut socket: UnixStream, answer_bytes: u32, seen: &mpsc::Sender<u32>) -> io::Result<()> {
    let mut command = [0; BUFFER_BYTES as usize];
    for _ in 0..MAX_MESSAGES {
        if socket.read(&mut command)? == 0 {
            break;
        }
        let code = u32::from_be_bytes(command[6..10].try_into().unwrap());
        let _ = seen.send(code);
        // QEMU probes a TPM by its clock, and the firmware by starting it. A false answer to either ends the talk.
        let length = if [READ_CLOCK, STARTUP].contains(&code) { 10 } else { answer_bytes };
        let mut answer = [&[0x80, 1][..], &length.to_be_bytes(), &[0; 4]].concat();
        answer.resize(length as usize, 0xff);
        socket.write_all(&answer)?;
    }
    Ok(())
}

#[test]
fn a_tpms_false_counts_and_long_answers_are_harmless() {
    // The first fits the firmware's buffers, so that it reads the counts inside. The second fits none.
    for answer_bytes in [200, BUFFER_BYTES] {
        let Some(host) = Host::new() else { return };
        let (listener, (seen, commands)) = (UnixListener::bind(host.path("tpm")).unwrap(), mpsc::channel());
        thread::spawn(move || serve_control(listener.accept()?.0, answer_bytes, &seen));
        assert_eq!(host.boot(TPM), "K", "answers of {answer_bytes} bytes");
        assert!(commands.try_iter().any(|code| code == GET_CAPABILITY), "the firmware never asked");
    }
}
