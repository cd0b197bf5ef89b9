//! Runs the program, and passes on the signals that are meant for it.

use std::ffi::{c_int, c_void};
use std::fs::File;
use std::io::Write;
use std::os::unix::process::CommandExt;
use std::process::{Command, ExitStatus};
use std::sync::atomic::AtomicI32;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;
use std::{mem, ptr, thread};

use anyhow::{Context, Result};

use crate::descendants::Descendants;

const PASSED_ON: [c_int; 7] = [
    libc::SIGHUP,
    libc::SIGINT,
    libc::SIGQUIT,
    libc::SIGTERM,
    libc::SIGUSR1,
    libc::SIGUSR2,
    libc::SIGALRM,
];

/// The program's process id, or 0.
static CHILD: AtomicI32 = AtomicI32::new(0);
/// A signal that came before the program had started, or 0.
static EARLY: AtomicI32 = AtomicI32::new(0);

extern "C" fn pass_on(signal: c_int, info: *mut libc::siginfo_t, _: *mut c_void) {
    // SAFETY: the handler is installed with `SA_SIGINFO`, and `kill` may be called in one.
    unsafe {
        match CHILD.load(SeqCst) {
            0 => EARLY.store(signal, SeqCst),
            // A terminal signals the whole group, so the program has this one already.
            _ if (*info).si_code == libc::SI_KERNEL && signal != libc::SIGHUP => {}
            // So it has one that it sent to its own group.
            child if (*info).si_pid() == child => {}
            child => drop(libc::kill(child, signal)),
        }
    }
}

/// From now on these signals do not end this process, so that it lives to give its report.
fn catch_signals() {
    for signal in PASSED_ON {
        // SAFETY: zeroed actions are valid, and `pass_on` is safe to run as a handler.
        unsafe {
            let mut action: libc::sigaction = mem::zeroed();
            libc::sigaction(signal, ptr::null(), &mut action);
            // The program inherits a signal that is ignored, as under nohup.
            if action.sa_sigaction != libc::SIG_IGN {
                action.sa_sigaction = pass_on as *const () as usize;
                action.sa_flags = libc::SA_SIGINFO | libc::SA_RESTART;
                libc::sigaction(signal, &action, ptr::null_mut());
            }
        }
    }
}

/// The new process writes its id to `id_file` before the program starts.
pub fn run(
    mut command: Command,
    mut id_file: File,
    descendants: &Descendants,
) -> Result<ExitStatus> {
    // SAFETY: `prctl`, `getpid` and `write` may be called between fork and exec.
    unsafe {
        // `SIGKILL` cannot be caught and passed on, so the kernel is asked to do it.
        command.pre_exec(move || {
            libc::prctl(libc::PR_SET_PDEATHSIG, libc::SIGKILL);
            id_file.write_all(&std::process::id().to_le_bytes())
        });
    }
    catch_signals();
    let failed = |command: &Command| format!("cannot run {}", command.get_program().display());
    let child = command.spawn().with_context(|| failed(&command))?;
    let id = child.id().cast_signed();
    CHILD.store(id, SeqCst);
    if let signal @ 1.. = EARLY.swap(0, SeqCst) {
        // SAFETY: it takes no pointer, and the child has not been waited for, so the id is its own.
        unsafe { libc::kill(id, signal) };
    }
    let status = descendants.wait_for(id);
    CHILD.store(0, SeqCst);
    status.with_context(|| failed(&command))
}

/// Lets Ctrl-C end this process again, once the program has ended and only the report is left.
///
/// That starts after a moment, since `timeout` sends each signal twice, and the second must not
/// take the report away.
pub fn release_ctrl_c() {
    thread::spawn(|| {
        thread::sleep(Duration::from_millis(500));
        // SAFETY: a zeroed action is valid, and the default action runs no code of ours.
        unsafe {
            let mut action: libc::sigaction = mem::zeroed();
            libc::sigaction(libc::SIGINT, ptr::null(), &mut action);
            if action.sa_sigaction != libc::SIG_IGN {
                libc::signal(libc::SIGINT, libc::SIG_DFL);
            }
        }
    });
}
