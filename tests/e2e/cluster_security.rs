//! Only those who have the key take part, and nobody else sees it or what it protects.

use crate::RING;
use crate::support::*;

#[test]
fn strangers_are_refused_and_the_key_stays_private() {
    let Some(cluster) = Cluster::up() else { return };
    cluster.sandbox.build(Mpi::OpenMpi4, RING, "");
    let id = cluster.submit("-N2", 2, "srun --mpi=pmix ./app");
    cluster.ring_report(&format!("whyhang attach --slurm {id}"));
    // This srun keeps the agents back, and so the port open.
    cluster.write("bin/srun", "#!/bin/bash
        [ $1 = --version ] || { echo \"${@: -1} $WHYHANG_KEY\" >/tmp/told; until [ -e go ]; do sleep 0.05; done; }
        exec /usr/bin/srun \"$@\"\n");
    let mut look = cluster.start(&format!(
        "whyhang attach --slurm {id} --host-timeout 400 --samples 25 --format json"
    ));
    cluster.await_output("wc -l </tmp/told", "1");
    let told = cluster.must("cat /tmp/told; rm /tmp/told");
    let (call, key) = told.split_once(' ').unwrap();
    let port = call.rsplit(':').next().unwrap();

    let version = cluster.must("whyhang --version");
    for words in [
        "",
        r"GET / HTTP/1.1\r\nHost: login\r\n\r\n",
        r"whyhang 0.0.0\n%048d",
        &format!(r"{version}\n%048d"),
        &format!(r"{version}\n\xff\xff\xff\xff%0100d"),
    ] {
        let talk = format!(
            "scientist@n4: exec 3<>/dev/tcp/login/{port}; printf '{words}' >&3; timeout 30 cat <&3"
        );
        let outcome = cluster.run(&talk);
        assert_ne!(outcome.status, Some(124), "{words}");
        assert!(version.starts_with(outcome.stdout.trim()), "{outcome:?}");
    }
    let impostor = format!(
        "scientist@n4: WHYHANG_KEY={} whyhang agent {call}",
        "0".repeat(key.len())
    );
    cluster
        .run(&impostor)
        .assert_refused(&["cannot reach its launcher"]);
    // More idle callers than are kept waiting.
    let crowd = format!(
        "scientist@n4: for n in {{1..300}}; do exec {{fd}}<>/dev/tcp/login/{port}; done; touch go; sleep 99"
    );
    let _crowd = cluster.start(&crowd);

    cluster.await_output("root@n2: pgrep -c whyhang-agent", "1");
    // The pattern does not match the command that holds it.
    let pattern = format!("{}[{}]", &key[..20], &key[20..21]);
    let places = "/proc/[0-9]*/cmdline /run/cluster/*.log /run/cluster/spool . /proc/$(cat /run/cluster/n2.pid)/root/tmp";
    assert_eq!(
        cluster
            .run(&format!(
                "root@master: grep -rsl -D skip '{pattern}' {places}"
            ))
            .stdout,
        ""
    );

    let outcome = look.finish();
    let report = Report::parse(&outcome.stdout);
    assert_eq!(
        (report.blame(), &*outcome.stderr),
        (("receive-cycle", "0-1"), "")
    );
    assert!(report.gaps.is_empty());
    assert_ne!(
        cluster
            .run(&format!("exec 3<>/dev/tcp/login/{port}"))
            .status,
        Some(0)
    );
}

#[test]
fn a_remote_shell_carries_nothing_readable_and_a_wrong_answer_costs_a_gap() {
    let Some(cluster) = Cluster::up() else { return };
    cluster.sandbox.build(Mpi::OpenMpi4, RING, "");
    let (_job, pid) = cluster.launch(
        4,
        &format!("{} ./app", Cluster::mpirun(Mpi::OpenMpi4, &["login", "n2"])),
    );
    let attach = format!("whyhang attach {pid} --rsh ./shell");

    cluster.write("shell", "#!/bin/bash\nssh \"$@\" | tee overheard\n");
    assert_eq!(cluster.ring_report(&attach).ranks_in("exchange"), "0-3");
    let overheard = std::fs::read(cluster.sandbox.path("overheard")).unwrap();
    assert!(overheard.len() > 1000 && !String::from_utf8_lossy(&overheard).contains("exchange"));

    let version = cluster.must("whyhang --version");
    for (answer, why) in [
        (
            r"printf 'whyhang: ready\nwhyhang 0.0.0\n'",
            "not this release",
        ),
        (
            &format!(r"printf 'whyhang: ready\n{version}\n%048d'"),
            "does not have the key",
        ),
        ("yes junk", "not this release"),
    ] {
        cluster.write(
            "shell",
            &format!("#!/bin/bash\n{answer}\nexec cat >/dev/null\n"),
        );
        cluster
            .ring_report(&attach)
            .assert_one_gap("stacks", "2-3", why);
    }
    cluster.await_no_trace();
}

#[test]
fn host_names_and_job_ids_cannot_carry_commands() {
    let sandbox = Sandbox::new();
    for option in [
        "--hosts='a;touch hit'",
        "--hosts='$(touch hit)'",
        "--hosts=-oProxyCommand",
        "--slurm='1;touch hit'",
    ] {
        assert_eq!(
            sandbox
                .run(&format!("whyhang attach --rsh false {option}"))
                .status,
            Some(2),
            "{option}"
        );
    }
    assert!(!sandbox.path("hit").exists());
}
