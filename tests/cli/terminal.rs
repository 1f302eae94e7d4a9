//! The command at an interactive shell, on a real pseudo-terminal.

use crate::support::*;

const INTERRUPT: &str = "\x03";
const SUSPEND: &str = "\x1a";
const ECHO: &str =
    r#"sh -c 'echo pid $$; while read l; do case $l in q) exit 5;; ?*) echo got $l;; esac; done'"#;

/// A shell with job control, where `$R` is the command.
fn shell(cli: &Cli) -> Process {
    let mut script = cli.command("script");
    script.args(["-qfc", "exec bash --norc --noediting -i", "/dev/null"]);
    let shell = Process::spawn(script.env("R", BINARY).env("SHELL", "/bin/sh").env("HISTFILE", ""));
    shell.send_line("PS1=; stty -echo; echo; echo ready");
    shell.expect_line("ready");
    shell
}

fn converse(shell: &Process, word: &str) {
    shell.send_line(word);
    assert_eq!(shell.expect_line("got"), word);
}

#[test]
fn the_command_reads_the_terminal_and_gives_it_back() {
    let server = Server::start();
    let shell = shell(&Cli(server.url()));
    let direct = format!("\"$R\" run job -- {ECHO}");
    // A subshell has no job control, as in a script, so it must be given the terminal back.
    let after = "echo status $?; read l; echo got $l";
    for line in [format!("{direct}; {after}"), format!("({direct}; {after})")] {
        shell.send_line(&line);
        shell.expect_line("pid");
        converse(&shell, "inside");
        shell.send_line("q");
        assert_eq!(shell.expect_line("status"), "5");
        converse(&shell, "outside");
    }
}

#[test]
fn ctrl_c_ends_the_command_and_frees_the_lock() {
    let cli = CliWithServer::new();
    let shell = shell(&cli);
    for pipeline in ["", "| cat"] {
        shell
            .send_line(&format!("\"$R\" run job -- sh -c 'echo pid $$; exec sleep 60' {pipeline}"));
        let command = pid_after(&shell, "pid");
        shell.send_line(INTERRUPT);
        eventually_blocking("the command ends", || is_dead(command));
        shell.send_line("echo; echo status");
        shell.expect_line("status");
        assert_eq!(cli.count("job", "holders"), 0);
    }
}

#[test]
fn ctrl_z_returns_to_the_shell_and_fg_resumes() {
    let server = Server::start();
    let shell = shell(&Cli(server.url()));
    shell.send_line(&format!("\"$R\" run job -- {ECHO}"));
    let command = pid_after(&shell, "pid");
    shell.send_line(SUSPEND);
    assert!(shell.expect_line("[1]+").starts_with("Stopped"));
    assert_eq!(state(command), Some('T'));
    shell.send_line("fg; echo status $?");
    eventually_blocking("the command goes on", || state(command) != Some('T'));
    converse(&shell, "again");
    shell.send_line("q");
    assert_eq!(shell.expect_line("status"), "5");
}

#[test]
fn a_waiter_says_whom_it_is_waiting_for() {
    let cli = CliWithServer::new();
    let holder = cli.hold("--label nightly job");
    let shell = shell(&cli);
    shell.send_line("\"$R\" run job -- echo entered");
    let whom = shell.expect_line("redbaton: waiting for job:");
    assert!(whom.starts_with(&format!("pid {} on ", holder.pid())), "{whom}");
    assert!(whom.contains("(nightly)"), "{whom}");
    holder.send_line("");
    shell.expect_line("entered");
}

#[test]
fn watching_redraws_the_screen() {
    let cli = CliWithServer::new();
    let shell = shell(&cli);
    shell.send_line("\"$R\" list --watch --interval 0.1");
    shell.expect_line("\x1b[H\x1b[2JNAME");
    let _holder = cli.hold("job");
    assert!(shell.expect_line("job").contains("held"));
}
