//! `top`.

use crate::support::*;

#[test]
fn a_pipe_gets_plain_frames_with_the_longest_wait_first() {
    let cli = CliWithServer::new();
    let holders = [cli.hold("calm"), cli.hold("--label export wanted")];
    let _waiter = cli.start("wanted", HOLD);
    cli.await_waiters("wanted", 1);

    let frame = cli.call("top").stdout;

    let rows: Vec<Vec<_>> = frame.lines().map(|row| row.split_whitespace().collect()).collect();
    assert_eq!(rows[0].join(" "), "2 in use, 2 holding, 1 waiting");
    assert_eq!((&rows[2][..4], rows[3][0]), (&["wanted", "lock", "1", "1"][..], "calm"));
    assert_eq!(rows[2][7..], [&holders[1].pid().to_string(), "export"]);
    let frames = cli.call("top -n 3 --interval 0.1 --limit 1").stdout;
    assert_eq!((frames.matches("wanted").count(), frames.matches("calm").count()), (3, 0));
    assert!(!frames.contains('\x1b'));
}

#[test]
fn a_frame_between_slow_scans_says_how_old_it_is() {
    let cli = CliWithServer::new();
    let (distant, _proxy) = cli.at_distance(40);
    let mut command = distant.command(BINARY);
    let top = Process::spawn(command.args(["top", "-n", "1000", "--interval", "0.1"]));
    assert_eq!(top.expect_line("0 in use"), ", 0 holding, 0 waiting");

    let _holder = cli.hold("job");

    let summary = top.expect_line("0 in use");
    assert!(summary.contains(" ago") && summary.contains("next scan"), "{summary}");
    top.expect_line("1 in use");
}
