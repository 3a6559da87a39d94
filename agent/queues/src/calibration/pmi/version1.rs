//! PMI-1: lines of `key=value` fields. A client of version 2 begins with such a line too.

use std::collections::HashMap;
use std::io::{self, BufRead, Write};

use super::store::Store;

pub enum End {
    Closed,
    /// The rank goes on in version 2.
    Upgraded,
}

pub fn serve(store: &Store, input: impl BufRead, mut output: impl Write) -> io::Result<End> {
    for line in input.lines() {
        let line = line?;
        let fields = HashMap::from_iter(line.split(' ').filter_map(|it| it.split_once('=')));
        if fields.get("pmi_version") == Some(&"2") {
            output.write_all(b"cmd=response_to_init rc=0 pmi_version=2 pmi_subversion=0\n")?;
            return Ok(End::Upgraded);
        }
        let Some(answer) = answer(store, &fields) else {
            break;
        };
        output.write_all(format!("cmd={answer}\n").as_bytes())?;
    }
    Ok(End::Closed)
}

fn answer(store: &Store, fields: &HashMap<&str, &str>) -> Option<String> {
    let field = |name| fields.get(name).copied();
    Some(match field("cmd")? {
        "init" => "response_to_init pmi_version=1 pmi_subversion=1 rc=0".into(),
        "get_maxes" => "maxes kvsname_max=256 keylen_max=64 vallen_max=1024 rc=0".into(),
        "get_appnum" => "appnum appnum=0 rc=0".into(),
        "get_universe_size" => format!("universe_size size={} rc=0", store.size),
        "get_my_kvsname" => format!("my_kvsname kvsname={} rc=0", store.job_name),
        "put" => {
            store.put(field("key")?, field("value")?);
            "put_result rc=0 msg=success".into()
        }
        "get" => match store.get(field("key")?) {
            Some(value) => format!("get_result rc=0 msg=success value={value}"),
            None => "get_result rc=-1 msg=not_found value=unknown".into(),
        },
        "barrier_in" => {
            store.barrier.wait();
            "barrier_out rc=0".into()
        }
        _ => return None,
    })
}
