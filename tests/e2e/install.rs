//! The packages, made from the test build by the script that `make dist` uses.

use crate::support::{Mpi, Outcome, Sandbox, cache, line_of, repository};

const EXAMPLE: &str = "examples/c/collective_mismatch.c";

#[test]
fn an_ordinary_user_installs_the_tarball_and_diagnoses_a_hang() {
    let builder = Sandbox::new();
    let pack = format!(
        "{} {}",
        repository("scripts/pack").display(),
        builder.program
    );
    builder.must(&format!("{pack} dist"));
    let Outcome { status, stderr, .. } = builder.run(&format!("{pack} refused 2.3"));
    assert!(
        status == Some(1) && stderr.contains("newer than 2.3"),
        "{stderr}"
    );
    check_deb(&builder);
    check_wheel(&builder);
    let tarball = builder.must("echo -n $PWD/dist/*.tar.gz");
    let (name, bytes) = ("whyhang.tar.gz", std::fs::read(tarball).unwrap());
    drop(builder);

    let user = Sandbox::ordinary_user();
    std::fs::write(user.path(name), bytes).unwrap();
    user.must(&format!(
        "mkdir 'my tools' && tar xf {name} -C 'my tools' --strip-components=1"
    ));
    let installed = |script: &str| {
        user.run(&format!(
            "PATH=\"$PWD/my tools/bin:/usr/bin:/bin\"; {script}"
        ))
    };
    assert_diagnoses(&user, "PATH=\"$PWD/my tools/bin:$PATH\"", "my tools");

    let help = installed("whyhang --help").stdout;
    let (_, list) = help.split_once("Commands:\n").unwrap();
    let names = list
        .lines()
        .map_while(|line| line.split_whitespace().next());
    let names = Vec::from_iter(names.filter(|&name| name != "help"));
    assert!(names.contains(&"doctor"), "{help}");
    for page in names
        .iter()
        .map(|name| format!("whyhang-{name}"))
        .chain(["whyhang".into()])
    {
        let shown = installed(&format!(
            "MANPATH=\"$PWD/my tools/share/man\" man --warnings {page}"
        ));
        assert_eq!((shown.status, &*shown.stderr), (Some(0), ""), "{page}");
        for words in ["OPTIONS", "EXIT STATUS", "125", "EXAMPLES"] {
            assert!(shown.stdout.contains(words), "{}", shown.stdout);
        }
    }
    let complete = |words: &str| {
        let outcome = installed(&format!(
            ". 'my tools/share/bash-completion/completions/whyhang'
             COMP_WORDS=(whyhang {words}); COMP_CWORD=$((${{#COMP_WORDS[@]}} - 1))
             _whyhang whyhang \"${{COMP_WORDS[-1]}}\" \"${{COMP_WORDS[-2]}}\"; echo ${{COMPREPLY[@]}}"
        ));
        outcome.stdout.trim().to_owned()
    };
    assert_eq!(
        complete("''"),
        format!("-h -V --help --version {}", names.join(" "))
    );
    assert_eq!(complete("run --stri"), "--strict");
}

#[test]
#[ignore = "soak"]
fn an_ordinary_user_installs_each_other_package_and_diagnoses_a_hang() {
    let (builder, user) = (Sandbox::new(), Sandbox::ordinary_user());
    // The cache may be closed to that user.
    builder.must(&format!(
        "cd '{}' && {scripts}/pack {} dist &&
         XDG_CACHE_HOME='{}' {scripts}/pack-conda dist/*.tar.gz dist/conda &&
         cp '{}'/{{uv,micromamba}} dist",
        user.path("").display(),
        builder.program,
        cache("..").display(),
        cache("installers/bin").display(),
        scripts = repository("scripts").display(),
    ));
    for (install, prefix) in [
        (
            "python3 -m venv venv && . venv/bin/activate && pip install --no-index dist/*.whl",
            "venv",
        ),
        (
            "dist/uv tool install --offline dist/*.whl && PATH=~/.local/bin:$PATH",
            ".local/share/uv/tools/whyhang",
        ),
        (
            "dist/micromamba create -y --offline --override-channels -c \"file://$PWD/dist/conda\" \
             -p \"$PWD/env\" whyhang && PATH=$PWD/env/bin:$PATH",
            "env",
        ),
        (
            "dpkg-deb --extract dist/*.deb deb && PATH=$PWD/deb/usr/bin:$PATH",
            "deb/usr",
        ),
        (
            "mkdir site && tar xf dist/*.tar.gz -C site --strip-components=1 &&
             . /usr/share/modules/init/bash && module use $PWD/site/share/modulefiles && module load whyhang",
            "site",
        ),
    ] {
        assert_diagnoses(&user, install, prefix);
    }
}

/// `install` must put whyhang on the `PATH`, and its examples below `prefix`.
#[track_caller]
fn assert_diagnoses(user: &Sandbox, install: &str, prefix: &str) {
    let outcome = user.run(&format!(
        "PATH=/usr/bin:/bin; {install} &&
         mpicc.openmpi -g -O2 -o app '{prefix}/share/doc/whyhang/{EXAMPLE}' &&
         whyhang run --timeout 60 --grace 0 -- {}",
        Mpi::OpenMpi4.job(3, "./app")
    ));
    let place = format!("collective_mismatch.c:{}", line_of(EXAMPLE, "hangs here"));
    assert_eq!(outcome.status, Some(124), "{outcome:?}");
    for words in ["Deadlock: rank 2 called MPI_Bcast", &place] {
        assert!(outcome.stderr.contains(words), "{outcome:?}");
    }
}

/// Unpacking verifies the wheel's record of its files.
fn check_wheel(builder: &Sandbox) {
    builder.must("/usr/bin/python3 -m wheel unpack dist/*-py3-none-manylinux_2_*.whl --dest wheel");
    builder.must("cmp wheel/*/*.data/scripts/whyhang deb/usr/bin/whyhang");
}

fn check_deb(builder: &Sandbox) {
    builder.must("dpkg-deb --raw-extract dist/*.deb deb && cd deb && md5sum -c DEBIAN/md5sums");
    let field = |name| builder.must(&format!("dpkg-deb --field dist/*.deb {name}"));
    let version = builder.must("deb/usr/bin/whyhang --version");
    assert_eq!(version, format!("whyhang {}", field("Version")));
    let newest =
        "objdump -T deb/usr/bin/whyhang | grep -oP 'GLIBC_\\K[0-9.]+' | sort -V | tail -n 1";
    let libc = format!("libc6 (>= {})", builder.must(newest).trim());
    assert!(field("Depends").contains(&libc), "{}", field("Depends"));
    let contents = builder.must("dpkg-deb --contents dist/*.deb");
    assert!(contents.lines().all(|line| line.contains(" root/root ")));
    for file in [
        "man/man1/whyhang.1.gz",
        "bash-completion/completions/whyhang",
        "zsh/vendor-completions/_whyhang",
        "fish/vendor_completions.d/whyhang.fish",
        "doc/whyhang/copyright",
        "doc/whyhang/docs/install.md",
    ] {
        assert!(
            contents.contains(&format!("./usr/share/{file}\n")),
            "{contents}"
        );
    }
}
