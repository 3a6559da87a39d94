//! The packages for aarch64, made on this host from the test build.

use crate::RING;
use crate::support::*;

const AS_USER: &str = "setpriv --reuid nobody --regid nogroup --clear-groups";

#[test]
#[ignore = "soak"]
fn an_ordinary_user_installs_each_package_and_diagnoses_a_hang() {
    let arm = ArmMachine::new();
    arm.install_program("built");
    arm.host.must(&format!(
        "{scripts}/pack built dist && XDG_CACHE_HOME='{}' {scripts}/pack-conda dist/*.tar.gz dist/conda &&
         grep -q whyhang dist/conda/linux-aarch64/repodata.json",
        cache("..").display(),
        scripts = repository("scripts").display(),
    ));
    // dpkg checks the package's architecture and dependencies.
    arm.must(
        "dpkg --install dist/*_arm64.deb && /usr/bin/whyhang --version && dpkg --purge whyhang",
    );
    arm.build(Mpi::Mpich, RING, "");
    for install in [
        "tar xf $from/dist/*-aarch64-linux.tar.gz --strip-components=1 && PATH=~/bin:$PATH",
        "dpkg-deb --extract $from/dist/*.deb . && PATH=~/usr/bin:$PATH",
        "python3 -m venv --without-pip . && . bin/activate && pip=$(echo /usr/share/python-wheels/pip-*) &&
         python $pip/pip install --no-index --find-links $from/dist whyhang",
    ] {
        let outcome = arm.run(&format!(
            "{AS_USER} bash -c 'from=$PWD PATH=/usr/bin HOME=$(mktemp -d); cd; {install} &&
             whyhang run --timeout 60 --grace 0 -- {}'",
            Mpi::Mpich.job(2, "$from/app")
        ));
        assert_eq!(outcome.status, Some(124), "{outcome:?}");
        for words in ["Deadlock", &format!("ring.c:{}", line_of(RING, "@ring"))] {
            assert!(outcome.stderr.contains(words), "{outcome:?}");
        }
    }
}
